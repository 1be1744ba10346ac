package blocks

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

func byAge(a, b *cluster.Block) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Revision, b.Revision))
}

// CheckRanges fails unless ranges match the cluster's. In each IP family, the oldest block sets the cluster's range.
// A node may leave out one family, but must have one of the [foundingRanges]. Blocks in the void ranges do not count.
//
// An agent uses a block only once its watch has shown that block, and with it all older blocks.
// So if two agents start at once with different ranges, the later one sees the mismatch before it uses any block.
func CheckRanges(ranges []netip.Prefix, all []*cluster.Block, void []netip.Prefix) error {
	all = withoutRanges(all, void)
	oldest := oldestByFamily(all)
	shared := slices.ContainsFunc(foundingRanges(all), func(r netip.Prefix) bool { return slices.Contains(ranges, r) })
	for _, b := range oldest {
		if b == nil || slices.Contains(ranges, b.Range) {
			continue
		}
		if !shared || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == b.Range.Addr().Is4() }) {
			return fmt.Errorf("IPALLOC_RANGE is %v, but the cluster's range is %s, by the AddressBlock %s of %s; "+
				"set the same range on this node, or to change the cluster's, name that in WEAVE_PREVIOUS_RANGE",
				ranges, b.Range, b.Name, b.Node)
		}
	}
	return nil
}

// foundingRanges returns the range of the oldest block of all, and the other family's range if some node has blocks in both.
// Which of those two has the older block is an accident of the nodes that have come and gone.
func foundingRanges(all []*cluster.Block) []netip.Prefix {
	oldest := oldestByFamily(all)
	firsts := slices.DeleteFunc(oldest[:], func(b *cluster.Block) bool { return b == nil })
	slices.SortFunc(firsts, byAge)
	var ranges []netip.Prefix
	for _, b := range firsts {
		ranges = append(ranges, b.Range)
	}
	if len(ranges) == 2 && !anyNodeHasBoth(all, ranges[0], ranges[1]) {
		return ranges[:1]
	}
	return ranges
}

func anyNodeHasBoth(all []*cluster.Block, first, second netip.Prefix) bool {
	seen := map[string]netip.Prefix{}
	for _, b := range all {
		if b.Range != first && b.Range != second {
			continue
		}
		if other, has := seen[b.Node]; has && other != b.Range {
			return true
		}
		seen[b.Node] = b.Range
	}
	return false
}

// wrongRangeBlocks returns the blocks that a node claimed in ranges which turned out not to be the cluster's.
// If the node has no block in a founding range, that means all its blocks.
func wrongRangeBlocks(node string, all []*cluster.Block) []*cluster.Block {
	own := slices.DeleteFunc(slices.Clone(all), func(b *cluster.Block) bool { return b.Node != node })
	founding, oldest := foundingRanges(all), oldestByFamily(all)
	if !slices.ContainsFunc(own, func(b *cluster.Block) bool { return slices.Contains(founding, b.Range) }) {
		return own
	}
	return slices.DeleteFunc(own, func(b *cluster.Block) bool { return b.Range == oldest[family(b)].Range })
}

func withoutRanges(all []*cluster.Block, ranges []netip.Prefix) []*cluster.Block {
	if len(ranges) == 0 {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(b *cluster.Block) bool { return slices.Contains(ranges, b.Range) })
}

func family(b *cluster.Block) int { return b.Range.Addr().BitLen() / 128 }

func oldestByFamily(all []*cluster.Block) (oldest [2]*cluster.Block) {
	for _, b := range all {
		if first := &oldest[family(b)]; *first == nil || byAge(b, *first) < 0 {
			*first = b
		}
	}
	return oldest
}
