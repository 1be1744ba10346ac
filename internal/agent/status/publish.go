package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

const (
	// conditionDelay keeps a failure that the next retry repairs from tainting the Node.
	conditionDelay = 3 * time.Second
	// comparisonDelay covers the time by which nodes differ in noticing one fault, or its repair.
	comparisonDelay = 8 * time.Second
)

// API is what the publisher needs of the API server.
type API interface {
	Publish(ctx context.Context, n *cluster.Node, p cluster.Published) error
	Warn(ctx context.Context, node, reason, message string) error
}

type publisher struct {
	api        API
	reporter   *Reporter
	recorded   map[string]bool // the current warnings, by reason, and whether their Event has been recorded
	logged     map[string]bool
	rewordings *rate.Limiter // of the condition, whose cause may quote something new each time
	// singledOutSince is when the node began to fail every ADD while others did not.
	singledOutSince time.Time
}

// NewPublisher returns the controller that keeps the Node's annotations and condition, and records Events.
// It writes to the API server only when something has changed.
func NewPublisher(api API, r *Reporter) *reconcile.Loop {
	p := &publisher{api: api, reporter: r, logged: map[string]bool{}, rewordings: rate.NewLimiter(rate.Every(10*time.Minute), 3)}
	loop := &reconcile.Loop{Name: "node", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: p.reconcile}
	return loop.Watch(0, r.Datapath, r.Up, r.Guarded).Watch(reconcile.Settle, &r.Ledger.Holding)
}

func (p *publisher) reconcile(ctx context.Context) error {
	routed, condition := p.reporter.Datapath.Load(), p.condition()
	if p.reporter.move(routed).IsUnderWay() {
		condition = cluster.Condition{} // pods' network is still the old one's to speak for
	}
	messages := warnings(routed, condition)
	p.log(messages)
	return errors.Join(p.publish(ctx, routed, condition), p.recordEvents(ctx, messages))
}

func (p *publisher) publish(ctx context.Context, routed *datapath.Status, condition cluster.Condition) error {
	r := p.reporter
	self := r.Cache.Nodes.Get(r.Config.Node)
	if self == nil {
		return nil
	}
	want := self.Published
	sameState := condition.Reason == want.Condition.Reason && condition.Unavailable == want.Condition.Unavailable
	if sameState && condition.Message != want.Condition.Message && !p.rewordings.Allow() {
		condition = want.Condition
	}
	want.Condition, want.Holding = cmp.Or(condition, want.Condition), r.Ledger.Holding.Value()
	if routed.Active() {
		want.ProbePort, want.Testimony = routed.ProbePort, paths.Testify(routed.Paths, want.Testimony)
		want.MTU, want.Gateways = cmp.Or(r.Config.MTU, routed.OfferedMTU()), routed.AllGateways()
		publishAddresses(&want, routed)
		publishPaths(&want, self, routed)
	}
	want.Move = r.move(routed)
	if want.IsFirstRelease() { // until the condition is ours, the annotation would not be read back
		want.Pods = nil
	}
	if reflect.DeepEqual(want, self.Published) {
		return nil
	}
	return p.api.Publish(ctx, self, want)
}

// publishAddresses draws other nodes' traffic, so beside the old network it waits until the tunnels are there.
func publishAddresses(want *cluster.Published, routed *datapath.Status) {
	want.Fixed, want.RangeChanges = routed.Plan.Fixed, routed.Plan.RangeChanges
	want.Pods = cmp.Or(routed.Plan.Pods, want.Pods)
	if routed.InSync || !routed.Stage.Beside || len(routed.Old.Addrs) == 0 {
		want.OldAddrs = routed.Old.Addrs
	}
}

// publishPaths tells the peers which ways are open. They act on it at once, so a key or a MAC waits until the kernel is ready for it.
func publishPaths(want *cluster.Published, self *cluster.Node, routed *datapath.Status) {
	want.Detours, want.Port = paths.Detours(self, routed.Paths), 0
	if routed.Port != cluster.DefaultPort {
		want.Port = routed.Port
	}
	if !routed.InSync {
		return
	}
	want.Encryption, want.DirectMAC = routed.Encryption, cluster.MAC{}
	if routed.DirectRouting {
		want.DirectMAC = routed.Underlay.Link.MAC
	}
}

// nodeCondition returns the zero condition while the agent starts or briefly fails, and the Node then keeps the one it has.
func (r *Reporter) nodeCondition() cluster.Condition {
	for _, loop := range r.Loops {
		if s := loop.Status(); s.Reason != "" && time.Since(s.FailingSince) > conditionDelay {
			return cluster.Condition{Unavailable: true, Reason: s.Reason, Message: reconcile.OneLine(s.Err)}
		}
	}
	if r.ready() {
		return cluster.Condition{Reason: api.ReasonUp, Message: cluster.UpMessage}
	}
	return cluster.Condition{}
}

// condition leaves a node on which every ADD fails available if the others have that fault too: nothing could be scheduled at all.
// Only a node that takes pods counts as healthy, since one that gets none would never find out that it has the fault.
func (p *publisher) condition() cluster.Condition {
	c := p.reporter.nodeCondition()
	if c.Reason != api.ReasonAddFailing {
		p.singledOutSince = time.Time{}
		return c
	}
	alike, healthy, already := false, false, false
	for _, n := range p.reporter.Cache.Nodes.List() {
		if published := n.Published.Condition; n.Name == p.reporter.Config.Node {
			already = published.Unavailable
		} else if !n.Silent {
			alike = alike || published.Reason == api.ReasonAddFailing
			healthy = healthy || (published.Reason == api.ReasonUp && !n.Tainted)
		}
	}
	if alike && !healthy {
		p.singledOutSince, c.Unavailable = time.Time{}, false
		return c
	}
	p.singledOutSince = cmp.Or(p.singledOutSince, time.Now())
	c.Unavailable = already || time.Since(p.singledOutSince) > comparisonDelay
	return c
}

// warnings returns a message for each reason that deserves an Event now.
func warnings(routed *datapath.Status, condition cluster.Condition) map[string]string {
	messages := map[string]string{}
	if condition.Reason != "" && condition.Reason != api.ReasonUp {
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

// log logs the start and the end of each warning that is no loop's error, since those are logged already.
func (p *publisher) log(messages map[string]string) {
	for reason, message := range messages {
		ofLoop := slices.ContainsFunc(p.reporter.Loops, func(l *reconcile.Loop) bool { return l.Status().Reason == reason })
		if !ofLoop && !p.logged[reason] && (reason == api.ReasonRangeExhausted || reason == api.ReasonBlockLost) {
			slog.Warn(message, "event", reason)
			p.logged[reason] = true
		}
	}
	for reason := range p.logged {
		if messages[reason] == "" {
			slog.Info("recovered", "event", reason)
			delete(p.logged, reason)
		}
	}
}

// recordEvents records an Event for each reason that is new since the last run.
func (p *publisher) recordEvents(ctx context.Context, messages map[string]string) (err error) {
	recorded := map[string]bool{}
	for reason, message := range messages {
		var failure error
		if !p.recorded[reason] {
			failure = p.api.Warn(ctx, p.reporter.Config.Node, reason, message)
		}
		recorded[reason], err = failure == nil, errors.Join(err, failure)
	}
	p.recorded = recorded
	return err
}
