package reports

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/snooper"
)

const (
	// minGap is the least time between two writes, whatever causes them.
	minGap = 250 * time.Millisecond
	// joinBurst is how many writes in a row one namespace's joins may cause.
	joinBurst = 10
	// clusterRate is how many writes a second one namespace may go on causing, if it has a pod on every node.
	clusterRate = 100
	// leaveDelay saves both writes for a member that comes back, as when a program restarts.
	leaveDelay = 3 * time.Second
)

// MulticastAPI is what the controller needs of the API server.
type MulticastAPI interface {
	ReportMembers(ctx context.Context, n *cluster.Node, members cluster.Members) error
}

// MulticastInputs are all that the controller reads.
type MulticastInputs struct {
	Nodes   *cluster.Store[cluster.Node]
	Reports *cluster.Store[cluster.MulticastReport]
	Snooped reconcile.Input[snooper.Status]
}

type multicastController struct {
	node  string
	api   MulticastAPI
	in    MulticastInputs
	loop  *reconcile.Loop
	pacer pacer
	// retrying leaves the pace to the loop's backoff.
	retrying bool
}

// NewMulticast returns the controller that tells other nodes which groups have a member on the named node.
func NewMulticast(node string, api MulticastAPI, in MulticastInputs) *reconcile.Loop {
	c := &multicastController{node: node, api: api, in: in}
	c.loop = &reconcile.Loop{Name: "multicast", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: c.reconcile}
	return c.loop.Watch(0, in.Snooped)
}

func (c *multicastController) reconcile(ctx context.Context) error {
	self, have, snooped := c.in.Nodes.Get(c.node), c.in.Reports.Get(c.node), c.in.Snooped.Load()
	var want cluster.Members
	switch {
	case self == nil:
		return nil
	case snooped != nil:
		want = snooped.Members
	case have != nil && self.Published.IsFirstRelease():
		want.AllGroups = true // the report is from before a rollback, and peers trust it again once this agent is ready
	default:
		return nil
	}
	wait, differs := c.pacer.wait(have, want.Report(), time.Now(), func() int { return len(c.in.Nodes.List()) })
	c.retrying = c.retrying && differs
	if !differs {
		return nil
	} else if wait > 0 && !c.retrying {
		c.loop.Trigger(wait)
		return nil
	}
	err := c.api.ReportMembers(ctx, self, want)
	c.retrying = err != nil
	return err
}

// A pacer decides when to write. Each namespace's joins have a budget of their own, so a storm in one delays no other.
type pacer struct {
	budgets      map[string]*rate.Limiter
	wroteAt      time.Time
	differsSince time.Time
}

// wait returns how long the write must wait. If that is 0, it counts as made.
func (p *pacer) wait(have, want *cluster.MulticastReport, now time.Time, nodes func() int) (wait time.Duration, differs bool) {
	maps.DeleteFunc(p.budgets, func(_ string, budget *rate.Limiter) bool { return budget.TokensAt(now) >= joinBurst })
	if reflect.DeepEqual(have, want) {
		p.differsSince = time.Time{}
		return 0, false
	}
	if p.differsSince.IsZero() {
		p.differsSince = now
	}
	if wait := p.wroteAt.Add(minGap).Sub(now); wait > 0 {
		return wait, true
	}
	interval := max(time.Second, time.Duration(nodes())*time.Second/clusterRate)
	joining := namespacesThatJoin(have, want)
	switch {
	case have == nil, want.AllGroups && !have.AllGroups:
	case slices.ContainsFunc(joining, func(namespace string) bool { return p.budget(namespace, interval).AllowN(now, 1) }):
	case len(joining) > 0:
		return minGap, true
	case now.Sub(p.differsSince) < max(leaveDelay, interval):
		return reconcile.Tick, true
	}
	p.wroteAt, p.differsSince = now, time.Time{}
	return 0, true
}

func (p *pacer) budget(namespace string, interval time.Duration) *rate.Limiter {
	if p.budgets == nil {
		p.budgets = map[string]*rate.Limiter{}
	}
	if p.budgets[namespace] == nil {
		p.budgets[namespace] = rate.NewLimiter(rate.Every(interval), joinBurst)
	}
	return p.budgets[namespace]
}

// namespacesThatJoin returns those that have a group in want which they lack in have.
func namespacesThatJoin(have, want *cluster.MulticastReport) (names []string) {
	had := map[string][]cluster.MAC{}
	if have != nil {
		for _, n := range have.Namespaces {
			had[n.Name] = n.Groups
		}
	}
	for _, n := range want.Namespaces {
		if slices.ContainsFunc(n.Groups, func(group cluster.MAC) bool {
			_, found := slices.BinarySearchFunc(had[n.Name], group, cluster.MAC.Compare)
			return !found
		}) {
			names = append(names, n.Name)
		}
	}
	return names
}
