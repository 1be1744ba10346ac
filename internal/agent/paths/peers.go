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
	Hosts    []netip.Prefix     // the addresses that it has outside those, in order
	Hop      netip.Addr         // if set, the IPv4 next hop: the usual one is another node's address, or it has no block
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
			peers = append(peers, Peer{Node: n, Addr: addr, Blocks: owned[name], SaysOfUs: n.Published.Testimony.About(self)})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return strings.Compare(a.Name, b.Name) })
	return peers
}

// AddHosts gives the peers the addresses that need host routes.
func AddHosts(peers []Peer, located cluster.Locations) {
	if len(located) == 0 {
		return
	}
	for i := range peers {
		p := &peers[i]
		for _, addr := range p.Published.Addresses() {
			if located[addr] == p.Name && !cluster.InAny(p.Blocks, addr) {
				p.Hosts = append(p.Hosts, cluster.HostPrefix(addr))
			}
		}
		slices.SortFunc(p.Hosts, netip.Prefix.Compare)
		p.Hosts = slices.Compact(p.Hosts)
		if len(p.Blocks) > 0 && p.Blocks[0].Addr().Is4() {
			p.Hop = p.Blocks[0].Addr().Next()
			for located[p.Hop] != "" && located[p.Hop] != p.Name && p.Blocks[0].Contains(p.Hop.Next()) {
				p.Hop = p.Hop.Next()
			}
		} else if len(p.Hosts) > 0 {
			p.Hop = cmp.Or(cluster.OfFamily(p.Gateways(), false), p.Hosts[0].Addr())
		}
	}
}

// Destinations returns all that is routed to the peer.
func (p Peer) Destinations() []netip.Prefix {
	if len(p.Hosts) == 0 {
		return p.Blocks
	}
	return slices.Concat(p.Blocks, p.Hosts)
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

// Gateways returns those of the peer's gateways that are routed to it.
func (p Peer) Gateways() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.Published.Gateways), func(gateway netip.Addr) bool { return !p.has(gateway) })
}

func (p Peer) has(addr netip.Addr) bool {
	return cluster.InAny(p.Blocks, addr) || cluster.InAny(p.Hosts, addr)
}

// gateway returns the first of those.
func (p Peer) gateway() netip.Addr {
	if i := slices.IndexFunc(p.Published.Gateways, p.has); i >= 0 {
		return p.Published.Gateways[i]
	}
	return netip.Addr{}
}
