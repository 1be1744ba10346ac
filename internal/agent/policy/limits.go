package policy

import (
	"fmt"

	"weave-cni/internal/agent/cluster"
)

// A resource is something of which the policies of one namespace may ask only so much of a node.
type resource int

const (
	selectors resource = iota // as [term.size] counts them, and the policies themselves
	lookups                   // sets and rules
	elements                  // of sets: pods' addresses, ranges of addresses, and ports
	matching                  // the work of filling the new sets of pods: a term's size for each set of labels that it is tried on

	withinLimits
)

var resourceNames = [...]string{"selector terms", "sets and rules", "addresses and ports", "comparisons of labels"}

// usage has an amount of each resource.
type usage [withinLimits]int

// limits keep the time that one namespace can take from the others to about a second.
var limits = usage{selectors: 50_000, lookups: 10_000, elements: 500_000, matching: 50_000_000}

// editLimit bounds the edits that namespaces' new labels make to the sets. Beyond it those are filled again, under their tenants' limits.
var editLimit = usage{selectors: 100_000, elements: 50_000, matching: 5_000_000}

func (u usage) plus(more usage) usage {
	for r := range u {
		u[r] += more[r]
	}
	return u
}

// over returns the first resource whose limit is passed, or withinLimits.
func (u usage) over(limit usage) resource {
	for r := range withinLimits {
		if u[r] > limit[r] {
			return r
		}
	}
	return withinLimits
}

// A Refusal is a policy that is over a limit on this node. It isolates its pods, and allows nothing.
type Refusal struct {
	Policy *cluster.Policy
	Limit  string
}

// Reason is for the policy's author.
func (r Refusal) Reason() string {
	return fmt.Sprintf("with this policy, those of its namespace need over %s on a node, so it isolates its pods there "+
		"and allows nothing; use fewer or narrower peers and ports", r.Limit)
}
