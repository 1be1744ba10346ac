package kube

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api/crd"
)

// outageAfter is how long requests may fail before that is an outage: a retry repairs most failures.
const outageAfter = time.Second / 2

// A state is how well one informer follows the API.
type state struct {
	resource       string
	optional       bool // an earlier release's manifest lacks it, and the agent can do without it
	ofOtherNodes   bool // it has their Pods
	onDemand, idle bool
	listed         bool
	behindSince    time.Time
	failure        error // of the last request
	failedSince    time.Time
}

// A tracker keeps the informers' states, publishes their sum, and logs outages. It is safe for concurrent use.
type tracker struct {
	host    string
	publish func(*cluster.Freshness)

	mutex  sync.Mutex
	states []*state
	warned map[outage]bool // since the last recovery
}

// An outage is a kind of cause, each of which has its own remedy.
type outage int

const (
	failing outage = iota
	refusing
	restored
	staleCache
)

func outageOf(err error) outage {
	switch {
	case isRefusal(err):
		return refusing
	case errors.Is(err, errStaleCache):
		return staleCache
	}
	return failing
}

func (t *tracker) update(change func()) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	change()
	f := sum(t.host, t.states)
	if before := len(t.warned); f.BehindSince.IsZero() {
		// A resource that is optional may still be refused.
		maps.DeleteFunc(t.warned, func(kind outage, _ bool) bool { return kind != refusing || f.Problem == "" })
		if len(t.warned) < before {
			slog.Info("recovered", "task", "api")
		}
	}
	t.publish(&f)
}

// fail notes a failed request. It logs each kind of cause once in an outage.
func (t *tracker) fail(s *state, err error) {
	t.update(func() {
		now := time.Now()
		s.failure, s.failedSince, s.behindSince = err, cmp.Or(s.failedSince, now), cmp.Or(s.behindSince, now)
		lasting := now.Sub(s.failedSince) >= outageAfter || os.IsTimeout(err)
		if kind := outageOf(err); (lasting || kind == staleCache) && !t.warned[kind] {
			slog.Warn(describeFailure(t.host, s))
			t.warned[kind] = true
		}
	})
}

// answered notes a request that succeeded, though the informer may still be behind.
func (t *tracker) answered(s *state) {
	t.update(func() { s.failure, s.failedSince = nil, time.Time{} })
}

func (t *tracker) fallBehind(s *state) {
	t.update(func() { s.behindSince = cmp.Or(s.behindSince, time.Now()) })
}

func (t *tracker) listed(s *state) { t.update(func() { s.listed = true }) }

func (t *tracker) setIdle(s *state, idle bool) {
	t.update(func() {
		s.idle, s.listed, s.failure, s.failedSince, s.behindSince = idle, false, nil, time.Time{}, time.Time{}
	})
}

func (t *tracker) catchUp(s *state) {
	t.update(func() { s.failure, s.failedSince, s.behindSince = nil, time.Time{}, time.Time{} })
}

// noteRestore reports whether the restore is news: each informer may find it out.
func (t *tracker) noteRestore() (isNews bool) {
	t.update(func() {
		if isNews = !t.warned[restored]; isNews {
			slog.Warn("the API's revision has gone back, as after a restore of etcd; reading everything again")
			t.warned[restored] = true
			for _, s := range t.states {
				s.behindSince = cmp.Or(s.behindSince, time.Now())
			}
		}
	})
	return isNews
}

func (t *tracker) anyUnanswered() (found bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, s := range t.states {
		found = found || isUnanswered(s.failure)
	}
	return found
}

func sum(host string, all []*state) cluster.Freshness {
	f := cluster.Freshness{HasNetwork: true, Synced: true}
	var lesser string
	for _, s := range all {
		if s.idle {
			continue
		} else if s.optional && isRefusal(s.failure) {
			lesser = describeFailure(host, s)
			continue
		}
		isOwnPods := s.resource == pods && !s.ofOtherNodes
		switch {
		case s.resource == nodes || s.resource == crd.AddressBlocks || s.resource == crd.MulticastReports:
			f.HasNetwork = f.HasNetwork && s.listed
		case isOwnPods:
			f.HasPods = s.listed
		case s.ofOtherNodes:
			f.HasOtherPods = s.listed
		}
		f.Synced, f.BehindSince = f.Synced && (s.listed || s.onDemand), earlier(f.BehindSince, s.behindSince)
		if isOwnPods || isUnanswered(s.failure) { // all share one connection
			f.PodsBehindSince = earlier(f.PodsBehindSince, s.behindSince)
		}
		if s.failure != nil {
			f.Problem = cmp.Or(f.Problem, describeFailure(host, s))
		}
	}
	if f.Problem == "" && !f.BehindSince.IsZero() {
		f.Problem = "waiting for the Kubernetes API at " + host
	}
	f.Problem = cmp.Or(f.Problem, lesser)
	return f
}

// earlier ignores a zero time.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func describeFailure(host string, s *state) string {
	switch {
	case isRefusal(s.failure):
		return fmt.Sprintf("cannot watch %s: %v; apply the whole manifest, with its RBAC and its CustomResourceDefinitions",
			s.resource, s.failure)
	case errors.Is(s.failure, errStaleCache):
		return s.failure.Error()
	case isUnanswered(s.failure):
		return fmt.Sprintf("cannot reach the Kubernetes API at %s: %v; if that is its Service address, check kube-proxy on this node",
			host, s.failure)
	}
	return fmt.Sprintf("cannot read %s from the Kubernetes API at %s: %v; check the API server and etcd", s.resource, host, s.failure)
}

func isRefusal(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

// isUnanswered reports whether a request failed before the API server answered it.
func isUnanswered(err error) bool {
	_, inTransport := errors.AsType[*url.Error](err)
	return inTransport
}
