package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
)

// setbackPatience keeps a failure that the next try mends from tainting the Node.
const setbackPatience = 3 * time.Second

// events holds what has been said and is still so, by reason. Only the node's task uses it.
type events map[string]bool

// publish writes to the API only when something has changed.
func (a *agent) publish(ctx context.Context) error {
	v, self := a.network.view.Load(), a.cache.Nodes.ByName()[a.Node]
	err := a.warn(ctx, v)
	if self == nil {
		return err
	}
	want := self.Published
	want.Condition = cmp.Or(a.condition(), want.Condition)
	if v.state != nil {
		want.MTU, want.Gateways = cmp.Or(a.MTU, v.pathMTU), nil
		for _, gateway := range v.state.Gateways {
			want.Gateways = append(want.Gateways, gateway.Addr())
		}
	}
	if reflect.DeepEqual(want, self.Published) {
		return err
	}
	return errors.Join(err, a.client.Publish(ctx, self, want))
}

// condition returns the zero one while it is too early to say, so that a restart changes nothing.
func (a *agent) condition() cluster.Condition {
	for _, t := range vitalTasks {
		p := a.tasks.of(t)
		if s, failing := errors.AsType[setback](p.err); failing && time.Since(p.failingSince) > setbackPatience {
			return cluster.Condition{Unavailable: true, Reason: s.reason, Message: oneLine(s)}
		}
	}
	if a.ready() {
		return cluster.Condition{Reason: "WeaveIsUp", Message: "weave-cni has joined this node to the pod network"}
	}
	return cluster.Condition{}
}

func (a *agent) ready() bool {
	return a.network.up.Load() && !slices.ContainsFunc(vitalTasks, func(t task) bool { return a.tasks.of(t).err != nil })
}

// warn records an Event when a trouble begins.
func (a *agent) warn(ctx context.Context, v *view) (err error) {
	troubles := map[string]string{}
	for _, p := range v.plans {
		if p.Share.Exhausted && p.Free == 0 {
			troubles["RangeExhausted"] = fmt.Sprintf("the range %s is used up, so no pod can start here; delete some pods, or use a wider IPALLOC_RANGE", p.Range)
		}
		if len(p.Lost) > 0 {
			troubles["BlockLost"] = fmt.Sprintf("pods here hold %v, whose block another node has now; restart them (weave doctor lists them)", p.Lost)
		}
	}
	if c := a.condition(); c.Unavailable {
		troubles[c.Reason] = cmp.Or(troubles[c.Reason], c.Message)
	}
	said := events{}
	for reason, message := range troubles {
		if said[reason] = a.events[reason]; !said[reason] {
			slog.Warn(message, "event", reason)
			failure := a.client.Warn(ctx, a.Node, reason, message)
			said[reason], err = failure == nil, errors.Join(err, failure)
		}
	}
	a.events = said
	return err
}
