package cluster

import (
	"net/netip"
	"slices"
)

// MaxOtherRanges bounds the ranges that a node routes beside its own.
const MaxOtherRanges = 8

// A RangeChange is a node's word that two ranges are one cluster's: it gives out addresses from one, and pods have the other.
type RangeChange struct {
	Range    netip.Prefix `json:"range"`
	Previous netip.Prefix `json:"previous"`
}

// OtherRanges returns the previous ranges, and all that the nodes' changes lead to from those and from own, in either direction.
// So a node that a rolling update has not reached yet routes the new range too. usable judges the ranges that only peers name.
func OtherRanges(own, previous []netip.Prefix, nodes map[string]*Node, usable func(netip.Prefix) bool) []netip.Prefix {
	linked := map[netip.Prefix][]netip.Prefix{}
	for _, n := range nodes {
		for _, c := range n.Published.RangeChanges {
			if !slices.Contains(linked[c.Range], c.Previous) {
				linked[c.Range], linked[c.Previous] = append(linked[c.Range], c.Previous), append(linked[c.Previous], c.Range)
			}
		}
	}
	all := slices.Concat(own, previous)
	for i := 0; i < len(all); i++ {
		for _, other := range slices.SortedFunc(slices.Values(linked[all[i]]), netip.Prefix.Compare) {
			if len(all) < len(own)+MaxOtherRanges && !slices.Contains(all, other) && usable(other) {
				all = append(all, other)
			}
		}
	}
	return slices.SortedFunc(slices.Values(all[len(own):]), netip.Prefix.Compare)
}

// IsValid reports whether the change is between two ranges that IPALLOC_RANGE could have.
func (c RangeChange) IsValid() bool {
	isRange := func(r netip.Prefix) bool {
		return r == r.Masked() && r.Addr().IsGlobalUnicast() && r.Bits() >= 8 && r.Bits() <= r.Addr().BitLen()-2
	}
	return isRange(c.Range) && isRange(c.Previous) && c.Range != c.Previous && c.Range.Addr().Is4() == c.Previous.Addr().Is4()
}
