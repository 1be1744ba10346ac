package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// A subject is a local pod in one direction, with the policies that isolate it, in order of name.
type subject struct {
	pod       *cluster.Pod
	direction cluster.Direction
	policies  []*prepared
}

// A tenant is what the policies of one namespace come to on this node.
type tenant struct {
	id       string // of its subjects' policies
	refused  map[*prepared]bool
	overflow string // the limit that they would pass

	allowlists map[string]*allowlist // by the name of the chain
	chains     []string              // that of each subject, or "" if nothing is allowed
	usage      usage
}

// compileTenant refuses as few policies as it must, the heaviest first. Finding those is slow, so they stand until a policy changes.
func (c *Compiler) compileTenant(subjects []subject, last *tenant) *tenant {
	var all []*prepared
	var ids []string
	for _, s := range subjects {
		all, ids = append(all, s.policies...), append(ids, s.id())
	}
	id := digest(distinctBy(ids, func(id string) string { return id })...)
	if last != nil && last.id == id && len(last.refused) > 0 {
		if t := c.attempt(subjects, last.refused); t.overflow == "" {
			t.id, t.overflow = id, last.overflow
			return t
		}
	}
	whole := c.attempt(subjects, nil)
	if whole.overflow == "" {
		return whole
	}
	all = c.heaviestFirst(all)
	first := func(count int) map[*prepared]bool {
		refused := map[*prepared]bool{}
		for _, p := range all[:count] {
			refused[p] = true
		}
		return refused
	}
	fits := func(more int) bool { return c.attempt(subjects, first(1+more)).overflow == "" }
	count := 1
	if !fits(0) {
		count += sort.Search(len(all)-1, fits)
	}
	t := c.attempt(subjects, first(count))
	t.id, t.overflow = id, whole.overflow
	return t
}

func (c *Compiler) heaviestFirst(all []*prepared) []*prepared {
	pods := 0
	for _, some := range c.pods.byNamespace {
		pods += len(some)
	}
	weight := func(p *prepared) int { return p.entries + p.broadTerms*pods }
	slices.SortFunc(all, func(a, b *prepared) int { return cmp.Or(weight(b)-weight(a), strings.Compare(b.Name, a.Name)) })
	return slices.Compact(all)
}

// attempt stops at the first limit that it passes.
func (c *Compiler) attempt(subjects []subject, refused map[*prepared]bool) *tenant {
	t := &tenant{refused: refused, allowlists: map[string]*allowlist{}}
	podSets, counted := map[string]*podSet{}, map[string]bool{}
	count := func(name string, elements int) {
		if !counted[name] {
			counted[name], t.usage = true, t.usage.plus(usage{elements: elements, sets: 1})
		}
	}
	for _, s := range subjects {
		allowsNothing := func(p *prepared) bool { return refused[p] || len(p.rules[s.direction]) == 0 }
		s.policies = slices.DeleteFunc(slices.Clone(s.policies), allowsNothing)
		name := s.chainName()
		if t.chains = append(t.chains, name); name == "" || t.allowlists[name] != nil {
			continue
		}
		a := c.allowlists.get(s.id(), func() *allowlist { return newAllowlist(s.policies, s.direction, s.pod.Ports, c.families, c.limits) })
		t.allowlists[name], t.usage = a, t.usage.plus(a.usage)
		maps.Copy(podSets, a.podSets)
		for id := range a.podSets {
			count(id, 0)
		}
		for name, set := range a.Sets {
			if slices.Contains(set.Key, nft.DestinationPort) { // its ports are in a.usage
				count(name, 0)
			} else {
				count(name, set.Elements.Len())
			}
		}
		for name, set := range c.gatewaySetsOf(a) {
			if count(name, set.Elements.Len()); t.usage.over(c.limits) != "" {
				break
			}
		}
		if t.overflow = t.usage.over(c.limits); t.overflow != "" {
			return t
		}
	}
	t.usage.elements += c.sets.ensure(podSets, c.limits.elements-t.usage.elements)
	t.overflow = t.usage.over(c.limits)
	return t
}

// namedPorts returns the pod's as text, if they make a difference.
func (s subject) namedPorts() string {
	if s.direction == cluster.Ingress && slices.ContainsFunc(s.policies, func(p *prepared) bool { return p.namesPorts }) {
		return fmt.Sprint(s.pod.Ports)
	}
	return ""
}

// id is the same for subjects that are allowed the same, and changes with any of their policies.
func (s subject) id() string {
	id := []byte(s.direction.String())
	for _, p := range s.policies {
		id = strconv.AppendInt(append(id, ' '), int64(p.serial), 36)
	}
	return string(id) + s.namedPorts()
}

// chainName names the subject's allowlist after its first policy.
func (s subject) chainName() string {
	if len(s.policies) == 0 {
		return ""
	}
	name, parts := s.policies[0].String(), []string{s.namedPorts()}
	for _, p := range s.policies[1:] {
		parts = append(parts, p.Name)
	}
	if len(parts) > 1 || parts[0] != "" {
		name += "/" + digest(parts...)
	}
	return chainName("policy-"+s.direction.String(), name)
}
