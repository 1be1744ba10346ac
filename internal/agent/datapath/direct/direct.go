// Package direct is the driver of direct paths: routes to a peer's blocks on the link that the two nodes share.
package direct

import (
	"errors"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// hops6 has the IPv6 next hops. It tells them from routers, and from the neighbours of other programs.
var hops6 = netip.MustParsePrefix("fe80::6784:0:0:0/80")

// Hops returns the prefix that has all the next hops for a range. Those of IPv4 are in the range itself.
func Hops(whole netip.Prefix) netip.Prefix {
	if whole.Addr().Is6() {
		return hops6
	}
	return whole
}

// IsHop reports whether an address on the link is one of our next hops.
func IsHop(addr netip.Addr, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(whole netip.Prefix) bool { return Hops(whole).Contains(addr) })
}

// Neighbour returns the entry for a next hop, from the peer's next hop in the tunnels. It has the MAC that the peer has published,
// so no ARP is sent, and the pods' family need not be the nodes'.
func Neighbour(link int, peer paths.Peer, tunnelHop netip.Addr) netutil.Neighbour {
	hop := tunnelHop
	if hop.Is6() {
		bytes := hop.As16()
		copy(bytes[:hops6.Bits()/8], hops6.Addr().AsSlice())
		hop = netip.AddrFrom16(bytes)
	}
	return netutil.Neighbour{Link: link, Addr: hop, MAC: peer.Published.DirectMAC}
}

// ReadNeighbours returns those of our entries that the kernel has on the node's link, whose index is 0 if it is no Ethernet.
func ReadNeighbours(host *node.Node, link netutil.Link, ranges []netip.Prefix) ([]netutil.Neighbour, error) {
	if link.Index == 0 {
		return nil, nil
	}
	all, err := host.Neighbours(link)
	if errors.Is(err, netutil.ErrNoLink) { // the tunnels work without it
		return nil, nil
	}
	return slices.DeleteFunc(all, func(n netutil.Neighbour) bool { return n.Forwarding || !IsHop(n.Addr, ranges) }), err
}

// AddGuard drops packets with a pod's address that come by neither one of the podLinks nor from a peer on the link.
// It labels the connections of those peers, since the other tables cannot tell them by their link.
//
// Like policy, it judges the first packet of a connection. On a node that encrypts it must judge every packet,
// or one in the clear could pass for a part of an encrypted connection.
func AddGuard(t nft.Table, link string, all []paths.Path, ranges []netip.Prefix, podLinks []string, everyPacket bool) {
	const peers, judge = "direct-peers", "from-link"
	var macs []string
	for _, path := range all {
		if path.MayBeDirect {
			macs = append(macs, string(path.Published.DirectMAC[:]))
		}
	}
	t.Sets[peers] = nft.Set{Key: []nft.Field{nft.SourceMAC}, Elements: nft.KeysOf(macs)}
	fromPeer := nft.Rule{nft.Is(nft.InName, nft.Name(link)), nft.FromEthernet, nft.In(nft.SourceMAC, peers)}
	t.Chains[judge] = nft.Chain{Rules: []nft.Rule{
		fromPeer.With(nft.SetLabel, nft.Accept),
		{nft.Count, nft.Drop},
	}}
	var rules []nft.Rule
	for _, whole := range ranges {
		rules = append(rules, slices.Concat(nft.NotFromLinks(podLinks), nft.Source(whole)).With(nft.Jump(judge)))
	}
	if everyPacket {
		t.Chains["every-packet"] = nft.Chain{Hook: nft.Prerouting(nft.DirectGuard), Rules: rules}
	} else {
		t.Chains["first-packet"] = nft.Chain{Hook: nft.NewConnection(nft.DirectGuard), Rules: rules}
	}
}

// LoosenReversePath turns a strict rp_filter on the link into a loose one. A peer's probes, and its first packets,
// come this way while its blocks are still routed into the tunnel.
func LoosenReversePath(host *node.Node, link string) error {
	if !IsStrict(host, link) {
		return nil
	}
	return host.SetSysctl(ReversePathKey(link), "2")
}

// ReversePathKey names a link's rp_filter.
func ReversePathKey(link string) string { return "ipv4/conf/" + link + "/rp_filter" }

// IsStrict reports whether a link's rp_filter is.
func IsStrict(host *node.Node, link string) bool {
	all, _ := host.Sysctl(ReversePathKey("all"))
	own, _ := host.Sysctl(ReversePathKey(link))
	return max(all, own) == "1" // the kernel takes the higher of the two
}
