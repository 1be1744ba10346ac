package blocks

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
)

const (
	// unvouchedTimeout is how long a vanished block stands with nothing to speak for it, which gives its node time to speak.
	unvouchedTimeout = time.Minute
	// otherRangeTimeout is how long one of another range does, so that a node with the wrong range does not become the first to claim.
	otherRangeTimeout = 15 * time.Second
	// unlistedTimeout is how long it may take for the blocks to be listed again, after the Nodes.
	unlistedTimeout = 10 * time.Second
)

// Evidence is what a [Ledger] goes by.
type Evidence struct {
	Now             time.Time
	Current         bool // the cache follows the API; no timeout runs while it does not
	Nodes, Unlisted map[string]*cluster.Node
	Objects         []*cluster.Block
	// InUse reports whether the block's node is seen to use it. It is called only for vanished blocks.
	InUse func(*cluster.Block) bool
}

// A Ledger remembers Nodes and blocks until there is evidence that they are gone: a missing object is none.
// It is not safe for concurrent use.
type Ledger struct {
	node   string
	ranges []netip.Prefix
	grace  time.Duration

	members map[string]*member
	entries map[netip.Prefix]*entry
	holding cluster.Holding
}

type member struct {
	node         *cluster.Node
	holding      cluster.Holding // the newest that it has published
	disproved    []netip.Prefix  // in that holding, but seen to be another's since, as when its agent has been rolled back
	unlistedFrom time.Time
}

type entry struct {
	block         *cluster.Block
	wasHeld       bool // its node has listed it in a holding, so leaving it out means that it was given back
	unvouchedFrom time.Time
}

// NewLedger returns the ledger of the named node. grace is how long a Node stands that has vanished along with all its blocks.
func NewLedger(node string, ranges []netip.Prefix, grace time.Duration) *Ledger {
	return &Ledger{node: node, ranges: ranges, grace: grace, members: map[string]*member{}, entries: map[netip.Prefix]*entry{}}
}

// Recall enters a block that is known only by what an earlier agent left on the node, or by a holding.
func (l *Ledger) Recall(block netip.Prefix, node string, now time.Time) {
	i := slices.IndexFunc(l.ranges, func(whole netip.Prefix) bool {
		return whole.Overlaps(block) && cluster.LayoutOf(whole).BlockOf(block.Addr()) == block
	})
	if l.entries[block] != nil || i < 0 {
		return
	}
	name := cluster.BlockName(block)
	b := &cluster.Block{Name: name, UID: node + "/" + name, CIDR: block, Range: l.ranges[i], Node: node, Created: now, Vanished: true}
	l.entries[block] = &entry{block: b}
}

// Update returns the Nodes and the blocks that stand, by name, and this node's holding.
func (l *Ledger) Update(e Evidence) (map[string]*cluster.Node, map[string]*cluster.Block, cluster.Holding) {
	l.updateMembers(e)
	objects := make(map[netip.Prefix]*cluster.Block, len(e.Objects))
	for _, b := range e.Objects {
		objects[b.CIDR] = b
	}
	maps.DeleteFunc(l.entries, func(block netip.Prefix, known *entry) bool {
		object := objects[block]
		switch {
		case object != nil && object.UID == known.block.UID:
			known.block, known.unvouchedFrom = object, time.Time{}
			return false
		case object != nil && !predates(object, known.block):
			return true
		}
		known.markVanished(object)
		return !l.stands(known, e)
	})
	for block, object := range objects {
		if l.entries[block] == nil {
			l.entries[block] = &entry{block: object}
		}
	}
	nodes, standing := make(map[string]*cluster.Node, len(l.members)), make(map[string]*cluster.Block, len(l.entries))
	for name, m := range l.members {
		nodes[name] = m.node
		l.enterHolding(m, e)
	}
	for _, known := range l.entries {
		standing[known.block.Name] = known.block
	}
	l.updateHolding(e.Now)
	return nodes, standing, l.holding
}

// predates reports whether an object is an earlier claim of another node's, which only a restore of etcd brings back.
func predates(object, known *cluster.Block) bool {
	return object.Node != known.Node && object.Created.Before(known.Created) && object.Revision < known.Revision
}

func (known *entry) markVanished(obsolete *cluster.Block) {
	if !known.block.Vanished || known.block.Obsolete != obsolete {
		known.block = new(*known.block)
		known.block.Vanished, known.block.Terminating, known.block.Obsolete = true, false, obsolete
	}
}

// stands decides on a block that has no object.
func (l *Ledger) stands(known *entry, e Evidence) bool {
	b, owner := known.block, l.members[known.block.Node]
	if owner == nil {
		return false
	}
	held, timeout := slices.Contains(owner.holding.Blocks[b.Range], b.CIDR), unvouchedTimeout
	switch inRange := slices.Contains(l.ranges, b.Range); {
	case b.Node == l.node:
		return inRange && e.InUse(b)
	case known.wasHeld && !held:
		return false
	case !inRange:
		timeout = otherRangeTimeout
	case held || e.InUse(b):
		known.unvouchedFrom = time.Time{}
		return true
	}
	return !hasPassed(&known.unvouchedFrom, timeout, e)
}

// hasPassed starts a timeout if need be, and starts it again for as long as the cache is behind.
func hasPassed(from *time.Time, timeout time.Duration, e Evidence) bool {
	if from.IsZero() || !e.Current {
		*from = e.Now
	}
	return e.Now.Sub(*from) > timeout
}

// enterHolding adds the blocks that a node says it has, unless they are known to be another's.
func (l *Ledger) enterHolding(m *member, e Evidence) {
	for whole, held := range m.holding.Blocks {
		for _, block := range held[:min(len(held), 2*maxBlocks)] {
			unknown := l.entries[block] == nil
			if unknown && slices.Contains(l.ranges, whole) && !slices.Contains(m.disproved, block) {
				l.Recall(block, m.node.Name, e.Now)
			}
			known := l.entries[block]
			switch {
			case known == nil:
			case known.block.Node != m.node.Name:
				if !known.block.Vanished && !slices.Contains(m.disproved, block) {
					m.disproved = append(m.disproved, block)
				}
			case unknown && !l.stands(known, e):
				delete(l.entries, block)
			default:
				known.wasHeld = true
			}
		}
	}
}

func (l *Ledger) updateMembers(e Evidence) {
	for name, n := range e.Nodes {
		m := l.members[name]
		if m == nil {
			m = &member{node: n}
			l.members[name] = m
		}
		if len(n.Addrs) == 0 && len(m.node.Addrs) > 0 { // its status has been replaced, and the kubelet has yet to fill it in
			n = new(*n)
			n.Addrs = m.node.Addrs
		}
		if last := m.node.Published; n.Published.MTU == 0 && n.Published.Move.State == "" &&
			(last.Encryption != nil || len(last.Addresses())+len(last.StrayAddrs())+len(last.RangeChanges) > 0) {
			// The Node has been created again. Only its agent can withdraw its key or its addresses, and has yet to write to it.
			n, last.Condition = new(*n), n.Published.Condition
			n.Published = last
		}
		if m.node.Published.IsFirstRelease() && !n.Published.IsFirstRelease() && n.Published.Condition.Message != cluster.UpMessage {
			// It has a fault, whose message does not tell the release. What a later one has left there must not count again.
			n = new(*n)
			n.Published.Condition.Message, n.Published.Pods = m.node.Published.Condition.Message, nil
		}
		m.node, m.unlistedFrom = n, time.Time{}
		if n.Published.Holding.Serial > m.holding.Serial {
			m.holding, m.disproved = n.Published.Holding, nil
		}
	}
	maps.DeleteFunc(l.members, func(name string, m *member) bool { return e.Nodes[name] == nil && !l.standsWithoutObject(m, e) })
}

// standsWithoutObject decides on a Node that has no object. If one of its blocks has, it was deleted while we were not watching:
// a restore of etcd that lacks a Node lacks its blocks too, since they are younger.
func (l *Ledger) standsWithoutObject(m *member, e Evidence) bool {
	if !m.node.Unlisted {
		if e.Unlisted[m.node.Name] == nil {
			return false
		}
		m.node = new(*m.node)
		m.node.Unlisted = true
	}
	timeout := l.grace
	if slices.ContainsFunc(e.Objects, func(b *cluster.Block) bool { return b.Node == m.node.Name }) {
		timeout = unlistedTimeout
	}
	return !hasPassed(&m.unlistedFrom, timeout, e)
}

// updateHolding keeps the published holding if that is right, so that a restart writes nothing.
func (l *Ledger) updateHolding(now time.Time) {
	own := map[netip.Prefix][]netip.Prefix{}
	for block, known := range l.entries {
		if known.block.Node == l.node {
			own[known.block.Range] = append(own[known.block.Range], block)
		}
	}
	for _, held := range own {
		slices.SortFunc(held, netip.Prefix.Compare)
	}
	if self := l.members[l.node]; self != nil && self.holding.Serial > l.holding.Serial {
		l.holding = self.holding
	}
	if !reflect.DeepEqual(own, l.holding.Blocks) && len(own)+len(l.holding.Blocks) > 0 {
		l.holding = cluster.Holding{Serial: max(now.UnixMilli(), l.holding.Serial+1), Blocks: own}
	}
}
