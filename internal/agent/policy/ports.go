package policy

import (
	"cmp"
	"encoding/binary"
	"slices"
)

type portRange struct{ first, last uint16 }

// An opening is a range of ports that a rule opens to its peers.
type opening struct {
	portRange
	peers *peerList
}

// A portGroup is the ports of one protocol that are open to just the same peers. No port is in two groups.
type portGroup struct {
	ranges []portRange // in order
	peers  []*peerList
}

// groupPorts turns openings, which may overlap, into groups, those with the most ranges first.
// Its work is the number of ranges times the peer lists of each; it gives up once that is over the limit.
func groupPorts(openings []opening, limit int) (groups []*portGroup, work int) {
	lists := make([]*peerList, len(openings))
	for i, o := range openings {
		lists[i] = o.peers
	}
	lists = distinctBy(lists, func(l *peerList) string { return l.id }) // everyone, if it is there, comes first
	edges := edgesOf(openings, lists)
	byPeers, depth := map[string]*portGroup{}, make([]int, len(lists))
	var open []int // positions in lists, in order
	var key []byte
	for i, e := range edges {
		depth[e.list] += e.step
		if at, wasOpen := slices.BinarySearch(open, e.list); !wasOpen {
			open = slices.Insert(open, at, e.list)
		} else if depth[e.list] == 0 {
			open = slices.Delete(open, at, at+1)
		}
		if len(open) == 0 || edges[i+1].port == e.port {
			continue
		}
		members := open
		if lists[open[0]].everyone {
			members = open[:1]
		}
		if work += len(members); work > limit {
			return nil, work
		}
		key = key[:0]
		for _, list := range members {
			key = binary.AppendUvarint(key, uint64(list))
		}
		group := byPeers[string(key)]
		if group == nil {
			group = &portGroup{}
			for _, list := range members {
				group.peers = append(group.peers, lists[list])
			}
			byPeers[string(key)], groups = group, append(groups, group)
		}
		group.add(portRange{uint16(e.port), uint16(edges[i+1].port - 1)})
	}
	slices.SortStableFunc(groups, func(a, b *portGroup) int { return len(b.ranges) - len(a.ranges) })
	return groups, work
}

// An edge is the first port of an opening, or the first after it.
type edge struct{ port, list, step int }

// edgesOf returns them in order, and at one port the openings first.
func edgesOf(openings []opening, lists []*peerList) []edge {
	positions := make(map[string]int, len(lists))
	for i, l := range lists {
		positions[l.id] = i
	}
	edges := make([]edge, 0, 2*len(openings))
	for _, o := range openings {
		if o.first <= o.last {
			edges = append(edges, edge{int(o.first), positions[o.peers.id], 1}, edge{int(o.last) + 1, positions[o.peers.id], -1})
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(a.port-b.port, b.step-a.step) })
	return edges
}

func (g *portGroup) add(r portRange) {
	if last := len(g.ranges) - 1; last >= 0 && g.ranges[last].last+1 == r.first {
		g.ranges[last].last = r.last
	} else {
		g.ranges = append(g.ranges, r)
	}
}
