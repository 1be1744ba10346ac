package agent

import (
	"errors"
	"fmt"
	"net/netip"

	"weave-cni/internal/agent/overlay"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/api"
	"weave-cni/internal/version"
)

// report may be called at any time, from any goroutine.
func (a *agent) report() api.Report {
	v := a.network.view.Load()
	r := api.Report{
		Version: version.Version, Ready: a.ready(), Problems: a.problems(), Node: a.Node, MAC: overlay.MAC(a.Node).String(),
		Ranges: []api.Range{}, Peers: []api.Peer{}, StalePods: append([]api.StalePod{}, v.stalePods...), Policy: *a.enforcer.summary.Load(),
	}
	for i, whole := range a.Ranges {
		r.Ranges = append(r.Ranges, api.Range{CIDR: whole, Blocks: []netip.Prefix{}})
		if v.state != nil {
			p := v.plans[i]
			r.Ranges[i] = api.Range{
				CIDR: whole, Gateway: p.Share.Gateway.Addr(), Blocks: append([]netip.Prefix{}, p.Share.Blocks...),
				Used: p.Used, Free: p.Free, Unclaimed: p.Unclaimed, Exhausted: p.Share.Exhausted,
			}
		}
	}
	if v.state == nil {
		return r
	}
	r.Address, r.MTU = v.state.Underlay, v.state.MTU
	for _, peer := range v.state.Peers {
		state, cause := a.prober.State(peer, r.MTU)
		r.Peers = append(r.Peers, api.Peer{
			Node: peer.Name, MAC: overlay.MAC(peer.Name).String(), Address: netip.AddrPortFrom(peer.Addr, overlay.Port),
			Blocks: append([]netip.Prefix{}, peer.Blocks...), State: state, Cause: cause,
		})
	}
	return r
}

func (a *agent) problems() []string {
	complete, apiErr := a.cache.State()
	errs := []error{apiErr}
	for _, t := range allTasks {
		errs = append(errs, a.tasks.of(t).err)
	}
	if complete && a.cache.Nodes.ByName()[a.Node] == nil {
		errs = append(errs, errors.New("this node's Node object is gone, so other nodes do not reach it and may take its blocks; restart the kubelet to register it again"))
	}
	if v := a.network.view.Load(); v.state != nil && a.MTU > v.pathMTU {
		errs = append(errs, fmt.Errorf("WEAVE_MTU is %d, but the link of %s leaves pods %d, so large packets are fragmented or lost; lower it, or leave it out",
			a.MTU, v.state.Underlay, v.pathMTU))
	}
	problems := []string{}
	for _, err := range errs {
		if err != nil {
			problems = append(problems, oneLine(err))
		}
	}
	return problems
}

// explain works from the cache, so that it can answer about a cluster with no policy too.
func (a *agent) explain(from, to, port string) (api.Explanation, error) {
	w := &policy.World{Policies: a.cache.Policies.List(), Namespaces: a.cache.Namespaces.ByName()}
	w.Admit(a.Node, a.cache.Pods.List(), nil)
	e, err := w.Explain(a.cache.Nodes.ByName(), from, to, port)
	if !a.EnforcePolicy {
		e.Egress.Reason, e.Ingress.Reason = "EXPECT_NPC=0 turns policy off", "EXPECT_NPC=0 turns policy off"
	}
	return e, err
}
