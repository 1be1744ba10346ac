package policy

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// A filling goes through the pods once for several new sets, and matches each set of labels once.
type filling struct {
	sets        map[string]*podSet
	keys        map[*podSet]*[2][]string
	matcher     matcher
	used, limit usage

	own     string  // the policies' namespace, if any term is for that alone
	roaming []*term // the other terms
}

// start comes once the sets are known.
func (f *filling) start() {
	f.matcher = newMatcher(f.sets)
	for _, s := range f.sets {
		for _, t := range s.terms {
			if t.anyPod || t.peer.OtherNamespaces {
				f.roaming = append(f.roaming, t)
			} else {
				f.own = t.namespace
			}
		}
	}
}

func (f *filling) isOver() bool { return f.used.over(f.limit) != withinLimits }

// mayLookIn is true for every namespace if there are many terms: the matcher then finds out more quickly.
func (f *filling) mayLookIn(namespace string, known *cluster.Namespace) bool {
	const manyTerms = 32
	return namespace == f.own || len(f.roaming) > manyTerms || slices.ContainsFunc(f.roaming, func(t *term) bool {
		f.used[matching] += t.size()
		return t.looksIn(namespace, known)
	})
}

func (f *filling) addNamespace(d *directory, namespace string, known *cluster.Namespace) {
	if !f.mayLookIn(namespace, known) {
		return
	}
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
