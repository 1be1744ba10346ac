package demand

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
)

func TestPodsAreWantedWhileSomethingNeedsThemAndAMinuteLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var policies cluster.Store[cluster.Policy]
		var plan reconcile.Output[planner.Plan]
		d := New(Inputs{&policies, &plan, &reconcile.Output[cluster.Freshness]{}})
		go d.Loop.Run(t.Context())
		want := func(after string, wait time.Duration, wanted bool) {
			t.Helper()
			if time.Sleep(wait); d.Value() != wanted {
				t.Fatalf("%s after %s: wanted is not %t", wait, after, wanted)
			}
		}
		want("the start", time.Second, false)
		policies.Set("a/p", &cluster.Policy{})
		want("a policy", time.Hour, true)
		policies.Set("a/p", nil)
		want("its deletion", linger-time.Second, true)
		want("that", 2*time.Second, false)
		plan.Publish(&planner.Plan{NeedsOtherPods: true})
		want("a plan that needs them", time.Hour, true)
		plan.Publish(&planner.Plan{})
		want("one that does not", 2*linger, false)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if d.Await(ctx) {
			t.Error("they have come from nowhere")
		}
		want("a question", time.Second, true)
		want("that", linger, false)
	})
}
