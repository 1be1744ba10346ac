package cluster

import (
	"net/netip"
	"slices"
)

// A Direction is one side of a connection, seen from the pod that a policy selects.
type Direction int

// The directions.
const (
	Ingress Direction = iota
	Egress
)

func (d Direction) String() string { return [...]string{"ingress", "egress"}[d] }

// A Policy is a NetworkPolicy, with its defaults filled in.
type Policy struct {
	Namespace, Name, UID string
	Pods                 Selector
	Isolates             [2]bool // by Direction
	Rules                [2][]Rule
}

func (p *Policy) String() string { return p.Namespace + "/" + p.Name }

// A Rule allows any of its peers on any of its ports. An empty list means all.
type Rule struct {
	Peers []Peer
	Ports []Port
}

// A Peer is an ipBlock if it has a CIDR. Otherwise it selects pods.
type Peer struct {
	CIDR   netip.Prefix
	Except []netip.Prefix

	Pods Selector
	// Namespaces counts only if OtherNamespaces is set; if not, the pods are in the policy's namespace.
	Namespaces      Selector
	OtherNamespaces bool
}

// A Port is a named port if it has a Name, and otherwise First to Last.
type Port struct {
	Protocol    Protocol
	Name        string
	First, Last uint16
}

// A Selector matches labels that meet all its requirements.
type Selector []Requirement

// A Requirement is the operator In, or Exists if it has no Values. Not turns those into NotIn and DoesNotExist.
type Requirement struct {
	Key    string
	Values []string
	Not    bool
}

// Nothing is a selector that no labels meet, since no label has an empty key.
var Nothing = Selector{{}}

// Matches reports whether the labels meet the selector.
func (s Selector) Matches(labels Labels) bool {
	for _, r := range s {
		value, has := labels.Get(r.Key)
		if r.Not == (has && (len(r.Values) == 0 || slices.Contains(r.Values, value))) {
			return false
		}
	}
	return true
}

// Covers reports whether addr is in the peer's CIDR, and in none of its exceptions.
func (p Peer) Covers(addr netip.Addr) bool {
	return p.CIDR.Contains(addr) && !slices.ContainsFunc(p.Except, func(except netip.Prefix) bool { return except.Contains(addr) })
}
