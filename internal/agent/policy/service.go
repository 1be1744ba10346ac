package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/usertext"
)

// maxEndpoints bounds those that an explanation lists.
const maxEndpoints = 10

// toService explains a connection by all the endpoints that it may be sent to.
func (x *explainer) toService(from end, f front) (api.Explanation, error) {
	s := f.service
	if s.SlicesErr != nil {
		return api.Explanation{}, SearchError{fmt.Errorf("look up the endpoints of the Service %s: %w", s, s.SlicesErr)}
	}
	x.remarkOnFront(from, f)
	if f.shutsOut(from.addr()) {
		reason := fmt.Sprintf("%s is not in the Service's loadBalancerSourceRanges, %s", from.addr(), usertext.Join(s.SourceRanges, ", "))
		return unreachable(f.heading(from), reason), nil
	}
	all, entry := f.targets(from.addr().Is6()), f.entry(from)
	used := f.used(all)
	if f.isLocal(from) {
		used = f.usedLocally(all, entry)
	}
	outcomes, depends := x.follow(from, f, used), false
	if f.isExternal() && f.isLocal(from) && x.sourceAt(entry, from, f).pod != nil {
		// kube-proxy exempts pods from the policy, if it is set up to know them. The API does not tell whether it is.
		exempt := x.follow(from, f, f.used(all))
		with, without := tally(api.Explanation{}, exempt).Outcome(), tally(api.Explanation{}, outcomes).Outcome()
		if depends = with != without; depends {
			x.warn("under externalTrafficPolicy: Local, it is %s if kube-proxy has a clusterCIDR, and so sends pods to every endpoint; "+
				"it is %s if kube-proxy has none, and uses only those on %s", with, without, entry)
			outcomes = exempt
		}
	}
	whyNone := ""
	if len(outcomes) == 0 {
		whyNone = x.whyNoEndpoint(f, all, entry)
	}
	e := x.report(from, f, outcomes, whyNone)
	if depends {
		e.Allowed, e.PartlyAllowed = false, true
	}
	if e.PartlyAllowed && slices.ContainsFunc(used, func(t target) bool { return t.Hinted }) {
		x.warn("the endpoints have topology hints, so kube-proxy may use only those near the client")
	}
	return e, nil
}

// shutsOut reports whether loadBalancerSourceRanges keep a client out. Those of the other family do not count.
func (f front) shutsOut(client netip.Addr) bool {
	ranges := f.service.SourceRanges
	// A proxy sees a pod's connection only once it is masqueraded, so there the ranges get a warning.
	return f.kind == balancerIP && !anyContains(ranges, client) &&
		slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Addr().Is6() == client.Is6() })
}

// remarkOnFront says what the verdict takes for granted.
func (x *explainer) remarkOnFront(from end, f front) {
	switch {
	case f.kind == headless:
	case f.service.OtherProxy != "":
		x.warn("%.64q implements this Service, and may not do as kube-proxy would", f.service.OtherProxy)
	case f.kind == proxyIP:
		x.warn("the load balancer is a proxy, which may refuse the client, or connect from another address than %s", f.at.addr())
	case f.kind == clusterIP && from.home == "":
		x.warn("%s is outside the cluster, so it reaches a ClusterIP only if it has a route to that through a node", from)
	case f.kind == nodePort && x.inRange(f.at.addr()):
		x.warn("%s is a gateway, and in its nftables mode kube-proxy by default opens NodePorts only on a node's own address", f.at.addr())
	}
}

func tally(e api.Explanation, outcomes []outcome) api.Explanation {
	somePass := false
	for _, o := range outcomes {
		somePass = somePass || o.Allowed || o.PartlyAllowed
		if o.Allowed {
			e.AllowedEndpointCount++
		}
	}
	e.EndpointCount = len(outcomes)
	e.Allowed = somePass && e.AllowedEndpointCount == e.EndpointCount
	e.PartlyAllowed = somePass && !e.Allowed
	return e
}

// report sums up all the outcomes, and lists a few: the denied ones first, and an allowed one if there is any.
func (x *explainer) report(from end, f front, outcomes []outcome, whyNone string) api.Explanation {
	e := tally(f.heading(from), outcomes)
	if len(outcomes) == 0 {
		return unreachable(e, whyNone)
	}
	if i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.PartlyAllowed }); i >= 0 {
		o := outcomes[i]
		x.note("it depends on the node that the connection comes in by: %s is reached by %s, but not by %s", o.To, o.openBy, o.closedBy)
	}
	var denied, allowed []api.Endpoint
	for _, o := range outcomes {
		x.remarkOn(cluster.Egress, from, o.Egress)
		x.remarkOn(cluster.Ingress, o.server, o.Ingress)
		if o.Allowed {
			allowed = append(allowed, o.Endpoint)
		} else {
			denied = append(denied, o.Endpoint)
		}
	}
	denied = denied[:min(len(denied), maxEndpoints-min(len(allowed), 1))]
	e.Endpoints = slices.Concat(denied, allowed[:min(len(allowed), maxEndpoints-len(denied))])
	e.Egress, e.Ingress = e.Endpoints[0].Egress, e.Endpoints[0].Ingress
	return e
}
