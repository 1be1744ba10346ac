package status

import (
	"context"
	"errors"
	"log/slog"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// A PolicyWarner records a node's Event about a NetworkPolicy.
type PolicyWarner func(ctx context.Context, p *cluster.Policy, node, reason, message string) error

// maxRefusalEvents bounds the Events of one run, since a namespace may have any number of policies.
const maxRefusalEvents = 10

// NewRefusalEvents returns the controller that tells each version of a policy, once, that the node has refused it.
func NewRefusalEvents(node string, enforced reconcile.Input[enforcer.Status], warn PolicyWarner) *reconcile.Loop {
	told := map[*cluster.Policy]bool{}
	loop := &reconcile.Loop{Name: "refusals", StrictBackoff: true}
	loop.Reconcile = func(ctx context.Context) (err error) {
		stillTold, sent := map[*cluster.Policy]bool{}, 0
		for _, r := range enforced.Value().Refused {
			if stillTold[r.Policy] = told[r.Policy]; told[r.Policy] {
				continue
			} else if sent++; sent > maxRefusalEvents {
				loop.Trigger(reconcile.Resync)
				continue
			}
			failure := warn(ctx, r.Policy, node, api.ReasonPolicyTooLarge, "on "+node+": "+r.Reason())
			if stillTold[r.Policy], err = failure == nil, errors.Join(err, failure); failure == nil { // or each retry would add a line
				slog.Warn(r.Reason(), "policy", r.Policy.String(), "event", api.ReasonPolicyTooLarge)
			}
		}
		told = stillTold
		return err
	}
	return loop.Watch(reconcile.Tick, enforced)
}
