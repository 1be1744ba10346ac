package vxlan

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
)

// The priorities of our chains, among those of other programs.
const (
	beforeConntrack nft.Priority = -300
	beforeFirewalls nft.Priority = -10
	afterIPVS       nft.Priority = 110 // and so after all firewalls
)

var toTunnelPort = nft.Rule{nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_UDP))), nft.Is(nft.DestinationPort, nft.Port(paths.VXLANPort))}

// EnsureFilter writes the tables that guard the tunnels, if the other arguments have changed or the tables are damaged.
// No packet that arrives by one of the podLinks may reach the tunnels' UDP port.
func (d *Driver) EnsureFilter(c Config, peers []paths.Path, podLinks []string, changed bool) error {
	damaged := d.filter.Damaged()
	if switched := d.tracking.update(d.filter, damaged); !damaged && !changed && !switched {
		return nil
	}
	t := portGuard(c.Underlay, peers, podLinks)
	d.tracking.addChains(t, c.Underlay, podLinks)
	if d.ProbePort() != 0 {
		t.Chains["probes"] = probeAnswers()
	}
	return d.filter.Apply(t, floodGuard(c.Ranges))
}

// ProbePort returns the port at which this node answers TCP probes, or 0 if its kernel cannot.
func (d *Driver) ProbePort() uint16 {
	if d.features.Reset {
		return probePort
	}
	return 0
}

// probeAnswers resets other nodes' TCP probes ahead of the host's firewall, which may drop what nobody listens for.
func probeAnswers() nft.Chain {
	return nft.Chain{Hook: nft.Input(beforeFirewalls), Rules: []nft.Rule{{
		nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_TCP))), nft.Is(nft.DestinationPort, nft.Port(probePort)),
		nft.Is(nft.InName, nft.Name(node.UnicastTunnel)), nft.Reset,
	}}}
}

func nodeSet(ip nft.IP) string { return "nodes" + ip.Suffix }

// portGuard lets only nodes send to the tunnels' UDP port, since whoever can send there can forge any pod's packets.
func portGuard(underlay netip.Addr, peers []paths.Path, podLinks []string) nft.Table {
	ip, t := nft.IPOf(underlay), nft.NewTable(nft.Inet)
	addrs := []string{nft.Addr(underlay)}
	for _, peer := range peers {
		if peer.Addr.IsValid() {
			addrs = append(addrs, nft.Addr(peer.Addr))
		}
	}
	slices.Sort(addrs)
	nodes := nodeSet(ip)
	t.Sets[nodes] = nft.Set{Key: []nft.Field{ip.Source}, Elements: slices.Compact(addrs)}
	// IPVS may turn a packet for a Service into one for the tunnel, here or on another node.
	t.Chains["input"] = nft.Chain{Hook: nft.Input(afterIPVS), Rules: []nft.Rule{
		slices.Concat(toTunnelPort, nft.Rule{ip.Packet, nft.Is(ip.Destination, nft.Addr(underlay)), nft.Jump("sender")}),
		slices.Concat(toTunnelPort, nft.Rule{nft.Count, nft.Drop}),
	}}
	toNode := slices.Concat(toTunnelPort, nft.Rule{ip.Packet, nft.In(ip.Destination, nodes)})
	t.Chains["output"] = nft.Chain{Hook: nft.Output(afterIPVS), Rules: []nft.Rule{
		slices.Concat(toNode, nft.Rule{nft.Not(nft.Is(ip.Source, nft.Addr(underlay))), nft.Count, nft.Drop}),
	}}
	// A forwarded packet to another node's tunnel would be masqueraded, and arrive with this node's address.
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(beforeFirewalls), Rules: []nft.Rule{append(toNode, nft.Jump("sender"))}}
	t.Chains["sender"] = nft.Chain{Rules: []nft.Rule{
		append(nft.NotFromLinks(podLinks), ip.Packet, nft.In(ip.Source, nodes), nft.Accept),
		{nft.Count, nft.Drop},
	}}
	return t
}

// floodGuard lets only IPv4 multicast and broadcast into the flood device. Every
// new link sends IGMP, MLD and discovery, and each packet would cost a copy for each node.
func floodGuard(ranges []netip.Prefix) nft.Table {
	ip, t := nft.IPv4, nft.NewTable(nft.Bridge)
	isIGMP := nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_IGMP)))
	rules := []nft.Rule{
		{ip.Frame, nft.Within(ip.Destination, ip.Multicast), nft.Not(isIGMP), nft.Accept},
		{ip.Frame, nft.Is(ip.Destination, nft.Addr(netip.AddrFrom4([4]byte{255, 255, 255, 255}))), nft.Accept},
	}
	for _, whole := range ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, nft.Rule{ip.Frame, nft.Is(ip.Destination, nft.Addr(grant.LastAddr(whole))), nft.Accept})
		}
	}
	t.Chains["groups"] = nft.Chain{Rules: append(rules, nft.Rule{nft.Drop})}
	t.Chains["postrouting"] = nft.Chain{Hook: nft.Postrouting(0), Rules: []nft.Rule{
		{nft.Is(nft.OutName, nft.Name(node.FloodTunnel)), nft.Jump("groups")},
	}}
	return t
}
