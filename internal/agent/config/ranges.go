package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/usertext"
	"weave-cni/ipam"
)

func (e *environment) ranges() []netip.Prefix {
	const name = "IPALLOC_RANGE"
	ranges := e.prefixes(name, settings.DefaultRange)
	e.wantOnePerFamily(name, ranges)
	return ranges
}

// prefixes returns them in order, and so IPv4 first.
func (e *environment) prefixes(name, fallback string) (ranges []netip.Prefix) {
	text := cmp.Or(e.get(name), fallback)
	if text == "" {
		return nil
	}
	pools, err := ipam.ParsePools(text)
	if err != nil {
		e.errs = append(e.errs, fmt.Errorf("%s: %w", name, err))
	}
	for _, r := range slices.Concat(pools...) {
		ranges = append(ranges, r.Subnet)
	}
	for item := range strings.SplitSeq(text, ",") {
		if typed, err := netip.ParsePrefix(strings.TrimSpace(item)); err == nil && typed != typed.Masked() {
			e.notes = append(e.notes, fmt.Sprintf("%s has %s, which counts as %s", name, typed, typed.Masked()))
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges
}

func (e *environment) wantOnePerFamily(name string, ranges []netip.Prefix) {
	for i := 1; i < len(ranges); i++ {
		if ranges[i].Addr().Is4() == ranges[i-1].Addr().Is4() {
			e.invalid(name, "has two ranges of one family; a cluster takes one of each")
			return
		}
	}
}

// previousRanges passes over one that has not changed, as when all of a dual-stack value has been copied.
func (e *environment) previousRanges(own []netip.Prefix) []netip.Prefix {
	const name = "WEAVE_PREVIOUS_RANGE"
	previous := slices.DeleteFunc(e.prefixes(name, ""), func(r netip.Prefix) bool { return slices.Contains(own, r) })
	e.wantOnePerFamily(name, previous)
	for _, r := range previous {
		if change := (cluster.RangeChange{Range: cluster.RangeOfFamily(own, r.Addr()), Previous: r}); !change.IsValid() {
			e.invalid(name, fmt.Sprintf("has %s, but IPALLOC_RANGE has no range of that family, or one of the two is wider than /8", r))
		}
	}
	return previous
}

func (e *environment) fixedRanges(own []netip.Prefix) []netip.Prefix {
	const name = "WEAVE_FIXED_RANGE"
	fixed := e.prefixes(name, "")
	e.wantOnePerFamily(name, fixed)
	for _, part := range fixed {
		whole := cluster.RangeOfFamily(own, part.Addr())
		if !whole.Contains(part.Addr()) || part.Bits() <= whole.Bits() {
			e.invalid(name, fmt.Sprintf("has %s, which must be a part of IPALLOC_RANGE, %s", part, usertext.Join(own, ",")))
		} else if layout := cluster.LayoutOf(whole); layout.Without(part).Count() == 0 {
			e.invalid(name, fmt.Sprintf("has %s, which holds all the blocks of %s; take a part further up", part, whole))
		}
	}
	return fixed
}
