package blocks

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
)

// A Sweeper finds the blocks that no [Planner] looks after, whatever their range. If they
// stayed, one would in time be the oldest, and so decide the cluster's range. It is not safe for concurrent use.
type Sweeper struct {
	Node   string
	Ranges []netip.Prefix
	Grace  time.Duration // how long a deleted Node keeps its blocks

	orphaned map[string]time.Time // since when, by UID
}

// Sweep returns the blocks to delete.
func (s *Sweeper) Sweep(f Facts) []*cluster.Block {
	return append(s.orphans(f), s.leftovers(f)...)
}

// orphans has nodes act in the order of their names, so that in most cases only the first does.
func (s *Sweeper) orphans(f Facts) (due []*cluster.Block) {
	const turns = 100
	rank := 0
	for name := range f.Nodes {
		if name < s.Node {
			rank++
		}
	}
	patience, orphaned := s.Grace+s.Grace*time.Duration(min(rank, turns))/turns, map[string]time.Time{}
	for _, b := range f.Blocks {
		if f.Nodes[b.Node] != nil || f.Nodes[s.Node] == nil {
			continue
		}
		orphaned[b.UID] = cmp.Or(s.orphaned[b.UID], f.Now)
		if f.Now.Sub(orphaned[b.UID]) > patience {
			due = append(due, b)
		}
	}
	s.orphaned = orphaned
	return due
}

// leftovers are the node's own, from other settings. None is granted or in use.
func (s *Sweeper) leftovers(f Facts) []*cluster.Block {
	var unwanted []*cluster.Block
	if CheckRanges(s.Ranges, f.Blocks) != nil { // it is the settings that are wrong
		unwanted = misfits(s.Node, f.Blocks)
	} else {
		unwanted = slices.DeleteFunc(slices.Clone(f.Blocks), func(b *cluster.Block) bool { return b.Node != s.Node || slices.Contains(s.Ranges, b.Range) })
	}
	return slices.DeleteFunc(unwanted, func(b *cluster.Block) bool { return f.Granted.Block(b.CIDR.Addr()).IsValid() || f.LeasedIn(b.CIDR) })
}
