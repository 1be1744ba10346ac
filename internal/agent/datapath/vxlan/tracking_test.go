package vxlan

import (
	"testing"

	"weave-cni/internal/agent/nft"
)

type counters map[string]uint64

func (c counters) Counted(chain string) uint64 { return c[chain] }

func (c counters) Elements(_ nft.Family, set string) ([]string, bool, error) {
	return nil, c[set] > 0, nil
}

func TestPacketsAreTrackedOnlyOnceTheFirewallDropsThem(t *testing.T) {
	var tracker tracking
	for i, reading := range []struct {
		before, after uint64
		switched      bool
	}{
		{0, 0, false}, {1000, 1400, false}, {2000, 2001, false}, {2002, 2001, false},
		{2003, 2001, false}, {2009, 2001, true}, {2019, 2001, false},
	} {
		if got := tracker.update(counters{beforeChain: reading.before, afterChain: reading.after}, false); got != reading.switched {
			t.Errorf("reading %d: switched is %t", i, got)
		}
	}
	var successor tracking
	if successor.update(counters{trackedMarker: 1}, true); !successor.tracked {
		t.Error("the next agent tries again")
	}
}
