package mover

import (
	"net/netip"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/api"
)

func TestAnOldPodThatWentWhileNoAgentRanIsFoundOnlyAfterTheMove(t *testing.T) {
	for state, want := range map[string]bool{"": true, api.MoveDone: true, api.MoveSwitched: false} {
		self := &cluster.Node{Published: cluster.Published{Move: api.Move{State: state}, OldAddrs: []netip.Addr{pod}}}
		if gone := recall(self).update(&pods.Snapshot{}); gone[pod] != want {
			t.Errorf("in the state %q these have gone: %v", state, gone)
		}
	}
}
