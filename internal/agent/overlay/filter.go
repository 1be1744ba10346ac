package overlay

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
)

func filterTables(s *State) []nft.Table { return []nft.Table{nodesOnly(s), groupsOnly(s)} }

// nodesOnly guards the tunnel's port, since whoever can send there can forge any pod's packets.
func nodesOnly(s *State) nft.Table {
	ip, t := nft.IPOf(s.Underlay), nft.NewTable(nft.Inet)
	addrs := []string{nft.Addr(s.Underlay)}
	for _, peer := range s.Peers {
		if peer.Addr.IsValid() {
			addrs = append(addrs, nft.Addr(peer.Addr))
		}
	}
	slices.Sort(addrs)
	nodes := "nodes" + ip.Suffix
	t.Sets[nodes] = nft.Set{Key: []nft.Field{ip.Source}, Elements: slices.Compact(addrs)}

	udp, port := nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_UDP))), nft.Is(nft.DestinationPort, nft.Port(Port))
	t.Chains["input"] = nft.Chain{Hook: nft.Input(-10), Rules: []nft.Rule{
		{udp, port, ip.Packet, nft.Is(ip.Destination, nft.Addr(s.Underlay)), nft.Jump("sender")},
		{udp, port, nft.Count, nft.Drop},
	}}
	// Masquerade would lend such a packet this node's address.
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(-10), Rules: []nft.Rule{
		{udp, port, ip.Packet, nft.In(ip.Destination, nodes), nft.Jump("sender")},
	}}
	t.Chains["sender"] = nft.Chain{Rules: []nft.Rule{
		{
			nft.Not(nft.Is(nft.InName, nft.Name(node.ClusterBridge))), nft.Not(nft.Is(nft.InName, nft.Name(node.UnicastTunnel))),
			ip.Packet, nft.In(ip.Source, nodes), nft.Accept,
		},
		{nft.Count, nft.Drop},
	}}
	return t
}

// groupsOnly keeps all but IPv4 multicast and broadcast off the flooding tunnel. Every
// new link sends IGMP, MLD and discovery, and each packet would cost a copy for each node.
func groupsOnly(s *State) nft.Table {
	ip, t := nft.IPv4, nft.NewTable(nft.Bridge)
	rules := []nft.Rule{
		{ip.Frame, nft.Within(ip.Destination, ip.Multicast), nft.Not(nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_IGMP)))), nft.Accept},
		{ip.Frame, nft.Is(ip.Destination, nft.Addr(netip.AddrFrom4([4]byte{255, 255, 255, 255}))), nft.Accept},
	}
	for _, whole := range s.Ranges {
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
