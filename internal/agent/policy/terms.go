package policy

import (
	"fmt"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// A term selects pods. It is a peer with selectors, or for a named port, any peer.
type term struct {
	id        string
	peer      cluster.Peer
	namespace string // the policy's
	anyPod    bool   // in place of the selectors
	within    spans  // if there are any, only these of a pod's addresses count
	// If port has a name, only the pods with such a port count, each with its number.
	port cluster.NamedPort
}

func selectorTerm(peer cluster.Peer, namespace string) *term {
	if peer.OtherNamespaces {
		return &term{id: digest(selectorText(peer.Pods), "", selectorText(peer.Namespaces)), peer: peer}
	}
	return &term{id: digest(selectorText(peer.Pods), namespace), peer: peer, namespace: namespace}
}

func (t term) withPort(port cluster.Port) *term {
	t.id, t.port = digest(t.id, port.Name, fmt.Sprint(port.Protocol)), cluster.NamedPort{Name: port.Name, Protocol: port.Protocol}
	return &t
}

// size is what it takes to match the term: one, and one for each value that it names, or each key that has none.
func (t *term) size() (size int) {
	for _, s := range [...]cluster.Selector{t.peer.Pods, t.peer.Namespaces} {
		for _, r := range s {
			size += max(1, len(r.Values))
		}
	}
	return 1 + size
}

func (t *term) looksIn(namespace string, known *cluster.Namespace) bool {
	return t.anyPod || selectsNamespace(t.peer, t.namespace, namespace, known)
}

// selectsNamespace reports whether a policy's peer looks for pods in a namespace. A namespace that is not in the cache
// yet is never selected: treating it as having no labels would match every NotIn.
func selectsNamespace(peer cluster.Peer, policyNamespace, namespace string, known *cluster.Namespace) bool {
	if !peer.OtherNamespaces {
		return namespace == policyNamespace
	}
	return known != nil && peer.Namespaces.Matches(known.Labels)
}

// An anchor is something that a pod has: its namespace, or one of its own or its namespace's labels, with any value or a given one.
// The zero anchor is every pod's.
type anchor struct {
	kind       anchorKind
	key, value string
}

type anchorKind int

const (
	inNamespace anchorKind = iota + 1
	podLabel
	namespaceLabel
	podKey
	namespaceKey
)

// anchors returns those of which every pod that the term selects has one.
func (t *term) anchors() (all []anchor) {
	isLocal := !t.anyPod && !t.peer.OtherNamespaces
	both := [...]cluster.Selector{t.peer.Pods, t.peer.Namespaces}
	for kind := podLabel; kind <= namespaceKey; kind++ {
		if isLocal && kind > podLabel {
			return []anchor{{kind: inNamespace, key: t.namespace}}
		}
		for _, r := range both[(kind-podLabel)%2] {
			switch {
			case r.Not:
			case kind >= podKey:
				return []anchor{{kind: kind, key: r.Key}}
			case len(r.Values) > 0:
				for _, value := range r.Values {
					all = append(all, anchor{kind, r.Key, value})
				}
				return all
			}
		}
	}
	return []anchor{{}}
}

// isBroad reports whether the term asks for no value of any label, and so may well select most of the cluster.
func (t *term) isBroad() bool {
	return !slices.Contains([]anchorKind{inNamespace, podLabel, namespaceLabel}, t.anchors()[0].kind)
}

// A matcher finds the terms that select a pod without trying the rest.
type matcher map[anchor][]match

// A match is a term, and the set that it fills.
type match struct {
	*term
	set *podSet
}

// covers reports whether the other would add nothing for a pod that this one selects.
func (m match) covers(other match) bool {
	return m.set == other.set && m.port == other.port && m.within == nil
}

func newMatcher(sets map[string]*podSet) matcher {
	m := matcher{}
	for _, set := range sets {
		for _, t := range set.terms {
			for _, a := range t.anchors() {
				m[a] = append(m[a], match{t, set})
			}
		}
	}
	return m
}

// find returns enough terms to tell what a pod with these labels adds to every set, and the work that it has taken.
func (m matcher) find(namespace string, known *cluster.Namespace, labels cluster.Labels) (found []match, work int) {
	try := func(a anchor) {
		for _, candidate := range m[a] {
			if last := len(found) - 1; last >= 0 && found[last].covers(candidate) {
				work++
				continue
			}
			if work += candidate.size(); candidate.looksIn(namespace, known) && candidate.peer.Pods.Matches(labels) {
				found = append(found, candidate)
			}
		}
	}
	try(anchor{})
	try(anchor{kind: inNamespace, key: namespace})
	for key, value := range labels.All() {
		try(anchor{podLabel, key, value})
		try(anchor{kind: podKey, key: key})
	}
	if known != nil {
		for key, value := range known.Labels.All() {
			try(anchor{namespaceLabel, key, value})
			try(anchor{kind: namespaceKey, key: key})
		}
	}
	return found, work
}
