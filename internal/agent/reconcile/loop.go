// Package reconcile is what the agent's controllers are made of: a [Loop] that runs one function
// on one goroutine, and an [Output] that carries immutable values from one controller to others.
package reconcile

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
)

const (
	// Settle is a delay that lets a burst of changes become one run.
	Settle = 20 * time.Millisecond
	// Tick is the interval of loops that repair what other programs change.
	Tick = time.Second
	// Resync is the interval of loops that also depend on time, or on changes that nothing reports.
	Resync = 10 * time.Second

	minBackoff, maxBackoff = 100 * time.Millisecond, 3 * time.Second
	// stuckAfter is far longer than all the timeouts within one run.
	stuckAfter = 5 * time.Minute
)

// A Loop runs a controller: at the start, when triggered, at an interval, and with backoff after a failure.
// Its methods are safe for concurrent use.
type Loop struct {
	Name      string
	Reconcile func(context.Context) error
	Interval  time.Duration // 0 for none
	// Reason is the reason of the Node's NetworkUnavailable condition while the loop fails.
	// A loop without one does not keep the node from being ready.
	Reason string
	// StrictBackoff makes triggers wait for the backoff too, so that a failing API server is not flooded.
	StrictBackoff bool
	// Excused, if set, reports whether there is an outage that explains the loop's errors, and is reported elsewhere.
	Excused func() bool

	log    outageLog
	mutex  sync.Mutex
	timer  *time.Timer // nil until Run
	due    time.Time   // when the timer fires; zero while it is not set
	status Status
}

// Status is the outcome of a loop's latest runs.
type Status struct {
	Err          error
	Reason       string // for the Node's condition, if Err affects it
	FailingSince time.Time
	Failures     int       // since the start
	RunningSince time.Time // zero between runs
}

// Stuck reports whether one run has taken so long that only a restart will help.
func (s Status) Stuck() bool {
	return !s.RunningSince.IsZero() && time.Since(s.RunningSince) > stuckAfter
}

// An Error overrides the loop's Reason.
type Error struct {
	Reason string
	Err    error
	Quiet  bool // the error is normal for a short time, so log it only if it lasts
}

func (e Error) Error() string { return e.Err.Error() }
func (e Error) Unwrap() error { return e.Err }

// OneLine returns the text of an error that may join several.
func OneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// Watch triggers the loop within delay whenever one of the sources changes.
func (l *Loop) Watch(delay time.Duration, sources ...Source) *Loop {
	for _, source := range sources {
		source.Subscribe(func() { l.Trigger(delay) })
	}
	return l
}

// Trigger makes a run start within delay, or right after the one in progress. It never blocks.
func (l *Loop) Trigger(delay time.Duration) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	due := time.Now().Add(delay)
	if l.timer != nil && (l.due.IsZero() || due.Before(l.due)) {
		l.due = due
		l.timer.Reset(delay)
	}
}

// Status returns how the loop is doing.
func (l *Loop) Status() Status {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.status
}

// Run returns once ctx is done and the run in progress has ended.
func (l *Loop) Run(ctx context.Context) {
	started, backoff := time.Now(), minBackoff
	l.mutex.Lock()
	l.timer, l.due = time.NewTimer(0), started
	l.mutex.Unlock()
	for wait(ctx, l.timer.C) {
		l.begin()
		err := l.Reconcile(ctx)
		if ctx.Err() != nil {
			return
		}
		l.finish(err)
		if err != nil {
			l.Trigger(backoff)
			if l.StrictBackoff {
				wait(ctx, time.After(backoff))
			}
			backoff = min(2*backoff, maxBackoff)
			continue
		}
		backoff = minBackoff
		if l.Interval > 0 {
			// Count intervals from the start, so that all the loops of an idle agent share one wake-up.
			l.Trigger(l.Interval - time.Since(started)%l.Interval)
		}
	}
}

func wait(ctx context.Context, timer <-chan time.Time) (fired bool) {
	select {
	case <-timer:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (l *Loop) begin() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.timer.Stop() // this run serves every trigger so far
	l.due, l.status.RunningSince = time.Time{}, time.Now()
}

func (l *Loop) finish(err error) {
	last := l.Status()
	next := Status{Err: err, Failures: last.Failures}
	if err != nil {
		next.Reason, next.FailingSince, next.Failures = l.Reason, last.FailingSince, last.Failures+1
		if last.Err == nil {
			next.FailingSince = time.Now()
		}
		if override, ok := errors.AsType[Error](err); ok {
			next.Reason = override.Reason
		}
	}
	l.log.note(l, next)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.status = next
}
