package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// conditionDelay keeps a failure that the next retry repairs from tainting the Node.
const conditionDelay = 3 * time.Second

// API is what the publisher needs of the API server.
type API interface {
	Publish(ctx context.Context, n *cluster.Node, p cluster.Published) error
	Warn(ctx context.Context, node, reason, message string) error
}

type publisher struct {
	api      API
	reporter *Reporter
	recorded map[string]bool // the current warnings whose Event has been recorded, by reason
}

// NewPublisher returns the controller that keeps the Node's annotations and condition, and records Events.
// It writes to the API server only when something has changed.
func NewPublisher(api API, r *Reporter) *reconcile.Loop {
	p := &publisher{api: api, reporter: r}
	loop := &reconcile.Loop{Name: "node", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: p.reconcile}
	return loop.Watch(0, r.Datapath, r.Up)
}

func (p *publisher) reconcile(ctx context.Context) error {
	r := p.reporter
	routed, condition := r.Datapath.Load(), r.nodeCondition()
	err := p.recordEvents(ctx, warnings(routed, condition))
	self := r.Cache.Nodes.Get(r.Config.Node)
	if self == nil {
		return err
	}
	want := self.Published
	want.Condition = cmp.Or(condition, want.Condition)
	if routed.Active() {
		want.ProbePort = routed.ProbePort
		want.MTU, want.Gateways = cmp.Or(r.Config.MTU, routed.Underlay.PodMTU), nil
		for _, gateway := range routed.Gateways {
			want.Gateways = append(want.Gateways, gateway.Addr())
		}
	}
	if reflect.DeepEqual(want, self.Published) {
		return err
	}
	return errors.Join(err, p.api.Publish(ctx, self, want))
}

// nodeCondition returns the zero condition while the agent starts or briefly fails, and the Node then keeps the one it has.
func (r *Reporter) nodeCondition() cluster.Condition {
	for _, loop := range r.Loops {
		if s := loop.Status(); s.Reason != "" && time.Since(s.FailingSince) > conditionDelay {
			return cluster.Condition{Unavailable: true, Reason: s.Reason, Message: reconcile.OneLine(s.Err)}
		}
	}
	if r.ready() {
		return cluster.Condition{Reason: api.ReasonUp, Message: "weave-cni has joined this node to the pod network"}
	}
	return cluster.Condition{}
}

// warnings returns a message for each reason that deserves an Event now.
func warnings(routed *datapath.Status, condition cluster.Condition) map[string]string {
	messages := map[string]string{}
	if condition.Unavailable {
		messages[condition.Reason] = condition.Message
	}
	if !routed.Active() {
		return messages
	}
	for _, p := range routed.Plan.Ranges {
		if p.Share.Exhausted && p.Free == 0 {
			messages[api.ReasonRangeExhausted] = fmt.Sprintf(
				"the range %s is used up, so no pod can start here; delete some pods, or use a wider IPALLOC_RANGE", p.Range)
		}
		if len(p.Lost) > 0 {
			messages[api.ReasonBlockLost] = fmt.Sprintf(
				"pods here hold %v, whose block another node has now; restart them (weave doctor lists them)", p.Lost)
		}
	}
	return messages
}

// recordEvents records an Event for each reason that is new since the last run.
func (p *publisher) recordEvents(ctx context.Context, messages map[string]string) (err error) {
	recorded := map[string]bool{}
	for reason, message := range messages {
		var failure error
		if !p.recorded[reason] {
			slog.Warn(message, "event", reason)
			failure = p.api.Warn(ctx, p.reporter.Config.Node, reason, message)
		}
		recorded[reason], err = failure == nil, errors.Join(err, failure)
	}
	p.recorded = recorded
	return err
}
