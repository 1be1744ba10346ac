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
				for _, e := range appendElements(nil, p.matcher.find(pod.Namespace, p.namespaces[pod.Namespace], pod.Labels), pod, h.addr) {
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

// setNamespaces forgets the sets that gain or lose a namespace with pods in it, so that they are filled again.
func (p *podSets) setNamespaces(namespaces map[string]*cluster.Namespace) {
	for name := range p.pods.byNamespace {
		if before, now := p.namespaces[name], namespaces[name]; before != now {
			differs := func(t *term) bool { return t.looksIn(name, before) != t.looksIn(name, now) }
			p.forget(func(s *podSet) bool { return slices.ContainsFunc(s.terms, differs) })
		}
	}
	p.namespaces = namespaces
}

func (p *podSets) forget(isUnwanted func(*podSet) bool) {
	before := len(p.byID)
	if maps.DeleteFunc(p.byID, func(_ string, s *podSet) bool { return isUnwanted(s) }); len(p.byID) < before {
		p.matcher = nil
	}
}

// ensure fills those of the sets that are new, and returns the size of all. It gives up as soon as that is over the limit.
func (p *podSets) ensure(sets map[string]*podSet, limit int) (size int) {
	fresh := map[string]*podSet{}
	for id, s := range sets {
		if known := p.byID[id]; known != nil {
			size += known.size()
		} else {
			fresh[id] = &podSet{id: id, terms: s.terms}
		}
	}
	if len(fresh) == 0 || size > limit {
		return size
	}
	if size += p.fill(fresh, limit-size); size <= limit {
		maps.Copy(p.byID, fresh)
		p.matcher = nil
	}
	return size
}

// fill goes through the pods once for all the sets, and matches each set of labels once.
func (p *podSets) fill(sets map[string]*podSet, limit int) (size int) {
	m, keys := newMatcher(sets), make(map[*podSet]*[2][]string, len(sets))
	for _, s := range sets {
		keys[s] = new([2][]string)
	}
	var addrs []netip.Addr
	var elements []element
	for namespace, pods := range p.pods.byNamespace {
		known := p.namespaces[namespace]
		if !anyLooksIn(sets, namespace, known) {
			continue
		}
		matches := map[cluster.Labels][]match{}
		for _, pod := range pods {
			found, isKnown := matches[pod.Labels]
			if !isKnown {
				found = m.find(namespace, known, pod.Labels)
				matches[pod.Labels] = found
			}
			if len(found) == 0 {
				continue
			}
			addrs, elements = p.pods.heldBy(addrs[:0], pod), elements[:0]
			for _, addr := range addrs {
				elements = appendElements(elements, found, pod, addr)
			}
			for _, e := range elements {
				if of := &keys[e.set][e.family]; !slices.Contains((*of)[max(0, len(*of)-len(elements)):], e.key) {
					*of, size = append(*of, e.key), size+1
				}
			}
			if size > limit {
				return size
			}
		}
	}
	for s, of := range keys {
		s.keys = [...]nft.Keys{nft.KeysOf(of[0]), nft.KeysOf(of[1])}
	}
	return size
}

func anyLooksIn(sets map[string]*podSet, namespace string, known *cluster.Namespace) bool {
	for _, s := range sets {
		if slices.ContainsFunc(s.terms, func(t *term) bool { return t.looksIn(namespace, known) }) {
			return true
		}
	}
	return false
}
