package status

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/api"
)

func TestExplainAnswersInTimeWhileTheAPIIsSilent(t *testing.T) {
	for name, c := range map[string]struct {
		from, to string
		problem  error
		takes    time.Duration
		want     string
	}{
		"two pods":            {"a/web", "a/web", nil, optionalTimeout, `"warnings":[]`},
		"once it is known":    {"a/web", "a/web", errors.New("no API for 5m"), 0, "may be out of date: no API for 5m"},
		"a pod's address":     {"a/web", "10.32.0.2", nil, 0, `"allowed":true`},
		"two other addresses": {"10.96.0.9", "10.96.0.10", nil, searchTimeout, "10.96.0.10 is judged as a plain address"},
		"a Service": {
			"a/web", "svc/a/db", nil, searchTimeout, `{"error":"look up the Service a/db: context deadline exceeded"}`,
		},
		"a name of no pod":     {"a/web", "a/db", nil, searchTimeout, `deadline exceeded","badRequest":true}`},
		"a pod that must wait": {"a/web", "10.32.0.3", nil, searchTimeout, "is held back, and passes nothing: waiting for conntrack"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			if c.problem != nil {
				r.fresh.Publish(&cluster.Freshness{Synced: true, HasOtherPods: true, Problem: c.problem.Error()})
			}
			r.Search = func(ctx context.Context, _ cluster.Search) cluster.Found {
				<-ctx.Done()
				return cluster.Found{Err: ctx.Err()}
			}
			addrs := []netip.Addr{netip.MustParseAddr("10.32.0.2")}
			r.Cache.Pods.Set("a/web", &cluster.Pod{Namespace: "a", Name: "web", Node: "here", Addrs: addrs})
			r.policy.Publish(&enforcer.Status{
				Held:  []policy.Held{{Addrs: []netip.Addr{netip.MustParseAddr("10.32.0.3")}, Reason: "waiting for conntrack"}},
				World: &policy.World{},
			})
			start := time.Now()
			got, err := json.Marshal(r.answer(api.Request{Ask: api.AskExplain, From: c.from, To: c.to, Port: "80"}))
			if took := time.Since(start); err != nil || took != c.takes || took > api.Timeout/2 || !strings.Contains(string(got), c.want) {
				t.Errorf("%s: after %s got %s, %v; want %s after %s", name, took, got, err, c.want, c.takes)
			}
		})
	}
}
