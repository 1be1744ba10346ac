package policy

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"strings"

	"weave-cni/internal/agent/nft"
)

// A tenant is what the policies of one namespace come to on this node.
type tenant struct {
	id      string // of its selections
	refused map[*prepared]resource

	allowlists map[string]*allowlist // by the name of the chain
	chains     map[string]string     // that of each selection by its id, or "" if nothing is allowed
	usage      usage
	overflow   resource
}

// compileTenant refuses as few policies as it must. Finding those is slow, so they stand until a policy changes.
func (c *Compiler) compileTenant(subjects []subject, last *tenant) *tenant {
	all := make([]*selection, len(subjects))
	for i, s := range subjects {
		all[i] = s.selection
	}
	seen := map[string]bool{} // the order must not depend on the ids, which depend on history
	all = slices.DeleteFunc(all, func(s *selection) bool { was := seen[s.id]; seen[s.id] = true; return was })
	id := strings.Join(slices.Sorted(maps.Keys(seen)), "")
	var refused map[*prepared]resource
	if last != nil && last.id == id {
		refused = last.refused
	}
	t := c.attempt(all, refused)
	for t.overflow != withinLimits {
		t = c.refuseMore(all, t)
	}
	t.id = id
	return t
}

// refuseMore refuses those that take most of the resource which has run out, until it is within its limit.
func (c *Compiler) refuseMore(all []*selection, failed *tenant) *tenant {
	var candidates []*prepared
	for _, s := range all {
		candidates = append(candidates, s.policies...)
	}
	candidates = slices.DeleteFunc(c.heaviestFirst(candidates, failed.overflow), failed.refuses)
	without := func(count int) *tenant {
		refused := map[*prepared]resource{}
		maps.Copy(refused, failed.refused)
		for _, p := range candidates[:count] {
			refused[p] = failed.overflow
		}
		return c.attempt(all, refused)
	}
	if t := without(1); t.overflow != failed.overflow {
		return t
	}
	return without(1 + sort.Search(len(candidates)-1, func(more int) bool { return without(1+more).overflow != failed.overflow }))
}

func (t *tenant) refuses(p *prepared) bool {
	_, is := t.refused[p]
	return is
}

func (c *Compiler) heaviestFirst(all []*prepared, r resource) []*prepared {
	pods := 0
	for _, some := range c.pods.byNamespace {
		pods += len(some)
	}
	weight := func(p *prepared) int { return p.weight.plus(usage{elements: p.broadTerms * pods})[r] }
	slices.SortFunc(all, func(a, b *prepared) int { return cmp.Or(weight(b)-weight(a), strings.Compare(b.Name, a.Name)) })
	return slices.Compact(all)
}

// attempt stops at the first limit that it passes.
func (c *Compiler) attempt(all []*selection, refused map[*prepared]resource) *tenant {
	t := &tenant{refused: refused, allowlists: map[string]*allowlist{}, chains: map[string]string{}}
	podSets, counted := map[string]*podSet{}, map[string]bool{}
	count := func(name string, size int) {
		if !counted[name] {
			counted[name], t.usage = true, t.usage.plus(usage{elements: size, lookups: 1})
		}
	}
	for _, whole := range all {
		allowsNothing := func(p *prepared) bool { return t.refuses(p) || len(p.rules[whole.direction]) == 0 }
		s := newSelection(whole.direction, slices.DeleteFunc(slices.Clone(whole.policies), allowsNothing), whole.named)
		name := s.chainName()
		if t.chains[whole.id] = name; name == "" || t.allowlists[name] != nil {
			continue
		}
		a := c.allowlists.get(s.id, func() *allowlist { return newAllowlist(s.policies, s.direction, s.named, c.families, c.limits) })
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
			if count(name, set.Elements.Len()); t.usage.over(c.limits) != withinLimits {
				break
			}
		}
		if t.overflow = t.usage.over(c.limits); t.overflow != withinLimits {
			return t
		}
	}
	t.usage = c.sets.ensure(podSets, t.usage, c.limits)
	t.overflow = t.usage.over(c.limits)
	return t
}
