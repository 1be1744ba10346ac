package blocks

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
)

func TestOfTwoBlocksThatOverlapTheYoungerGoes(t *testing.T) {
	cidrs := func(all []*cluster.Block) (found []netip.Prefix) {
		for _, b := range all {
			found = append(found, b.CIDR)
		}
		return found
	}
	for oldestFirst, want := range map[string]string{
		"10.5.0.0/26 10.5.0.64/28 fd00::/122":   "[10.5.0.0/26 10.5.0.64/28 fd00::/122] []",
		"10.5.0.0/26 10.5.0.16/28 10.5.0.48/28": "[10.5.0.0/26] [10.5.0.16/28 10.5.0.48/28]",
		"10.5.0.0/28 10.5.0.0/26 10.5.0.64/26":  "[10.5.0.0/28 10.5.0.64/26] [10.5.0.0/26]",
		"10.5.0.0/28 10.5.0.16/28 10.5.0.0/26":  "[10.5.0.0/28 10.5.0.16/28] [10.5.0.0/26]",
		"fd00::10/124 10.5.0.0/26 fd00::/122":   "[fd00::10/124 10.5.0.0/26] [fd00::/122]",
	} {
		var all []*cluster.Block
		for text := range strings.FieldsSeq(oldestFirst) {
			all = append(all, &cluster.Block{CIDR: netip.MustParsePrefix(text), Revision: uint64(len(all) + 1)})
		}
		kept, younger := SplitOverlapping(all)
		if got := fmt.Sprint(cidrs(kept), cidrs(younger)); got != want || fmt.Sprint(cidrs(all)) != "["+oldestFirst+"]" {
			t.Errorf("%s: got %s, and its input is now %v", oldestFirst, got, cidrs(all))
		}
	}
}

func TestNoBlockIsClaimedOverOneOfAnotherRangeOrInTheFixedRange(t *testing.T) {
	prefix := netip.MustParsePrefix
	for name, c := range map[string]struct {
		whole, other, block string
		fixed               netip.Prefix
		unclaimed           uint64
	}{
		"a range that grew":   {"10.5.0.0/22", "10.5.0.0/24", "10.5.0.80/28", netip.Prefix{}, 15},
		"a range that shrank": {"10.5.0.0/24", "10.5.0.0/22", "10.5.0.64/26", netip.Prefix{}, 12},
		"a fixed range":       {"10.5.0.0/22", "10.5.0.0/24", "10.5.0.80/28", prefix("10.5.0.0/23"), 8},
	} {
		old := &cluster.Block{Node: "you", CIDR: prefix(c.block), Range: prefix(c.other)}
		f := Facts{Blocks: []*cluster.Block{old}, Others: []netip.Prefix{old.Range}, Nodes: map[string]*cluster.Node{"you": {}}}
		for i := range 100 { // each name begins its search elsewhere
			self := fmt.Sprint("node", i)
			f.Nodes[self] = &cluster.Node{}
			plan := NewPlanner(self, prefix(c.whole)).LeaveOut(c.fixed).Plan(f)
			if !plan.Claim.IsValid() || plan.Claim.Overlaps(old.CIDR) || plan.Claim.Overlaps(c.fixed) || plan.Unclaimed != c.unclaimed {
				t.Fatalf("%s: node%d claims %s, of %d", name, i, plan.Claim, plan.Unclaimed)
			}
		}
	}
}

func TestNewPodsGetNeitherEndOfARangeThatHasGrown(t *testing.T) {
	whole := netip.MustParsePrefix("10.5.0.0/22")
	f := Facts{Others: []netip.Prefix{netip.MustParsePrefix("10.5.1.0/24")}, Nodes: map[string]*cluster.Node{"me": {}}}
	for _, block := range []string{"10.5.1.0/26", "10.5.1.192/26"} {
		f.Blocks = append(f.Blocks, &cluster.Block{Node: "me", CIDR: netip.MustParsePrefix(block), Range: whole})
	}
	if share := NewPlanner("me", whole).Plan(f).Share; fmt.Sprint(share.Avoid, share.Gateway) != "[10.5.1.0 10.5.1.255] 10.5.1.1/22" {
		t.Errorf("ADD avoids %v, and the gateway is %s", share.Avoid, share.Gateway)
	}
}

func TestWithOldPodsInEveryBlockANodeSharesTheRoomiest(t *testing.T) {
	whole := netip.MustParsePrefix("10.5.0.0/28") // four blocks of four
	for name, c := range map[string]struct {
		located, unlocated []byte // the last bytes of other nodes' pods' addresses
		want               string
	}{
		"one block has none":     {[]byte{1, 4, 8}, nil, "10.5.0.12/30 false"},
		"each has some":          {[]byte{1, 4, 5, 8, 12}, nil, "10.5.0.8/30 false"},
		"one has no host route":  {[]byte{1, 2, 4, 5, 12, 13}, []byte{8}, "10.5.0.4/30 false"},
		"room only for gateways": {[]byte{1, 2, 4, 5, 6, 8, 9, 10, 12, 13}, nil, "invalid Prefix true"},
	} {
		f := Facts{Located: cluster.Locations{}, Nodes: map[string]*cluster.Node{"me": {}}}
		for i, last := range append(c.located, c.unlocated...) {
			if f.Remote = append(f.Remote, netip.AddrFrom4([4]byte{10, 5, 0, last})); i < len(c.located) {
				f.Located[f.Remote[i]] = "you"
			}
		}
		p := NewPlanner("me", whole)
		plan := p.Plan(f)
		if got := fmt.Sprint(plan.Claim, plan.Share.Exhausted); got != c.want {
			t.Errorf("%s: the claim and whether the range is used up are %s", name, got)
		}
		f.Blocks = []*cluster.Block{{Node: "me", CIDR: netip.MustParsePrefix("10.5.0.4/30"), Range: whole}}
		if share := p.Plan(f).Share; f.Located[share.Gateway.Addr()] != "" || len(share.Avoid) == 0 || share.Avoid[0].As4()[3] != 4 {
			t.Errorf("%s: in a shared block the gateway is %s, and ADD avoids %v", name, share.Gateway, share.Avoid)
		}
	}
}
