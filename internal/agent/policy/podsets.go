package policy

import (
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// A podSet is the addresses of the pods that any of its terms selects. If those have named ports, each is paired with the numbers.
type podSet struct {
	id    string
	terms []*term
	keys  [2]nft.Keys // IPv4 and IPv6
}

// newPodSet sorts the terms.
func newPodSet(terms []*term) *podSet {
	terms = distinctBy(terms, func(t *term) string { return t.id })
	ids := make([]string, len(terms))
	for i, t := range terms {
		ids[i] = t.id
	}
	return &podSet{id: digest(ids...), terms: terms}
}

func familyOf(ip nft.IP) int {
	return slices.Index([]string{nft.IPv4.Suffix, nft.IPv6.Suffix}, ip.Suffix)
}

func (s *podSet) hasPorts() bool { return s.terms[0].port.Name != "" }

func (s *podSet) size() int { return s.keys[0].Len() + s.keys[1].Len() }

func (s *podSet) setName(ip nft.IP) string {
	if s.hasPorts() {
		return "named-ports" + ip.Suffix + "-" + s.id
	}
	return "pods" + ip.Suffix + "-" + s.id
}

func (s *podSet) inKernel(ip nft.IP) nft.Set {
	if s.hasPorts() {
		return nft.Set{Key: []nft.Field{ip.Destination, nft.DestinationPort}, Elements: s.keys[familyOf(ip)]}
	}
	return nft.Set{Key: []nft.Field{ip.Source}, Elements: s.keys[familyOf(ip)]}
}

// An element is a key in a set.
type element struct {
	set    *podSet
	family int
	key    string
}

// appendElements appends those that one address of a pod adds, given the terms that select the pod.
func appendElements(all []element, matches []match, pod *cluster.Pod, addr netip.Addr) []element {
	key, family := nft.Addr(addr), addr.BitLen()/128
	for _, m := range matches {
		if m.port.Name == "" {
			all = append(all, element{m.set, family, key})
			continue
		}
		for _, named := range pod.Ports {
			if named.Name == m.port.Name && named.Protocol == m.port.Protocol && (m.within == nil || m.within.contain(addr)) {
				all = append(all, element{m.set, family, nft.Key(key, nft.Port(named.Number))})
			}
		}
	}
	return all
}

// podSets keep the sets that rules use equal to the directory.
type podSets struct {
	pods       *directory
	namespaces map[string]*cluster.Namespace
	byID       map[string]*podSet
	matcher    matcher // of all of those; nil if they have changed
	editLimit  usage
}

// follow edits the sets, and returns those that have changed and how many elements it has added.
func (p *podSets) follow(handovers []handover) (edited map[*podSet]bool, added int) {
	if p.matcher == nil && len(handovers) > 0 {
		p.matcher = newMatcher(p.byID)
	}
	edited = map[*podSet]bool{}
	for _, h := range handovers {
		wanted := map[element]bool{}
		for i, pod := range [...]*cluster.Pod{h.from, h.to} {
			if pod != nil {
				found, _ := p.matcher.find(pod.Namespace, p.namespaces[pod.Namespace], pod.Labels)
				for _, e := range appendElements(nil, found, pod, h.addr) {
					wanted[e] = i == 1
				}
			}
		}
		for e, present := range wanted {
			if keys, changed := e.set.keys[e.family].With(e.key, present); changed {
				if e.set.keys[e.family], edited[e.set] = keys, true; present {
					added++
				}
			}
		}
	}
	return edited, added
}

// setNamespaces follows the changes to their labels.
func (p *podSets) setNamespaces(namespaces map[string]*cluster.Namespace) {
	var used usage
	for name := range p.pods.byNamespace {
		if before, now := p.namespaces[name], namespaces[name]; before != now {
			used = p.relabel(name, before, now, used)
		}
	}
	p.namespaces = namespaces
}

// relabel edits the sets that gain or lose a namespace, or once it is over the editLimit, forgets them.
func (p *podSets) relabel(name string, before, now *cluster.Namespace, used usage) usage {
	differs := func(t *term) bool { return t.looksIn(name, before) != t.looksIn(name, now) }
	affected := maps.Clone(p.byID)
	maps.DeleteFunc(affected, func(_ string, s *podSet) bool { return !slices.ContainsFunc(s.terms, differs) })
	if len(affected) == 0 {
		return used
	}
	for _, s := range affected {
		for _, t := range s.terms {
			used[selectors] += t.size() // a filling indexes them, even if they select nothing
		}
	}
	var shares [2]*filling // the namespace's part of each set, before and now
	for i, known := range [...]*cluster.Namespace{before, now} {
		shares[i] = newFilling(affected, used, p.editLimit)
		shares[i].addNamespace(p.pods, name, known)
		if used = shares[i].used; shares[i].isOver() {
			p.forget(func(s *podSet) bool { return affected[s.id] != nil })
			return used
		}
	}
	for _, s := range affected {
		for family := range s.keys {
			s.keys[family] = s.keys[family].Replace(shares[0].keys[s][family], shares[1].keys[s][family])
		}
	}
	return used
}

func (p *podSets) forget(isUnwanted func(*podSet) bool) {
	before := len(p.byID)
	if maps.DeleteFunc(p.byID, func(_ string, s *podSet) bool { return isUnwanted(s) }); len(p.byID) < before {
		p.matcher = nil
	}
}

// ensure fills those of the sets that are new, and adds all to what is used. It gives up as soon as that is over the limit.
func (p *podSets) ensure(sets map[string]*podSet, used, limit usage) usage {
	added := map[string]*podSet{}
	for id, s := range sets {
		if known := p.byID[id]; known != nil {
			used[elements] += known.size()
		} else {
			added[id] = &podSet{id: id, terms: s.terms}
		}
	}
	if len(added) == 0 {
		return used
	}
	f := newFilling(added, used, limit)
	if f.addAll(p.pods, p.namespaces); f.isOver() {
		return f.used
	}
	for s, keys := range f.keys {
		s.keys, p.byID[s.id] = [...]nft.Keys{nft.KeysOf(keys[0]), nft.KeysOf(keys[1])}, s
	}
	p.matcher = nil
	return f.used
}
