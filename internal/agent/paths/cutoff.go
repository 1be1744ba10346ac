package paths

import (
	"time"

	"weave-cni/internal/agent/cluster"
)

const (
	// minWitnesses keeps one blocked pair from counting. maxWitnesses keeps a dead node from making every other write to the API.
	minWitnesses, maxWitnesses = 2, 3
	maxTestimony               = 16

	// A node is slower to come back than to be cut off, so that a path which comes and goes does not make the verdict flap.
	cutOffAfter, backAfter = 2 * time.Second, 20 * time.Second
	// unprovenAfter lets witnesses restart. Once it has passed, the fault may well be the whole cluster's.
	unprovenAfter = 45 * time.Second
)

// Testify returns what a node should publish about the peers that do not answer it. published is what it has published.
func Testify(all []Path, published cluster.Testimony) (testimony cluster.Testimony) {
	var witnesses map[string]int
	for _, path := range all {
		if !path.Lasting || (!path.Heard && !path.OthersAnswer) || path.Silent || len(testimony) == maxTestimony {
			continue
		}
		if witnesses == nil {
			witnesses = countWitnesses(all)
		}
		if witnesses[path.Name] < maxWitnesses || published.About(path.Name).Node != "" {
			testimony = append(testimony, cluster.Unanswered{Node: path.Name, Heard: path.Heard, OthersAnswer: path.OthersAnswer})
		}
	}
	return testimony
}

func countWitnesses(all []Path) map[string]int {
	witnesses := map[string]int{}
	for _, path := range all {
		for _, about := range path.Published.Testimony {
			if !path.Silent && about.OthersAnswer {
				witnesses[about.Node]++
			}
		}
	}
	return witnesses
}

// CutOff is the verdict on whether a node alone is unreachable. It cannot tell that from its own probes,
// which fail just the same when the whole cluster's tunnels do, so it takes the word of its peers.
type CutOff struct {
	Is        bool
	Witnesses []string // the first that showed it

	doubt doubt // what has spoken against the verdict, and since when
	since time.Time
}

type doubt int

const (
	none doubt = iota
	proven
	unproven
	reached
)

// Update takes the paths, and whether any peer has answered lately.
func (c *CutOff) Update(now time.Time, all []Path, reachesAny bool) {
	var witnesses []string
	failing := false
	for _, path := range all {
		if path.SaysOfUs.OthersAnswer && !path.Silent && len(witnesses) < minWitnesses {
			witnesses = append(witnesses, path.Name)
		}
		failing = failing || (path.Unanswered && path.Lasting)
	}
	found, wait := none, time.Duration(0)
	switch isProven := !reachesAny && failing && len(witnesses) == minWitnesses; {
	case isProven && !c.Is:
		found, wait = proven, cutOffAfter
	case reachesAny && c.Is:
		found, wait = reached, backAfter
	case !isProven && c.Is:
		found, wait = unproven, unprovenAfter
	}
	if found != c.doubt {
		c.doubt, c.since = found, now
	}
	if found != none && now.Sub(c.since) >= wait {
		*c = CutOff{Is: !c.Is, Witnesses: witnesses}
	}
}
