package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// judge gives the verdict of the subject's node in one direction. The server is whichever end has the port.
// With viaProxy the connection may be one that kube-proxy translates on that node.
func (x *explainer) judge(d cluster.Direction, subject, peer, server end, port cluster.NamedPort, viaProxy bool) api.Verdict {
	if x.PolicyOff {
		return api.Verdict{Allowed: true, Reason: "EXPECT_NPC=0 turns policy off", Policies: []string{}}
	}
	if reason := x.whyHeld(subject); reason != "" {
		return refusal(fmt.Sprintf("%s is held back, and passes nothing: %s", subject, reason))
	}
	v := x.byPolicies(d, subject, peer, server, port)
	if n := x.Nodes[subject.home]; !v.Allowed && viaProxy && n != nil && n.Published.Condition.Reason == api.ReasonPolicyBypassed {
		v.Allowed, v.Reason = true, "only through a Service, which IPVS takes round policy on "+n.Name+"; "+v.Reason
	}
	v.Reason = x.caveat(subject) + v.Reason
	return v
}

// refusal is a denial that is no policy's doing.
func refusal(reason string) api.Verdict { return api.Verdict{Reason: reason, Policies: []string{}} }

// caveat warns if a pod's node is not applying changes to policy, so that packets may fare otherwise than the verdict says.
func (w *World) caveat(e end) string {
	if e.pod == nil || w.Nodes[e.pod.Node] == nil {
		return ""
	}
	switch reason := w.Nodes[e.pod.Node].Published.Condition.Reason; reason {
	case api.ReasonRangeMismatch, api.ReasonRangeOverlap, api.ReasonPolicyFailed:
		return fmt.Sprintf("in principle, as %s keeps its old rules while it has %s; ", e.pod.Node, reason)
	}
	return ""
}

func (x *explainer) byPolicies(d cluster.Direction, subject, peer, server end, port cluster.NamedPort) api.Verdict {
	policies := isolating(x.Policies, subject.pod, d)
	v := api.Verdict{Allowed: true, Policies: []string{}}
	switch {
	case subject.pod == nil && x.inRange(subject.addr()) && subject.node == nil:
		v.Reason = subject.String() + " is no pod's address"
	case subject.pod == nil:
		v.Reason = subject.String() + " is not on the pod network"
	case len(policies) == 0:
		v.Reason = "no policy isolates " + subject.name
	case subject.addr() == peer.addr():
		v.Reason = "a pod always reaches itself"
	case peer.node != nil && peer.node.Name == subject.pod.Node:
		v.Reason = "a pod and its own node always reach each other"
	case isGroup(server.addr()):
		v.Reason = "multicast always passes"
	}
	if v.Reason != "" {
		return v
	}
	allowing := slices.DeleteFunc(slices.Clone(policies), func(p *cluster.Policy) bool {
		return x.isRefused(p, subject) || !slices.ContainsFunc(p.Rules[d], func(r cluster.Rule) bool {
			return x.hasPeer(r, d, p.Namespace, peer) && hasPort(r, server, port)
		})
	})
	v.Allowed, v.Reason = len(allowing) > 0, "no rule matches"
	if v.Allowed {
		policies, v.Reason = allowing, "a rule matches"
	}
	for _, p := range policies {
		v.Policies = append(v.Policies, p.String())
	}
	return v
}

// isRefused warns if it is so. Only the subject's own node can tell.
func (x *explainer) isRefused(p *cluster.Policy, subject end) bool {
	i := slices.IndexFunc(x.RefusedHere, func(r Refusal) bool { return r.Policy.String() == p.String() })
	if i >= 0 {
		x.warn("%s is refused on %s: %s", p, x.Node, x.RefusedHere[i].Reason())
	}
	return i >= 0 && subject.home == x.Node
}

func (w *World) hasPeer(r cluster.Rule, d cluster.Direction, policyNamespace string, e end) bool {
	addrs := []netip.Addr{e.addr()}
	if n := w.gateways[e.addr()]; n != nil && d == cluster.Ingress {
		addrs = append(addrs, slices.DeleteFunc(slices.Clone(n.Addrs), func(a netip.Addr) bool { return a.Is4() != e.addr().Is4() })...)
	}
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(peer cluster.Peer) bool {
		if peer.CIDR.IsValid() {
			return slices.ContainsFunc(addrs, peer.Covers)
		}
		return e.pod != nil && w.selectsNamespace(peer, policyNamespace, e.pod.Namespace) && peer.Pods.Matches(e.pod.Labels)
	})
}

func hasPort(r cluster.Rule, server end, used cluster.NamedPort) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(port cluster.Port) bool {
		if port.Name != "" {
			used.Name = port.Name
			return port.Protocol == used.Protocol && server.pod != nil && slices.Contains(server.pod.Ports, used)
		}
		return port.Protocol == used.Protocol && port.First <= used.Number && used.Number <= port.Last
	})
}
