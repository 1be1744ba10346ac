package cluster

import (
	"testing"
	"time"
)

func TestPodsAreReadForANodeThatDoesNotTellUnlessItIsJoining(t *testing.T) {
	now := time.Now()
	ours := []*Block{{Created: now.Add(-time.Second)}, {Created: now.Add(-time.Hour)}}
	for name, c := range map[string]struct {
		node   Node
		blocks []*Block
		want   bool
	}{
		"it tells":                 {Node{Published: Published{Pods: &PodSummary{}}}, nil, true},
		"it is joining":            {Node{Created: now.Add(-time.Minute)}, ours, true},
		"it has no agent for long": {Node{Created: now.Add(-joinGrace)}, ours, false},
		"it was there before us":   {Node{Created: now.Add(-time.Minute)}, ours[:1], false},
		"a fresh install":          {Node{Created: now.Add(time.Second)}, nil, false},
		"a new one of the first release": {
			Node{Created: now, Published: Published{Condition: Condition{Message: firstReleaseUpMessage}}}, ours, false,
		},
	} {
		if got := AllPublish("self", map[string]*Node{"self": {}, "other": &c.node}, c.blocks, now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
