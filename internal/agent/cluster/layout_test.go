package cluster

import (
	"net/netip"
	"slices"
	"testing"
)

func TestALayoutLeavesOutJustTheBlocksThatOverlapAPart(t *testing.T) {
	for whole, parts := range map[string][]string{
		"10.5.0.0/22":     {"", "10.5.0.0/24", "10.5.1.0/24", "10.5.2.0/23", "10.5.3.192/26", "10.5.1.72/30", "10.6.0.0/24", "fd00::/120"},
		"10.5.0.0/28":     {"10.5.0.8/29", "10.5.0.4/30"},
		"fd00::1:0:0/116": {"fd00::1:0:f00/120", "fd00::1:0:48/126"},
	} {
		for _, text := range parts {
			part, _ := netip.ParsePrefix(text)
			full := LayoutOf(prefix(whole))
			l := full.Without(part)
			var want []netip.Prefix
			for i := range full.Count() {
				block := full.Block(i)
				if l.IsSkipped(block) != block.Overlaps(part) {
					t.Errorf("%s without %s: %s is skipped: %t", whole, text, block, l.IsSkipped(block))
				} else if !block.Overlaps(part) {
					want = append(want, block)
				}
			}
			got := slices.SortedFunc(l.ClaimOrder("node"), netip.Prefix.Compare)
			if !slices.Equal(got, want) || l.Count() != uint64(len(want)) {
				t.Errorf("%s without %s has %d blocks: %v", whole, text, l.Count(), got)
			}
		}
	}
}

func TestOnlyTheStartOfAHugeRangeHasBlocksToLeaveOut(t *testing.T) {
	for part, want := range map[string]uint64{
		"fd00::f:0/112": 1<<32 - 1<<10, "fd00::20:0:0/91": 1 << 31, "fd00::40:0:0/90": 1 << 32, "fd00::f:0:0:0/80": 1 << 32, "fd00::/80": 0,
	} {
		if got := LayoutOf(prefix("fd00::/64")).Without(prefix(part)).Count(); got != want {
			t.Errorf("without %s there are %d blocks, want %d", part, got, want)
		}
	}
}
