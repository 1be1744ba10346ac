package vxlan

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
)

// EnsureFilter writes the tables that guard the tunnels, if the other arguments have changed or the tables are damaged.
// No packet that arrives by one of the podLinks may reach the tunnels' UDP port.
func (d *Driver) EnsureFilter(c Config, peers []paths.Path, podLinks []string, changed bool) error {
	damaged := d.filter.Damaged()
	if switched := d.tracking.update(d.filter, damaged); !damaged && !changed && !switched {
		return nil
	}
	t := portGuard(c, peers, podLinks)
	if c.Encrypted {
		admitGateways(t, c, peers)
	}
	d.tracking.addChains(t, c, podLinks)
	if c.ListenPort != c.Port {
		for name, chain := range t.Chains {
			if chain.Hook != (nft.Hook{}) {
				prepend(t, name, OfOthers(c.Port).With(nft.Accept))
			}
		}
	}
	if d.ProbePort() != 0 {
		t.Chains["probes"] = ProbeAnswers(nft.Rule{nft.Is(nft.InName, nft.Name(node.UnicastTunnel))})
	}
	d.config, d.inet = c, t
	d.rebuilt = d.rebuilt || damaged
	return d.filter.Apply(t, floodGuard(c, d.groups))
}

// SetGroups changes which groups the filter lets into the flood devices. Before the first EnsureFilter it only notes them.
// If it fails, the next EnsureFilter tries again.
func (d *Driver) SetGroups(groups Groups) error {
	same := reflect.DeepEqual(groups, d.groups)
	d.groups = groups
	if same || d.inet.Chains == nil {
		return nil
	}
	return d.filter.Apply(d.inet, floodGuard(d.config, groups))
}

// ProbePort returns the port at which this node answers TCP probes, or 0 if its kernel cannot.
func (d *Driver) ProbePort() uint16 {
	if d.features.Reset {
		return ProbePort
	}
	return 0
}

// ProbeAnswers resets the senders' TCP probes ahead of the host's firewall, which may drop what nobody listens for.
func ProbeAnswers(senders ...nft.Rule) nft.Chain {
	probe := nft.Rule{nft.IsTCP, nft.Is(nft.DestinationPort, nft.Port(ProbePort))}
	chain := nft.Chain{Hook: nft.Input(nft.BeforeFirewalls)}
	for _, sender := range senders {
		chain.Rules = append(chain.Rules, slices.Concat(probe, sender).With(nft.Reset))
	}
	return chain
}

func nodeSet(ip nft.IP) string { return "nodes" + ip.Suffix }

// portGuard lets only nodes send to the tunnels' UDP port, since whoever can send there can forge any pod's packets.
func portGuard(c Config, peers []paths.Path, podLinks []string) nft.Table {
	underlay, toTunnelPort := c.Underlay, nft.ToUDPPort(c.Port)
	ip, t := nft.IPOf(underlay), nft.NewTable(nft.Inet)
	addrs := []string{nft.Addr(underlay)}
	for _, peer := range peers {
		// A node with another port does not keep its pods from this one.
		if peer.Addr.IsValid() && (peer.Kind != paths.None || paths.VXLAN.Port(peer.Port()) == c.Port) {
			addrs = append(addrs, nft.Addr(peer.Addr))
		}
	}
	nodes := nodeSet(ip)
	t.Sets[nodes] = nft.Set{Key: []nft.Field{ip.Source}, Elements: nft.KeysOf(addrs)}
	// IPVS may turn a packet for a Service into one for the tunnel, here or on another node.
	t.Chains["input"] = nft.Chain{Hook: nft.Input(nft.AfterIPVS), Rules: []nft.Rule{
		slices.Concat(toTunnelPort, nft.Rule{ip.Packet, nft.Is(ip.Destination, nft.Addr(underlay)), nft.Jump("sender")}),
		slices.Concat(toTunnelPort, nft.Rule{nft.Count, nft.Drop}),
	}}
	toNode := slices.Concat(toTunnelPort, nft.Rule{ip.Packet, nft.In(ip.Destination, nodes)})
	t.Chains["output"] = nft.Chain{Hook: nft.Output(nft.AfterIPVS), Rules: []nft.Rule{
		slices.Concat(toNode, nft.Rule{nft.Not(nft.Is(ip.Source, nft.Addr(underlay))), nft.Count, nft.Drop}),
	}}
	// A forwarded packet to another node's tunnel would be masqueraded, and arrive with this node's address.
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(nft.BeforeFirewalls), Rules: []nft.Rule{append(toNode, nft.Jump("sender"))}}
	t.Chains["sender"] = nft.Chain{Rules: []nft.Rule{
		append(nft.NotFromLinks(podLinks), ip.Packet, nft.In(ip.Source, nodes), nft.Accept),
		{nft.Count, nft.Drop},
	}}
	return t
}

// admitGateways extends portGuard to the encrypted flood. It admits packets from peers' gateways, for which WireGuard vouches.
// It also drops what others send to that port of a peer's gateway, since SNAT would give it our gateway's address.
func admitGateways(t nft.Table, c Config, peers []paths.Path) {
	own := cmp.Or(c.floodGateway(), netip.IPv4Unspecified())
	if IPv6Only(c.Ranges) {
		own = cmp.Or(c.floodGateway(), netip.IPv6Unspecified())
	}
	ip, addrs := nft.IPOf(own), []string(nil)
	gateways := "gateways" + ip.Suffix
	for _, peer := range peers {
		for _, gateway := range peer.Gateways() {
			if ip.Has(gateway) && peer.Published.Encryption != nil {
				addrs = append(addrs, nft.Addr(gateway))
			}
		}
	}
	t.Sets[gateways] = nft.Set{Key: []nft.Field{ip.Source}, Elements: nft.KeysOf(addrs)}
	toPort := nft.ToUDPPort(c.Port).With(ip.Packet)
	fromGateway := toPort.With(nft.In(ip.Source, gateways), nft.Not(nft.Is(nft.InName, nft.Name(node.ClusterBridge))),
		hasVNI(encryptedFloodVNI), nft.Accept)
	toGateway := toPort.With(nft.In(ip.Destination, gateways))
	prepend(t, "input", fromGateway)
	prepend(t, "forward", fromGateway, toGateway.With(nft.Count, nft.Drop)) // the first is for a relay
	prepend(t, "output", toGateway.With(nft.Not(nft.Is(ip.Source, nft.Addr(own))), nft.Count, nft.Drop))
}

func prepend(t nft.Table, chain string, rules ...nft.Rule) {
	t.Chains[chain] = nft.Chain{Hook: t.Chains[chain].Hook, Rules: append(rules, t.Chains[chain].Rules...)}
}
