package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// maxRemarks bounds the notes of an explanation, and its warnings.
const maxRemarks = 10

// A topic is a policy or a namespace, in one direction. Each is looked into once, however many endpoints share it.
type topic struct {
	policy    *cluster.Policy
	namespace string
	direction cluster.Direction
}

func (x *explainer) note(format string, args ...any) {
	x.notes = append(x.notes, fmt.Sprintf(format, args...))
}

func (x *explainer) warn(format string, args ...any) {
	x.warnings = append(x.warnings, fmt.Sprintf(format, args...))
}

// bounded drops repeats, and never returns nil.
func bounded(remarks []string) []string {
	kept, seen := []string{}, map[string]bool{}
	for _, remark := range remarks {
		if !seen[remark] && len(kept) < maxRemarks {
			kept = append(kept, remark)
		}
		seen[remark] = true
	}
	if more := len(seen) - len(kept); more > 0 {
		kept = append(kept, fmt.Sprintf("and %d more", more))
	}
	return kept
}

func (x *explainer) isNew(t topic) bool {
	was := x.noted[t]
	x.noted[t] = true
	return !was
}

// remarkOn points at what may be a mistake behind a verdict: a selector that matches nothing, or an address that no pod has.
func (x *explainer) remarkOn(d cluster.Direction, subject end, v api.Verdict) {
	if subject.pod == nil {
		if v.Allowed && subject.node == nil && x.inRange(subject.addr()) && x.AdmittedHere[subject.addr()] == "" {
			x.warn("no running pod has %s, which is in the pods' range; this holds only if a container that is no Pod has it", subject)
		}
		return
	}
	policies := isolating(x.Policies, subject.pod, d)
	if len(policies) == 0 && x.isNew(topic{namespace: subject.pod.Namespace, direction: d}) {
		x.noteIdlePolicies(subject.pod.Namespace, d)
	}
	for _, p := range policies {
		if !v.Allowed && len(v.Policies) > 0 && x.isNew(topic{policy: p, direction: d}) {
			for _, r := range p.Rules[d] {
				for _, peer := range r.Peers {
					x.noteEmptyPeer(p, d, peer)
				}
			}
		}
	}
}

func (x *explainer) noteIdlePolicies(namespace string, d cluster.Direction) {
	var idle []string
	for _, p := range x.Policies {
		if p.Namespace == namespace && p.Isolates[d] && !x.selectsAnyPod(cluster.Peer{Pods: p.Pods}, namespace) {
			idle = append(idle, fmt.Sprintf("%s isolates nothing: its podSelector %s matches no pod", p, describe(p.Pods)))
		}
	}
	slices.Sort(idle)
	x.notes = append(x.notes, idle...)
}

func (x *explainer) noteEmptyPeer(p *cluster.Policy, d cluster.Direction, peer cluster.Peer) {
	selects := func(namespace string) bool { return x.selectsNamespace(peer, p.Namespace, namespace) }
	switch {
	case peer.CIDR.IsValid() || x.selectsAnyPod(peer, p.Namespace):
	case !peer.OtherNamespaces:
		x.note("in the %s of %s, the podSelector %s matches no pod in %s", d, p, describe(peer.Pods), p.Namespace)
	case !slices.ContainsFunc(slices.Collect(maps.Keys(x.Namespaces)), selects):
		x.note("in the %s of %s, the namespaceSelector %s matches no namespace", d, p, describe(peer.Namespaces))
	default:
		x.note("in the %s of %s, the podSelector %s matches no pod in the namespaces that %s matches",
			d, p, describe(peer.Pods), describe(peer.Namespaces))
	}
}

func (w *World) selectsAnyPod(peer cluster.Peer, policyNamespace string) bool {
	return slices.ContainsFunc(w.pods, func(pod *cluster.Pod) bool {
		return !pod.HostNetwork && w.selectsNamespace(peer, policyNamespace, pod.Namespace) && peer.Pods.Matches(pod.Labels)
	})
}

// describe writes a selector as kubectl's -l takes it, in braces.
func describe(s cluster.Selector) string {
	var terms []string
	for _, r := range s {
		absent, equals, in := "", "=", "in"
		if r.Not {
			absent, equals, in = "!", "!=", "notin"
		}
		switch {
		case r.Key == "":
			return "that the agent does not understand"
		case len(r.Values) == 0:
			terms = append(terms, absent+r.Key)
		case len(r.Values) == 1:
			terms = append(terms, r.Key+equals+r.Values[0])
		default:
			terms = append(terms, fmt.Sprintf("%s %s (%s)", r.Key, in, strings.Join(r.Values, ",")))
		}
	}
	return "{" + strings.Join(terms, ",") + "}"
}
