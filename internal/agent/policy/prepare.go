package policy

import (
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A prepared policy has had all the work done that depends on nothing else, so that a large one costs only when it changes.
type prepared struct {
	*cluster.Policy
	serial     int // tells it from an earlier version
	rules      [2][]rule
	namesPorts bool  // for ingress, so that what it allows depends on the pod
	weight     usage // a guess at its own, to tell which policy has passed a limit
	broadTerms int
}

// A rule allows its peers on any of its ports. No ports means all.
type rule struct {
	peers *peerList
	ports []cluster.Port
}

// A peerList is the peers of one rule.
type peerList struct {
	id        string
	everyone  bool
	terms     []*term
	size      int // of those
	addresses *addressList
}

func prepare(p *cluster.Policy, serial int) *prepared {
	ready := &prepared{Policy: p, serial: serial}
	for d, rules := range p.Rules {
		for _, r := range rules {
			peers := newPeerList(r.Peers, p.Namespace)
			ready.rules[d] = append(ready.rules[d], rule{peers, r.Ports})
			names := len(r.Ports) - len(slices.DeleteFunc(slices.Clone(r.Ports), isNamed))
			ready.weight = ready.weight.plus(usage{
				selectors: peers.size * max(1, names), matching: peers.size, lookups: 1 + len(r.Ports), elements: len(r.Ports),
			})
			if peers.addresses != nil {
				ready.weight[elements] += len(peers.addresses.spans)
			}
			for _, t := range peers.terms {
				if t.isBroad() {
					ready.broadTerms++
				}
			}
			ready.namesPorts = ready.namesPorts || (cluster.Direction(d) == cluster.Ingress && names > 0)
		}
	}
	return ready
}

func isNamed(port cluster.Port) bool { return port.Name != "" }

func newPeerList(peers []cluster.Peer, namespace string) *peerList {
	l := &peerList{everyone: len(peers) == 0, addresses: newAddressList(spansOf(peers))}
	if l.everyone {
		return l
	}
	ids := []string{""}
	if l.addresses != nil {
		ids[0] = l.addresses.id
	}
	for _, peer := range peers {
		if !peer.CIDR.IsValid() {
			t := selectorTerm(peer, namespace)
			l.terms, l.size, ids = append(l.terms, t), l.size+t.size(), append(ids, t.id)
		}
	}
	l.id = digest(ids...)
	return l
}

// termsForPort returns the terms that select the peers' pods by a named port. No address but a pod's has one.
func (l *peerList) termsForPort(port cluster.Port) (terms []*term) {
	for _, t := range l.terms {
		terms = append(terms, t.withPort(port))
	}
	if l.everyone {
		terms = append(terms, term{anyPod: true}.withPort(port))
	} else if l.addresses != nil {
		terms = append(terms, term{id: l.addresses.id, anyPod: true, within: l.addresses.spans}.withPort(port))
	}
	return terms
}

// distinctBy sorts the items, and drops repeats.
func distinctBy[T any](items []T, id func(T) string) []T {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(id(a), id(b)) })
	return slices.CompactFunc(items, func(a, b T) bool { return id(a) == id(b) })
}
