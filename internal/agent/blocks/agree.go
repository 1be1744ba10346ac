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
// A node must have the family of the oldest block of all; the other family is optional.
//
// An agent uses a block only once its watch has shown that block, and with it all older blocks.
// So if two agents start at once with different ranges, the later one sees the mismatch before it uses any block.
func CheckRanges(ranges []netip.Prefix, all []*cluster.Block) error {
	oldest := oldestByFamily(all)
	firsts := slices.DeleteFunc(oldest[:], func(b *cluster.Block) bool { return b == nil })
	slices.SortFunc(firsts, byAge)
	for i, b := range firsts {
		usesFamily := slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == b.Range.Addr().Is4() })
		if !slices.Contains(ranges, b.Range) && (i == 0 || usesFamily) {
			return fmt.Errorf("IPALLOC_RANGE is %v, but the cluster's range is %s, by the AddressBlock %s of %s; "+
				"set the same range on this node", ranges, b.Range, b.Name, b.Node)
		}
	}
	return nil
}

// wrongRangeBlocks returns the blocks that a node claimed in ranges which turned out not to be the cluster's.
// If the node has no block in the range that the cluster began with, that means all its blocks.
func wrongRangeBlocks(node string, all []*cluster.Block) []*cluster.Block {
	own := slices.DeleteFunc(slices.Clone(all), func(b *cluster.Block) bool { return b.Node != node })
	if len(own) == 0 {
		return nil
	}
	first, oldest := slices.MinFunc(all, byAge), oldestByFamily(all)
	if !slices.ContainsFunc(own, func(b *cluster.Block) bool { return b.Range == first.Range }) {
		return own
	}
	return slices.DeleteFunc(own, func(b *cluster.Block) bool { return b.Range == oldest[family(b)].Range })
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
