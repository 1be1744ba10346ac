package paths

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A Peer is another node.
type Peer struct {
	*cluster.Node
	Addr     netip.Addr // on the underlay; zero if it has none in our family
	Blocks   []netip.Prefix
	SaysOfUs cluster.Unanswered // zero unless it has published that this node does not answer it
}

// Peers returns the other nodes in order of name, with their blocks in the ranges.
func Peers(self string, underlay netip.Addr, ranges []netip.Prefix, nodes map[string]*cluster.Node, blocks []*cluster.Block) []Peer {
	owned := make(map[string][]netip.Prefix, len(nodes))
	for _, b := range blocks {
		if slices.Contains(ranges, b.Range) {
			owned[b.Node] = append(owned[b.Node], b.CIDR)
		}
	}
	peers := make([]Peer, 0, len(nodes))
	for name, n := range nodes {
		// Another Node with our address is left over from an earlier machine, or is one that package underlay reports.
		if addr := cluster.OfFamily(n.Addrs, underlay.Is6()); name != self && addr != underlay {
			slices.SortFunc(owned[name], netip.Prefix.Compare)
			peers = append(peers, Peer{n, addr, owned[name], n.Published.Testimony.About(self)})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return strings.Compare(a.Name, b.Name) })
	return peers
}

// ClusterMTU returns the lowest MTU that any node has published, ignoring those below floor.
// A peer's link would drop an oversized frame silently, so path MTU discovery would not find it.
func ClusterMTU(own, floor int, peers []Peer) int {
	for _, peer := range peers {
		if peer.Published.MTU >= floor {
			own = min(own, peer.Published.MTU)
		}
	}
	return own
}

// Port returns the peer's WEAVE_PORT.
func (p Peer) Port() uint16 { return cmp.Or(p.Published.Port, cluster.DefaultPort) }

// IsIn reports whether the peer's address is in one of the subnets.
func (p Peer) IsIn(subnets []netip.Prefix) bool {
	return slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(p.Addr) })
}

// hasPublished reports whether an agent of any release has written to the peer's Node.
func (p Peer) hasPublished() bool { return p.Published.MTU != 0 }

// Gateways returns those of the peer's gateways that are in its blocks, and so are routed to it.
func (p Peer) Gateways() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.Published.Gateways), func(gateway netip.Addr) bool { return !p.has(gateway) })
}

func (p Peer) has(addr netip.Addr) bool {
	return slices.ContainsFunc(p.Blocks, func(b netip.Prefix) bool { return b.Contains(addr) })
}

// gateway returns the first of those.
func (p Peer) gateway() netip.Addr {
	if i := slices.IndexFunc(p.Published.Gateways, p.has); i >= 0 {
		return p.Published.Gateways[i]
	}
	return netip.Addr{}
}
