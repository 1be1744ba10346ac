package status

import (
	"context"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/agent/reconcile"
)

func TestEachRefusedPolicyGetsOneEventAFewAtATime(t *testing.T) {
	var enforced reconcile.Output[enforcer.Status]
	events := 0
	warn := func(context.Context, *cluster.Policy, string, string, string) error { events++; return nil }
	loop := NewRefusalEvents("here", &enforced, warn)
	var refused []policy.Refusal
	for range maxRefusalEvents + 2 {
		refused = append(refused, policy.Refusal{Policy: &cluster.Policy{}})
	}
	enforced.Publish(&enforcer.Status{Refused: refused})
	for _, want := range []int{maxRefusalEvents, len(refused), len(refused)} {
		if err := loop.Reconcile(t.Context()); err != nil || events != want {
			t.Fatalf("%d Events, want %d; %v", events, want, err)
		}
	}
}
