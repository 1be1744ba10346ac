// Package probe finds out whether the path to each peer carries small packets, MTU-sized ones, and TCP,
// and whether this node is cut off from the rest.
package probe

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

const (
	// perRound bounds the probes that start each tick, however large the cluster.
	perRound = 10
	interval = 10 * time.Second
	// urgentInterval is for a path that has an alternative. With two failed probes, traffic then moves within 10 s.
	urgentInterval = 3*time.Second - reconcile.Tick/2
	// retryAfter is the shorter interval after a failure, since the peer may just be starting.
	retryAfter = 2 * timeout
	// lastingAfter is how long a path must fail before that is an outage.
	lastingAfter = 5 * time.Second
	// recently is long enough for one round of probes to have been answered.
	recently = interval + 3*timeout
	// maxWatched bounds the failing peers that are logged, and those that are listened for.
	maxWatched = 16
)

// A record is what is known of one target.
type record struct {
	result             paths.Result
	started, finished  time.Time // when the latest probe began, and the latest that has ended
	failingSince       time.Time
	heardAt            time.Time
	running, listening bool
	logged             bool
	prunings           int // as of the last at which its target had a path
}

// A Prober is the controller. Only Refresh and the loop are for other goroutines.
type Prober struct {
	Loop *reconcile.Loop

	network  Network
	in       reconcile.Input[datapath.Status]
	out      *reconcile.Output[paths.Probes]
	outcomes chan func() // from the probes in flight, to run on the loop

	records             map[paths.Target]*record
	changed             bool
	pruned              *datapath.Status // the paths to which records were last cut down
	terminations        int
	listening, logged   int
	prunings            int
	next                int // the place among the paths at which the last round stopped
	lastRound           time.Time
	lastAnswer, recheck time.Time // results from before recheck are out of date

	asked    atomic.Pointer[time.Time] // the latest call to Refresh
	progress atomic.Pointer[refresh]
}

// New returns the controller.
func New(network Network, in reconcile.Input[datapath.Status], out *reconcile.Output[paths.Probes]) *Prober {
	p := &Prober{network: network, in: in, out: out, outcomes: make(chan func(), perRound), records: map[paths.Target]*record{}}
	p.Loop = &reconcile.Loop{Name: "probe", Interval: reconcile.Tick, Reconcile: p.reconcile}
	return p
}

func (p *Prober) reconcile(ctx context.Context) error {
	all, asked := p.in.Value().Paths, p.asked.Load()
	for len(p.outcomes) > 0 {
		(<-p.outcomes)()
	}
	if routed := p.in.Load(); len(p.records) > 2*len(all) || (p.logged > 0 && routed != p.pruned) {
		p.prune(all)
		p.pruned = routed
	}
	p.publish()
	if asked != nil && asked.After(p.recheck) {
		p.recheck, p.lastRound = *asked, time.Time{}
	}
	if asked != nil && time.Since(*asked) < interval {
		p.progress.Store(p.countSince(all, *asked))
	}
	if time.Since(p.lastRound) < reconcile.Tick*9/10 { // this run is for an outcome, and not a tick
		return nil
	}
	p.lastRound = time.Now()
	for _, target := range p.takeDue(all, p.lastRound) {
		p.start(ctx, target, p.records[target])
	}
	return nil
}

func (p *Prober) publish() {
	reaches := time.Since(p.lastAnswer) < recently
	if !p.changed && reaches == p.out.Value().ReachesAny {
		return
	}
	probes := &paths.Probes{Results: make(map[paths.Target]paths.Result, len(p.records)), Terminations: p.terminations, ReachesAny: reaches}
	for target, r := range p.records {
		if r.result.State != "" {
			probes.Results[target] = r.result
		}
	}
	p.changed = false
	p.out.Publish(probes)
}

// takeDue returns the next targets to probe, and marks them as running. Half of a round is for those that have only just
// failed, or whose kubelet is silent, so that a large cluster need not go round to confirm a failure. The rest go round-robin.
func (p *Prober) takeDue(all []paths.Path, now time.Time) (due []paths.Target) {
	take := func(path *paths.Path) {
		target, interval := path.Target, interval
		if path.Urgent {
			interval = urgentInterval
		}
		if target == (paths.Target{}) {
			return
		}
		r := p.records[target]
		if r == nil {
			r = &record{}
			p.records[target] = r
		}
		age := now.Sub(r.started)
		if !r.running && (age >= interval || r.started.Before(p.recheck) || (r.result.State == api.Failed && age > retryAfter)) {
			r.started, r.running, due = now, true, append(due, target)
		}
	}
	for i, path := range all {
		r := cmp.Or(p.records[path.Target], &record{})
		if suspect := path.Silent || r.result.State == api.Failed; suspect && !r.result.Lasting && len(due) < perRound/2 {
			take(&all[i])
		}
	}
	for i := range all {
		if all[i].BehindNAT && len(due) < perRound/2 { // its replies hold open a NAT that keepalives from the outside do not
			take(&all[i])
		}
	}
	for looked := 0; looked < len(all) && len(due) < perRound; looked++ {
		p.next = (p.next + 1) % len(all)
		take(&all[p.next])
	}
	return due
}

func (p *Prober) start(ctx context.Context, target paths.Target, r *record) {
	deliver := func(outcome func()) {
		select {
		case p.outcomes <- outcome:
			p.Loop.Trigger(reconcile.Settle)
		case <-ctx.Done():
		}
	}
	// What is heard only during this probe does not count: the peer may just have come back.
	last, heard := r.result, time.Since(r.heardAt) < recently
	go func() {
		result := p.network.check(target, last)
		result.Heard = result.Unanswered && heard
		deliver(func() { p.record(target, r, result) })
	}()
	if !r.result.Unanswered || r.listening || p.listening >= maxWatched {
		return
	}
	r.listening, p.listening = true, p.listening+1
	go func() {
		heard, at := p.network.Hear(target.Gateway, interval), time.Now()
		deliver(func() {
			r.listening, p.listening = false, p.listening-1
			if heard && r.result.Unanswered {
				r.heardAt = at
			}
		})
	}()
}

func (p *Prober) record(target paths.Target, r *record, result paths.Result) {
	if p.records[target] != r {
		return // its peer has gone meanwhile
	}
	now, last := time.Now(), r.result
	switch {
	case result.State != api.Failed:
	case last.State == api.Failed:
		result.Lasting = now.Sub(r.failingSince) >= lastingAfter
	default:
		r.failingSince = now
	}
	if last.State == api.Established && result.State == api.Failed {
		p.terminations, p.recheck = p.terminations+1, now // the others will show whose fault it is
	}
	if result.Unanswered {
		result.Repeated = last.Unanswered
		result.OthersAnswer = p.lastAnswer.After(r.failingSince) && now.Sub(p.lastAnswer) < recently
	} else {
		p.lastAnswer, r.heardAt = now, time.Time{}
	}
	r.result, r.finished, r.running, p.changed = result, r.started, false, p.changed || result != last
	p.log(target, r)
}

func (p *Prober) log(target paths.Target, r *record) {
	switch {
	case r.result.Lasting && !r.logged && p.logged < maxWatched:
		r.logged, p.logged = true, p.logged+1
		slog.Warn("connection failed", "peer", target.Peer, "address", target.Underlay, "cause", r.result.Cause)
	case r.result.State == api.Established && r.logged:
		r.logged, p.logged = false, p.logged-1
		slog.Info("connection established", "peer", target.Peer, "address", target.Underlay)
	}
}

// prune drops what is known of targets that no path has any more.
func (p *Prober) prune(all []paths.Path) {
	p.prunings++
	for i := range all {
		if r := p.records[all[i].Target]; r != nil {
			r.prunings = p.prunings
		}
	}
	for target, r := range p.records {
		if r.prunings == p.prunings {
			continue
		}
		if r.logged {
			p.logged--
		}
		delete(p.records, target)
		p.changed = true
	}
}
