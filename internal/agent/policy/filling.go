package policy

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// A filling goes through the pods once for several sets, and matches each set of labels once.
type filling struct {
	keys        map[*podSet]*[2][]string
	matcher     matcher
	used, limit usage
}

func newFilling(sets map[string]*podSet, used, limit usage) *filling {
	f := &filling{keys: make(map[*podSet]*[2][]string, len(sets)), matcher: newMatcher(sets), used: used, limit: limit}
	for _, s := range sets {
		f.keys[s] = new([2][]string)
	}
	return f
}

func (f *filling) isOver() bool { return f.used.over(f.limit) != withinLimits }

// addAll is for the sets of one tenant. It stops once it is over the limit.
func (f *filling) addAll(d *directory, namespaces map[string]*cluster.Namespace) {
	const manyTerms = 32 // with more, the matcher is quicker to tell that a namespace adds nothing
	var own string       // the tenant's namespace, if any term is for that alone
	var roaming []*term  // the other terms
	for s := range f.keys {
		for _, t := range s.terms {
			if t.anyPod || t.peer.OtherNamespaces {
				roaming = append(roaming, t)
			} else {
				own = t.namespace
			}
		}
	}
	for name := range d.byNamespace {
		looksIn := func(t *term) bool {
			f.used[matching] += t.size()
			return t.looksIn(name, namespaces[name])
		}
		if name == own || len(roaming) > manyTerms || slices.ContainsFunc(roaming, looksIn) {
			f.addNamespace(d, name, namespaces[name])
		}
		if f.isOver() {
			return
		}
	}
}

func (f *filling) addNamespace(d *directory, namespace string, known *cluster.Namespace) {
	var addrs []netip.Addr
	var added []element
	matches, seen := map[cluster.Labels][]match{}, map[element]bool{}
	for _, pod := range d.byNamespace[namespace] {
		found, isKnown := matches[pod.Labels]
		if !isKnown {
			var work int
			found, work = f.matcher.find(namespace, known, pod.Labels)
			matches[pod.Labels], f.used[matching] = found, f.used[matching]+work
		}
		if f.isOver() {
			return
		} else if len(found) == 0 {
			continue
		}
		addrs, added = d.heldBy(addrs[:0], pod), added[:0]
		for _, addr := range addrs {
			added = appendElements(added, found, pod, addr)
		}
		f.used[matching] += len(found) * len(addrs)
		f.add(added, seen)
	}
}

// add takes the elements of one pod, and a map to find repeats with.
func (f *filling) add(added []element, seen map[element]bool) {
	clear(seen)
	for _, e := range added {
		if !seen[e] {
			keys := &f.keys[e.set][e.family]
			seen[e], *keys = true, append(*keys, e.key)
			f.used[elements]++
		}
	}
}
