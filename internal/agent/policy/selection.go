package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A selection is the policies that apply to a pod in one direction, in order of name.
type selection struct {
	direction cluster.Direction
	policies  []*prepared
	named     []cluster.NamedPort // the pod's, if they make a difference
	id        string              // the same for selections that allow the same; it changes with any of the policies
}

func newSelection(d cluster.Direction, policies []*prepared, ports []cluster.NamedPort) *selection {
	s, id := &selection{direction: d, policies: policies}, []byte(d.String())
	for _, p := range policies {
		if id = strconv.AppendInt(append(id, ' '), int64(p.serial), 36); p.namesPorts && d == cluster.Ingress {
			s.named = ports
		}
	}
	s.id = digest(string(id), fmt.Sprint(s.named))
	return s
}

// chainName names the selection's allowlist after its first policy. It is "" if there is none.
func (s *selection) chainName() string {
	if len(s.policies) == 0 {
		return ""
	}
	name, parts := s.policies[0].String(), []string{fmt.Sprint(s.named)}
	for _, p := range s.policies[1:] {
		parts = append(parts, p.Name)
	}
	if len(parts) > 1 || s.named != nil {
		name += "/" + digest(parts...)
	}
	return chainName("policy-"+s.direction.String(), name)
}

// A subject is a local pod that is isolated in one direction.
type subject struct {
	pod *cluster.Pod
	*selection
}

// A selectionKey is all that a selection depends on. Serials only grow, so the highest and the count tell one set of policies from another.
type selectionKey struct {
	newest, count int
	labels        cluster.Labels
	ports         string
	direction     cluster.Direction
}

// subjects returns those of each namespace, in order of name, and how many policies select any.
func (c *Compiler) subjects(w *World) (all map[string][]subject, selecting int) {
	admitted, byNamespace, newest := w.AdmittedPods(), map[string][]*prepared{}, map[string]int{}
	for pod := range admitted {
		byNamespace[pod.Namespace] = nil
	}
	for _, p := range w.Policies {
		if others, isLocal := byNamespace[p.Namespace]; isLocal {
			ready := c.policies.get(p, func() *prepared { c.serial++; return prepare(p, c.serial) })
			byNamespace[p.Namespace], newest[p.Namespace] = append(others, ready), max(newest[p.Namespace], ready.serial)
		}
	}
	all, local, counted := map[string][]subject{}, map[*prepared]bool{}, map[string]bool{}
	for _, pod := range slices.SortedFunc(maps.Keys(admitted), func(a, b *cluster.Pod) int { return strings.Compare(a.Name, b.Name) }) {
		for _, d := range []cluster.Direction{cluster.Ingress, cluster.Egress} {
			policies := byNamespace[pod.Namespace]
			key := selectionKey{newest[pod.Namespace], len(policies), pod.Labels, fmt.Sprint(pod.Ports), d}
			s := c.selections.get(key, func() *selection { return newSelection(d, selectingPod(policies, pod, d), pod.Ports) })
			if len(s.policies) > 0 {
				all[pod.Namespace] = append(all[pod.Namespace], subject{pod, s})
			}
			for i := 0; i < len(s.policies) && !counted[s.id]; i++ {
				local[s.policies[i]] = true
			}
			counted[s.id] = true
		}
	}
	return all, len(local)
}

func selectingPod(policies []*prepared, pod *cluster.Pod, d cluster.Direction) []*prepared {
	found := slices.DeleteFunc(slices.Clone(policies), func(p *prepared) bool { return !isolates(p.Policy, pod, d) })
	slices.SortFunc(found, func(a, b *prepared) int { return strings.Compare(a.Name, b.Name) })
	return found
}
