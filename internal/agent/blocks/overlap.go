package blocks

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// SplitOverlapping takes out each block that overlaps an older one. Two ranges may have blocks of different sizes,
// whose names differ, so the API server cannot keep two nodes from claiming such a pair at once.
func SplitOverlapping(all []*cluster.Block) (kept, younger []*cluster.Block) {
	byCIDR := make(map[netip.Prefix]*cluster.Block, len(all))
	var lengths []int
	for _, b := range all {
		if byCIDR[b.CIDR] = b; !slices.Contains(lengths, b.CIDR.Bits()) {
			lengths = append(lengths, b.CIDR.Bits())
		}
	}
	for _, inner := range all {
		for _, bits := range lengths {
			wider, _ := inner.CIDR.Addr().Prefix(bits) // a length of the other family finds nothing
			if outer := byCIDR[wider]; outer != nil && bits < inner.CIDR.Bits() {
				if loser := slices.MaxFunc([]*cluster.Block{inner, outer}, byAge); !slices.Contains(younger, loser) {
					younger = append(younger, loser)
				}
			}
		}
	}
	if younger == nil {
		return all, nil
	}
	return slices.DeleteFunc(slices.Clone(all), func(b *cluster.Block) bool { return slices.Contains(younger, b) }), younger
}
