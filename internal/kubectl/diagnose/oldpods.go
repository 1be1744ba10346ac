package diagnose

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// PodRanges returns the ranges that have blocks, and those in which nodes keep old pods that have none.
func (s *State) PodRanges() []netip.Prefix {
	ranges := s.Ranges()
	for _, n := range s.Nodes {
		for _, change := range n.Published.RangeChanges {
			if !slices.Contains(ranges, change.Previous) {
				ranges = append(ranges, change.Previous)
			}
		}
	}
	return ranges
}

// owners say to which node each address is routed.
func (s *State) owners() cluster.Owners {
	located := cluster.Locations{}
	for _, n := range s.Nodes {
		for _, addr := range n.Published.Addresses() {
			located[addr] = n.Name
		}
	}
	return cluster.NewOwners(s.Ranges(), s.Blocks, located)
}

// HomeOf returns the node to which an address is routed, or nil.
func (s *State) HomeOf(addr netip.Addr) *Node { return s.Node(s.owners().Of(addr)) }

// OldPodTest returns what tells the pods that another network attached, or that have an earlier range, or nil if there can be none.
func (s *State) OldPodTest() func(Holder) bool {
	current, adopted, fixed := s.Settings().Ranges(), map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for _, n := range s.Nodes {
		for _, claim := range n.Published.Fixed {
			fixed[claim.Addr] = true
		}
		for _, addr := range n.Published.OldAddrs {
			adopted[addr] = true
		}
	}
	earlier := slices.DeleteFunc(slices.Clone(s.Blocks), func(b *cluster.Block) bool {
		return current == nil || slices.Contains(current, b.Range)
	})
	if len(adopted)+len(earlier) == 0 {
		return nil
	}
	owners := cluster.NewOwners(s.Ranges(), earlier, nil)
	return func(h Holder) bool {
		return slices.ContainsFunc(h.Addrs, func(addr netip.Addr) bool {
			return adopted[addr] || owners.Of(addr) != "" || (fixed[addr] && !cluster.InAny(current, addr))
		})
	}
}
