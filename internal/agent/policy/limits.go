package policy

import (
	"fmt"

	"weave-cni/internal/agent/cluster"
)

// usage is what the policies of one namespace ask of a node.
type usage struct {
	elements  int // of sets: pods' addresses, ranges of addresses, and ports
	selectors int
	sets      int
}

// limits keep the time that one namespace can take from the others to about a second.
var limits = usage{elements: 500_000, selectors: 20_000, sets: 5_000}

func (u usage) plus(more usage) usage {
	return usage{u.elements + more.elements, u.selectors + more.selectors, u.sets + more.sets}
}

// over names the limit that is passed, or returns "".
func (u usage) over(limit usage) string {
	switch {
	case u.selectors > limit.selectors:
		return fmt.Sprint(limit.selectors, " selectors")
	case u.sets > limit.sets:
		return fmt.Sprint(limit.sets, " sets")
	case u.elements > limit.elements:
		return fmt.Sprint(limit.elements, " addresses and ports")
	}
	return ""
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
