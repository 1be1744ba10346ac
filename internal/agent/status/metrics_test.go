package status

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/api"
	"weave-cni/internal/node/calls"
)

// wantMetrics takes starts of lines, and those that must be absent with a ! in front.
func (r *rig) wantMetrics(t *testing.T, starts ...string) string {
	t.Helper()
	w := httptest.NewRecorder()
	r.metricsHandler().ServeHTTP(w, httptest.NewRequest("GET", "/metrics", nil))
	for _, start := range starts {
		if name, absent := strings.CutPrefix(start, "!"); strings.Contains(w.Body.String(), "\n"+name) == absent {
			t.Fatalf("want %s in:\n%s", start, w.Body)
		}
	}
	return w.Body.String()
}

func TestWhatIsNotKnownIsAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.wantMetrics(t, "weave_build_info{version=", "weave_ready 0", "!weave_policy_applied", "weave_api_behind_seconds 0",
			"!weave_ipam_", "!weave_ips", "!weave_connections{", "!weave_stale_pods", "!weave_held_pods",
			"!weave_node_cut_off", "!weave_cni")
		r.plan.Publish(&planner.Plan{Ranges: []blocks.Plan{{Range: r.Config.Ranges[0], Total: 16, Unclaimed: 3}}})
		r.wantMetrics(t, `weave_ipam_unclaimed_blocks{range="10.32.0.0/12"} 3`, `weave_ipam_blocks{range="10.32.0.0/12"} 16`)
		r.fresh.Publish(&cluster.Freshness{Synced: true, BehindSince: time.Now()})
		time.Sleep(time.Minute)
		r.wantMetrics(t, "weave_api_behind_seconds 60", "!weave_ipam_unclaimed_blocks", "weave_ipam_free_ips")
		r.policy.Publish(&enforcer.Status{Summary: api.Policy{Held: []string{"one"}}})
		r.wantMetrics(t, "weave_policy_applied 1", "weave_held_pods 1")
		r.fail(t, api.ReasonPolicyFailed, time.Hour)
		r.Loops[0].Name = enforcer.Name
		r.wantMetrics(t, "weave_policy_applied 0", `weave_task_failing{task="policy"} 1`)
	})
}

func TestUnreachablePeersAreNamedUpToALimit(t *testing.T) {
	r, routed := newRig(), &datapath.Status{Plan: &planner.Plan{Ranges: make([]blocks.Plan, 1)}}
	for i := range 500 {
		peer := paths.Peer{Node: &cluster.Node{Name: fmt.Sprint("node", i)}}
		routed.Paths = append(routed.Paths, paths.Path{Peer: peer, Result: paths.Result{State: api.Failed}})
	}
	r.routed.Publish(routed)
	if got := strings.Count(r.wantMetrics(t, `weave_peer_unreachable{peer="node0"} 1`), "weave_peer_unreachable{"); got != 20 {
		t.Errorf("%d peers are named", got)
	}
}

func TestCallsAreAHistogram(t *testing.T) {
	r, counts := newRig(), &calls.Counts{}
	counts[1][calls.Failed] = calls.Histogram{Buckets: [10]uint64{0: 1, 2: 2, 9: 4}, Nanoseconds: 5e8}
	r.Calls = func() *calls.Counts { return counts }
	const name, labels = "weave_cni_duration_seconds", `{command="DEL",result="error"`
	r.wantMetrics(t, name+"_bucket"+labels+`,le="0.01"} 3`, name+"_count"+labels+"} 7", name+"_sum"+labels+"} 0.5")
}
