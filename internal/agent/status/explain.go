package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/api"
)

const (
	// searchTimeout is for all that one question reads from the API. It leaves time to say that the API has not answered.
	searchTimeout = api.Timeout * 2 / 5
	// optionalTimeout keeps a question about two pods prompt when the API has just gone silent.
	optionalTimeout = time.Second
)

// A SearchFunc reads from the API what a name or an address leads to.
type SearchFunc func(context.Context, cluster.Search) cluster.Found

// explain works from the cache, and not from what is enforced, so that it can answer for a cluster with no policy too.
func (r *Reporter) explain(request api.Request) api.Response {
	synced, problem := r.cacheState()
	if !synced {
		return api.Response{Error: problem.Error()}
	}
	q, err := policy.ParseQuestion(request.From, request.To, request.Port)
	if err != nil {
		return api.Response{Error: err.Error(), BadRequest: true}
	}
	ctx, cancel := context.WithTimeout(context.Background(), searchTimeout)
	defer cancel()
	if problem == nil && !r.AwaitPods(ctx) {
		return api.Response{Error: "the agent is still reading the Pods of other nodes; ask again in a moment"}
	} else if problem != nil && !r.Freshness.Value().HasOtherPods {
		problem = fmt.Errorf("it knows only its own Pods: %w", problem)
	}
	w := &policy.World{
		Policies: r.Cache.Policies.List(), Namespaces: r.Cache.Namespaces.ByName(),
		Ranges: slices.Concat(r.Config.Ranges, r.Ranges.Value().Others), Located: r.Plan.Value().Located,
		Nodes: r.Ledger.Nodes.ByName(), AllBlocks: r.Ledger.Blocks.List(),
	}
	w.SetPods(r.Config.Node, cluster.PodsIn(&r.Cache.Pods, &r.Cache.OtherPods), r.Cache.Reports.List())
	facts := policy.Facts{Node: r.Config.Node, PolicyOff: !r.Config.EnforcePolicy, Stale: problem}
	if enforced := r.Policy.Load(); enforced != nil {
		facts.HeldHere, facts.AdmittedHere, facts.RefusedHere = enforced.Held, enforced.World.Admitted(), enforced.Refused
	}

	from, to := w.Searches(q)
	facts.To, facts.From = r.search(ctx, to, problem), r.search(ctx, from, problem)

	e, err := w.Explain(q, facts)
	if err != nil {
		_, apiFailed := errors.AsType[policy.SearchError](err)
		return api.Response{Error: err.Error(), BadRequest: !apiFailed}
	}
	return api.Response{Result: e}
}

func (r *Reporter) search(ctx context.Context, q *cluster.Search, apiProblem error) cluster.Found {
	switch {
	case q == nil || (q.Optional && apiProblem != nil):
		return cluster.Found{}
	case q.Optional:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalTimeout)
		defer cancel()
	}
	return r.Search(ctx, *q)
}
