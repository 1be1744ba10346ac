// Package demand decides when the agent reads the Pods of other nodes, which in a large cluster cost more than all else together.
package demand

import (
	"context"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
)

// linger keeps a policy that is deleted and created again from making every agent list the Pods again.
const linger = time.Minute

// Inputs are all that the controller reads.
type Inputs struct {
	Policies  *cluster.Store[cluster.Policy]
	Plan      reconcile.Input[planner.Plan]
	Freshness reconcile.Input[cluster.Freshness]
}

// A Demand publishes whether the Pods are wanted. It is safe for concurrent use.
type Demand struct {
	reconcile.Output[bool]
	Loop *reconcile.Loop

	in    Inputs
	asked atomic.Bool
}

// New returns the controller.
func New(in Inputs) *Demand {
	d := &Demand{in: in}
	var wasNeeded bool
	var until time.Time
	d.Loop = &reconcile.Loop{Name: "demand", Reconcile: func(context.Context) error {
		isNeeded := len(in.Policies.List()) > 0 || in.Plan.Value().NeedsOtherPods
		if d.asked.Swap(false) || (wasNeeded && !isNeeded) {
			until = time.Now().Add(linger)
		}
		wasNeeded = isNeeded
		left := time.Until(until)
		if left > 0 {
			d.Loop.Trigger(left)
		}
		d.PublishIfChanged(new(isNeeded || left > 0))
		return nil
	}}
	d.Loop.Watch(0, in.Policies, in.Plan)
	return d
}

// Await has the Pods read for a question about them. It returns false if ctx is done before they are in the cache.
func (d *Demand) Await(ctx context.Context) bool {
	d.asked.Store(true)
	d.Loop.Trigger(0)
	for !d.in.Freshness.Value().HasOtherPods && ctx.Err() == nil {
		time.Sleep(reconcile.Settle)
	}
	return d.in.Freshness.Value().HasOtherPods
}
