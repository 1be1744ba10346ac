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

// EnsureFilter writes the tables that guard the tunnels, if the other arguments have changed or the tables are damaged.
// No packet that arrives by one of the podLinks may reach the tunnels' UDP port.
func (d *Driver) EnsureFilter(c Config, peers []paths.Path, podLinks []string, changed bool) error {
	if !d.filter.Damaged() && !changed {
		return nil
	}
	return d.filter.Apply(portGuard(c.Underlay, peers, podLinks), floodGuard(c.Ranges))
}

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
	nodes := "nodes" + ip.Suffix
	t.Sets[nodes] = nft.Set{Key: []nft.Field{ip.Source}, Elements: slices.Compact(addrs)}

	udp, port := nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_UDP))), nft.Is(nft.DestinationPort, nft.Port(paths.VXLANPort))
	t.Chains["input"] = nft.Chain{Hook: nft.Input(-10), Rules: []nft.Rule{
		{udp, port, ip.Packet, nft.Is(ip.Destination, nft.Addr(underlay)), nft.Jump("sender")},
		{udp, port, nft.Count, nft.Drop},
	}}
	// A forwarded packet to another node's tunnel would be masqueraded, and arrive with this node's address.
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(-10), Rules: []nft.Rule{
		{udp, port, ip.Packet, nft.In(ip.Destination, nodes), nft.Jump("sender")},
	}}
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
