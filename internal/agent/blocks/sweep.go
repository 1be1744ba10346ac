package blocks

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
)

// A Sweeper finds blocks to delete in any range: those of deleted Nodes, and this node's from an earlier range. If they
// stayed, one would become the oldest block and set the cluster's range. It is not safe for concurrent use.
type Sweeper struct {
	Node   string
	Ranges []netip.Prefix
	Grace  time.Duration // how long a deleted Node keeps its blocks

	orphanedSince map[string]time.Time // by block UID
}

// Sweep returns the blocks to delete.
func (s *Sweeper) Sweep(f Facts) []*cluster.Block {
	return slices.Concat(s.orphans(f), s.ownUnwanted(f), s.ownObsolete(f))
}

// ownObsolete returns the node's earlier claims that a restore of etcd has brought back, on blocks that are another's now.
// Under the admission policy that node cannot delete them, to claim its blocks again.
func (s *Sweeper) ownObsolete(f Facts) (obsolete []*cluster.Block) {
	for _, b := range f.Blocks {
		if b.Obsolete != nil && b.Obsolete.Node == s.Node {
			obsolete = append(obsolete, b.Obsolete)
		}
	}
	return obsolete
}

// orphans returns deleted Nodes' blocks whose grace has ended. Each node waits a little longer than the one before it
// in name order, so that usually only the first sends a DELETE.
func (s *Sweeper) orphans(f Facts) (due []*cluster.Block) {
	const maxRank = 100
	rank := 0
	for name := range f.Nodes {
		if name < s.Node {
			rank++
		}
	}
	timeout, orphanedSince := s.Grace+s.Grace*time.Duration(min(rank, maxRank))/maxRank, map[string]time.Time{}
	for _, b := range f.Blocks {
		if f.Nodes[b.Node] != nil || f.Nodes[s.Node] == nil {
			continue
		}
		orphanedSince[b.UID] = cmp.Or(s.orphanedSince[b.UID], f.Now)
		if f.Now.Sub(orphanedSince[b.UID]) > timeout {
			due = append(due, b)
		}
	}
	s.orphanedSince = orphanedSince
	return due
}

// ownUnwanted returns the node's blocks from an earlier IPALLOC_RANGE, unless they are granted or in use.
func (s *Sweeper) ownUnwanted(f Facts) []*cluster.Block {
	var unwanted []*cluster.Block
	if CheckRanges(s.Ranges, f.Blocks, f.Void) != nil { // the node's present range is the wrong one
		unwanted = wrongRangeBlocks(s.Node, withoutRanges(f.Blocks, f.Void))
	} else {
		unwanted = slices.DeleteFunc(slices.Clone(f.Blocks), func(b *cluster.Block) bool {
			return b.Node != s.Node || slices.Contains(s.Ranges, b.Range)
		})
	}
	return slices.DeleteFunc(unwanted, func(b *cluster.Block) bool {
		return f.Granted.Block(b.CIDR.Addr()).IsValid() || f.LeasedIn(b.CIDR) || slices.ContainsFunc(f.Old, b.CIDR.Contains)
	})
}
