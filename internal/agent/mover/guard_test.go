package mover

import (
	"io/fs"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

func TestFlannelStartsPodsOnlyOnceTheirPolicyIsEnforced(t *testing.T) {
	up, listening := move.Facts{IsUp: true}, move.Facts{IsUp: true, IsListening: true}
	for name, c := range map[string]struct {
		facts               move.Facts
		noPolicy, onFlannel bool
		failure             error
		want                move.Guard
	}{
		"the node has booted":           {want: move.SetGuard},
		"the node has joined":           {failure: migrate.ErrNoFlannelConfig, want: move.SetGuard},
		"the disk is read-only":         {failure: fs.ErrPermission, want: move.SetGuard},
		"the move begins":               {facts: up, want: move.LeaveGuard},
		"the rules lack the subnet":     {facts: listening, want: move.LeaveGuard},
		"the bridge is not yet watched": {facts: up, onFlannel: true, want: move.LeaveGuard},
		"policy is enforced":            {facts: listening, onFlannel: true, want: move.OpenGuard},
		"the cluster has no policy":     {noPolicy: true, want: move.RemoveGuard},
		"a rollback":                    {facts: move.Facts{Order: cluster.Order{Step: api.StepRollback}}, want: move.RemoveGuard},
	} {
		var policies cluster.Store[cluster.Policy]
		var enforced reconcile.Output[enforcer.Status]
		if !c.noPolicy {
			policies.Set("default/locked", &cluster.Policy{})
		}
		enforced.Publish(&enforcer.Status{World: &policy.World{OnFlannel: c.onFlannel}})
		got := move.Guard(-1)
		m := controller{
			config: config.Config{MoveFrom: api.Flannel}, in: Inputs{Policies: &policies, Policy: &enforced},
			node: Node{Guard: func(change move.Guard) error { got = change; return c.failure }}, out: &Outputs{}, loop: &reconcile.Loop{},
		}
		err := m.guard(c.facts)
		if got != c.want || m.out.Guarded.Value() != (c.failure == nil) || (err != nil) != (name == "the disk is read-only") {
			t.Errorf("%s: the change is %d, guarded is %t, and the error is %v", name, got, m.out.Guarded.Value(), err)
		}
	}
}
