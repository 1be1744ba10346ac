package blocks

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
)

const (
	// maxBlocks is far more than a bridge's ports need, and lets both families fit in one request.
	maxBlocks = ipam.MaxRanges / 2
	// idlePatience keeps a node whose pods come and go from claiming the same block over and over.
	idlePatience = 20 * time.Second
)

// A Plan is what to do about one range. It takes one step at a time, and the next plan sees its outcome.
type Plan struct {
	Range      netip.Prefix
	Share      grant.Share // without a Gateway if the node has no place for one
	Used, Free int         // addresses in the share
	Unclaimed  uint64      // blocks
	Claim      netip.Prefix
	// Spare is a block that is missing from Share. If it is still empty once that is granted, Retire it.
	Spare  *cluster.Block
	Delete []*cluster.Block // the node's retired blocks, and a deleted Node's if it needs one
	Lost   []netip.Addr     // of local pods, in other nodes' blocks
}

// A Planner plans for one node in one range. It is not safe for concurrent use.
type Planner struct {
	layout
	node    string
	gateway netip.Addr
	frugal  bool                 // it has seen the range run short
	retired map[string]bool      // by UID, like the next
	idle    map[string]time.Time // since when
}

// NewPlanner returns a planner with no history.
func NewPlanner(node string, whole netip.Prefix) *Planner {
	return &Planner{layout: layoutOf(whole), node: node, retired: map[string]bool{}}
}

// Retire gives a block up for good: its deletion may succeed even when the request seems to fail.
func (p *Planner) Retire(b *cluster.Block) { p.retired[b.UID] = true }

// A round is one making of a plan.
type round struct {
	*Planner
	Facts
	Plan
	owners       map[netip.Prefix]*cluster.Block
	own, orphans []*cluster.Block      // oldest first
	crowded      map[netip.Prefix]bool // a Pod on another node has an address there, or a block of another range has its name
	inhabited    map[netip.Prefix]bool // a pod on this node has an address there
}

// Plan decides what the node holds, and what it does next.
func (p *Planner) Plan(f Facts) Plan {
	r := &round{Planner: p, Facts: f, Plan: Plan{Range: p.whole}, crowded: map[netip.Prefix]bool{}, inhabited: map[netip.Prefix]bool{}}
	r.sortBlocks()
	r.locatePods()
	r.chooseGateway()
	r.tally()
	if f.Nodes[p.node] != nil { // others would take the blocks of a deleted Node straight back
		r.chooseClaim()
	}
	r.chooseSpare()
	for _, b := range r.own {
		if b != r.Spare && r.gateway.IsValid() {
			r.Share.Blocks = append(r.Share.Blocks, b.CIDR)
		}
	}
	return r.Plan
}

func (r *round) sortBlocks() {
	r.owners = make(map[netip.Prefix]*cluster.Block, len(r.Blocks))
	for _, b := range r.Blocks {
		if b.Range != r.whole {
			if r.whole.Contains(b.CIDR.Addr()) && b.CIDR == r.blockOf(b.CIDR.Addr()) {
				r.crowded[b.CIDR] = true
			}
			continue
		}
		r.owners[b.CIDR] = b
		switch {
		case r.retired[b.UID]:
			r.Delete = append(r.Delete, b)
		case b.Node == r.node:
			r.own = append(r.own, b)
		case r.Nodes[b.Node] == nil:
			r.orphans = append(r.orphans, b)
		}
	}
	slices.SortFunc(r.own, byAge)
	slices.SortFunc(r.orphans, byAge)
	maps.DeleteFunc(r.retired, func(uid string, _ bool) bool {
		return !slices.ContainsFunc(r.Delete, func(b *cluster.Block) bool { return b.UID == uid })
	})
}

func (r *round) owns(block netip.Prefix) bool { return slices.Contains(r.own, r.owners[block]) }

func (r *round) claimable(block netip.Prefix) bool {
	return r.owners[block] == nil && !r.crowded[block]
}

func (r *round) locatePods() {
	for _, addr := range r.Elsewhere {
		if block := r.blockOf(addr); r.whole.Contains(addr) {
			r.crowded[block] = true
			if r.owns(block) {
				r.Share.Avoid = append(r.Share.Avoid, addr)
			}
		}
	}
	for _, held := range []map[netip.Addr]bool{r.Leased, r.Strangers} {
		for addr := range held {
			if !r.whole.Contains(addr) {
				continue
			}
			block := r.blockOf(addr)
			r.inhabited[block] = true
			if owner := r.owners[block]; owner != nil && owner.Node != r.node && r.Leased[addr] {
				r.Lost = append(r.Lost, addr)
			} else if r.owns(block) && !r.Leased[addr] {
				r.Share.Avoid = append(r.Share.Avoid, addr)
			}
		}
	}
	slices.SortFunc(r.Share.Avoid, netip.Addr.Compare)
	slices.SortFunc(r.Lost, netip.Addr.Compare)
	r.Share.Avoid = slices.Compact(r.Share.Avoid)
}

func (r *round) vacant(addr netip.Addr) bool {
	return !r.heldHere(addr) && !slices.Contains(r.Share.Avoid, addr)
}

// chooseGateway keeps the one that running pods use, for as long as its block is ours or can be.
// It does so even if a Pod elsewhere lists the address: only a node that we do not reach would give it out.
func (r *round) chooseGateway() {
	candidates := slices.DeleteFunc(append([]netip.Addr{r.gateway}, r.Gateways...), func(addr netip.Addr) bool {
		if !r.whole.Contains(addr) || r.heldHere(addr) || !slices.Contains(slices.Collect(r.usable(r.blockOf(addr))), addr) {
			return true
		}
		return !r.owns(r.blockOf(addr)) && (len(r.inhabited) == 0 || !r.claimable(r.blockOf(addr)))
	})
	for _, b := range r.own {
		// From the second address, since a gateway that ends in 0 looks like a mistake.
		fresh := slices.AppendSeq([]netip.Addr{b.CIDR.Addr().Next()}, r.usable(b.CIDR))
		if i := slices.IndexFunc(fresh, r.vacant); i >= 0 {
			candidates = append(candidates, fresh[i])
		}
	}
	r.gateway = netip.Addr{}
	if len(candidates) > 0 {
		r.gateway = candidates[0]
		r.Share.Gateway = netip.PrefixFrom(r.gateway, r.whole.Bits())
	}
}

func (r *round) freeIn(block netip.Prefix) (free int) {
	for addr := range r.usable(block) {
		if r.vacant(addr) && addr != r.gateway {
			free++
		}
	}
	return free
}

func (r *round) tally() {
	for _, b := range r.own {
		r.Free += r.freeIn(b.CIDR)
	}
	for addr := range r.Leased {
		if r.whole.Contains(addr) {
			r.Used++
		}
	}
	unavailable := len(r.owners)
	for block := range r.crowded {
		if r.owners[block] == nil {
			unavailable++
		}
	}
	r.Unclaimed = r.count() - min(uint64(unavailable), r.count())
	// Nodes give back and claim all at once, so they would swing between the two unless there is room for each to take one.
	r.frugal = r.scarce() || (r.frugal && r.Unclaimed <= r.count()/4+uint64(len(r.Nodes)))
}

func (r *round) scarce() bool { return r.Unclaimed <= r.count()/8 }

// margin is how many free addresses a node keeps when the range is running out.
func (r *round) margin() int { return max(1, r.size()/8) }

// chooseClaim takes the blocks that local pods use, and then keeps a block's worth of addresses
// ahead of need while a quarter of the range is unclaimed. So a fresh node has room for a burst.
func (r *round) chooseClaim() {
	if len(r.own) >= maxBlocks {
		return
	}
	wanted := slices.SortedFunc(maps.Keys(r.inhabited), netip.Prefix.Compare)
	if r.gateway.IsValid() {
		wanted = slices.Insert(wanted, 0, r.blockOf(r.gateway))
	}
	if i := slices.IndexFunc(wanted, r.claimable); i >= 0 {
		r.Claim = wanted[i]
		return
	}
	ahead := r.margin()
	if r.Unclaimed > r.count()/4 && !r.frugal {
		ahead = r.size()
	}
	switch {
	case r.Free >= ahead:
	case r.Unclaimed > 0:
		for r.Claim = range r.from(r.node) {
			if r.claimable(r.Claim) {
				return
			}
		}
		r.Claim = netip.Prefix{}
	case len(r.Delete) > 0: // one of our own is about to be free
	default:
		i := slices.IndexFunc(r.orphans, func(b *cluster.Block) bool { return !r.crowded[b.CIDR] })
		r.Share.Exhausted = i < 0
		if i >= 0 && r.Free == 0 {
			r.Delete = append(r.Delete, r.orphans[i])
		}
	}
}

// chooseSpare keeps more than chooseClaim asks for, or the two would take turns.
// With an eighth of the range or less unclaimed, others need the block more.
func (r *round) chooseSpare() {
	keep, patience := r.size()*3/2, idlePatience
	if r.scarce() {
		keep, patience = r.margin(), 0
	}
	idle := map[string]time.Time{}
	for _, b := range slices.Backward(r.own) {
		if r.inhabited[b.CIDR] || b.CIDR.Contains(r.gateway) || r.Free-r.freeIn(b.CIDR) < keep {
			continue
		}
		idle[b.UID] = cmp.Or(r.idle[b.UID], r.Now)
		if r.Now.Sub(idle[b.UID]) >= patience && r.Spare == nil {
			r.Spare = b
		}
	}
	r.idle = idle
}
