// Package blocks decides which parts of the range a node claims, uses and gives back.
// It is pure: it takes [Facts] and returns a [Plan], and does no I/O.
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
	// maxBlocks is far more than a full bridge needs, and lets both families fit in one request.
	maxBlocks = ipam.MaxRanges / 2
	// idleTimeout keeps a node whose pods come and go from claiming the same block over and over.
	idleTimeout = 20 * time.Second
)

// A Plan is what to do about one range. It claims one block at a time; the next plan sees the outcome.
type Plan struct {
	Range            netip.Prefix
	Share            grant.Share      // what to grant; it has no Gateway if the node has no address for one
	Used, Free       int              // addresses in the share
	Total, Unclaimed uint64           // blocks
	Reclaim          []*cluster.Block // the node's vanished blocks, which stay in the share
	Claim            netip.Prefix     // the block to claim next, if valid
	// Spare is an idle block that has been left out of Share. If it still has no lease once Share is granted, Retire it.
	Spare  *cluster.Block
	Delete []*cluster.Block // the node's retired blocks, and a deleted Node's block if this node is out of addresses
	// NeedsPods means that only the Pods of deleted Nodes can tell whether the node may have one of their blocks.
	NeedsPods bool
	Lost      []netip.Addr // local pods' addresses whose block belongs to another node now
}

// A Planner plans for one node in one range. It is not safe for concurrent use.
type Planner struct {
	cluster.Layout
	node       string
	gateway    netip.Addr
	conserving bool // the range has run short, so claim no block ahead of need
	// retired and idleSince are keyed by block UID.
	retired   map[string]bool
	idleSince map[string]time.Time
}

// NewPlanner returns a planner with no history.
func NewPlanner(node string, whole netip.Prefix) *Planner {
	return &Planner{Layout: cluster.LayoutOf(whole), node: node, retired: map[string]bool{}}
}

// LeaveOut keeps the planner from claiming blocks in the part of the range that is for fixed addresses.
func (p *Planner) LeaveOut(fixed netip.Prefix) *Planner {
	p.Layout = p.Without(fixed)
	return p
}

// Retire stops the planner from ever using the block again, since a DELETE that seems to fail may have succeeded.
func (p *Planner) Retire(b *cluster.Block) { p.retired[b.UID] = true }

// A round is the working state of one call to Plan.
type round struct {
	*Planner
	Facts
	Plan
	owners        map[netip.Prefix]*cluster.Block
	own, orphans  []*cluster.Block      // this node's blocks, and deleted Nodes'; oldest first
	usedElsewhere map[netip.Prefix]bool // a Pod on another node has an address there, or another object has its name
	unshareable   map[netip.Prefix]bool // those of usedElsewhere in which something has no host route
	usedHere      map[netip.Prefix]bool // a pod on this node has an address there
}

// Plan decides what the node holds, and what it does next.
func (p *Planner) Plan(f Facts) Plan {
	r := &round{Planner: p, Facts: f, Plan: Plan{Range: p.Range, Total: p.Count()}}
	r.usedElsewhere, r.usedHere = map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	r.unshareable = map[netip.Prefix]bool{}
	r.classifyBlocks()
	r.avoidOldEnds()
	r.locatePods()
	r.chooseGateway()
	r.countAddresses()
	// While our Node is missing, other nodes would delete any block that we claim.
	if self := f.Nodes[p.node]; self != nil && !self.Unlisted {
		r.Reclaim = slices.DeleteFunc(slices.Clone(r.own), func(b *cluster.Block) bool { return !b.Vanished })
		if !f.Partial {
			r.chooseClaim()
		}
	}
	if !f.Partial {
		r.chooseSpare()
	}
	for _, b := range r.own {
		if b != r.Spare && r.gateway.IsValid() {
			r.Share.Blocks = append(r.Share.Blocks, b.CIDR)
		}
	}
	return r.Plan
}

func (r *round) classifyBlocks() {
	r.owners = make(map[netip.Prefix]*cluster.Block, len(r.Blocks))
	retired := map[string]bool{}
	for _, b := range r.Blocks {
		if b.Range != r.Range {
			r.noteOtherRange(b)
			continue
		}
		r.owners[b.CIDR] = b
		switch {
		case r.retired[b.UID]:
			retired[b.UID] = true
			if !b.Terminating && !b.Vanished {
				r.Delete = append(r.Delete, b)
			}
		case b.Node == r.node:
			r.own = append(r.own, b)
		case r.Nodes[b.Node] == nil && !b.Terminating:
			r.orphans = append(r.orphans, b)
		}
	}
	for _, block := range r.Blocked {
		r.noteTakenName(block)
	}
	slices.SortFunc(r.own, byAge)
	slices.SortFunc(r.orphans, byAge)
	r.retired = retired
}

// noteOtherRange rules out all that overlaps a block in use, whose size may be another.
func (r *round) noteOtherRange(b *cluster.Block) {
	if !slices.Contains(r.Others, b.Range) {
		r.noteTakenName(b.CIDR)
		return
	}
	for addr := b.CIDR.Addr(); b.CIDR.Contains(addr); addr = grant.LastAddr(r.BlockOf(addr)).Next() {
		r.noteTakenName(r.BlockOf(addr))
	}
}

func (r *round) noteTakenName(block netip.Prefix) {
	if r.Range.Contains(block.Addr()) && block == r.BlockOf(block.Addr()) {
		r.usedElsewhere[block], r.unshareable[block] = true, true
	}
}

func (r *round) owns(block netip.Prefix) bool { return slices.Contains(r.own, r.owners[block]) }

func (r *round) claimable(block netip.Prefix) bool {
	return r.owners[block] == nil && !r.usedElsewhere[block] && !r.IsSkipped(block)
}

// avoidOldEnds keeps new pods off the ends of a range that has grown. To old pods and gateways those are broadcast or anycast addresses.
func (r *round) avoidOldEnds() {
	for _, other := range r.Others {
		for _, addr := range []netip.Addr{other.Addr(), grant.LastAddr(other)} {
			if r.Range.Contains(addr) && r.owns(r.BlockOf(addr)) && slices.Contains(slices.Collect(r.Usable(r.BlockOf(addr))), addr) {
				r.Share.Avoid = append(r.Share.Avoid, addr)
			}
		}
	}
}

func (r *round) locatePods() {
	for _, addr := range r.Remote {
		if block := r.BlockOf(addr); r.Range.Contains(addr) {
			r.usedElsewhere[block] = true
			if r.Located[addr] == "" {
				r.unshareable[block] = true
			}
			if r.owns(block) {
				r.Share.Avoid = append(r.Share.Avoid, addr)
			}
		}
	}
	for _, held := range []map[netip.Addr]bool{r.Leased, r.Foreign} {
		for addr := range held {
			if !r.Range.Contains(addr) {
				continue
			}
			block := r.BlockOf(addr)
			r.usedHere[block] = true
			if owner := r.owners[block]; owner != nil && owner.Node != r.node && r.Leased[addr] && !slices.Contains(r.Old, addr) {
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

func (r *round) isFree(addr netip.Addr) bool {
	return !r.heldHere(addr) && !r.Host[addr] && !slices.Contains(r.Share.Avoid, addr)
}

// chooseGateway keeps the gateway that running pods use, for as long as its block is ours or can be claimed.
// It keeps the gateway even if a remote Pod lists that address: only a node cut off from the cluster could have allocated it.
func (r *round) chooseGateway() {
	candidates := slices.DeleteFunc(append([]netip.Addr{r.gateway}, r.Gateways...), func(addr netip.Addr) bool {
		if !r.Range.Contains(addr) || r.heldHere(addr) || !slices.Contains(slices.Collect(r.Usable(r.BlockOf(addr))), addr) {
			return true
		}
		return !r.owns(r.BlockOf(addr)) && (len(r.usedHere) == 0 || !r.claimable(r.BlockOf(addr)))
	})
	for _, b := range r.own {
		// Try the second address first, since a gateway that ends in 0 looks like a mistake.
		fresh := slices.AppendSeq([]netip.Addr{b.CIDR.Addr().Next()}, r.Usable(b.CIDR))
		if i := slices.IndexFunc(fresh, r.isFree); i >= 0 {
			candidates = append(candidates, fresh[i])
		}
	}
	r.gateway = netip.Addr{}
	if len(candidates) > 0 {
		r.gateway = candidates[0]
		r.Share.Gateway = netip.PrefixFrom(r.gateway, r.Range.Bits())
	}
}

func (r *round) freeIn(block netip.Prefix) (free int) {
	for addr := range r.Usable(block) {
		if r.isFree(addr) && addr != r.gateway {
			free++
		}
	}
	return free
}

func (r *round) countAddresses() {
	for _, b := range r.own {
		r.Free += r.freeIn(b.CIDR)
	}
	for addr := range r.Leased {
		if r.Range.Contains(addr) {
			r.Used++
		}
	}
	unavailable := len(r.owners)
	for block := range r.usedElsewhere {
		if r.owners[block] == nil && !r.IsSkipped(block) {
			unavailable++
		}
	}
	r.Unclaimed = r.Count() - min(uint64(unavailable), r.Count())
	// Stop conserving only when every node could claim a block and still leave a quarter unclaimed.
	// Otherwise all nodes would claim at once, run the range short, and give the blocks back again.
	r.conserving = r.scarce() || (r.conserving && r.Unclaimed <= r.Count()/4+uint64(len(r.Nodes)))
}

func (r *round) scarce() bool { return r.Unclaimed <= r.Count()/8 }

// margin is how many free addresses a node keeps when the range is running out.
func (r *round) margin() int { return max(1, r.Size()/8) }

// chooseClaim first claims the blocks that local pods already use. Then, while over a quarter of the range is
// unclaimed, it keeps a block's worth of addresses free, so that a new node has room for a burst of pods.
func (r *round) chooseClaim() {
	if len(r.own) >= maxBlocks {
		return
	}
	wanted := slices.SortedFunc(maps.Keys(r.usedHere), netip.Prefix.Compare)
	if r.gateway.IsValid() {
		wanted = slices.Insert(wanted, 0, r.BlockOf(r.gateway))
	}
	if i := slices.IndexFunc(wanted, r.claimable); i >= 0 {
		r.Claim = wanted[i]
		return
	}
	ahead := r.margin()
	if r.Unclaimed > r.Count()/4 && !r.conserving {
		ahead = r.Size()
	}
	switch {
	case r.Free >= ahead:
	case r.Unclaimed > 0:
		for block := range r.ClaimOrder(r.node) {
			if r.claimable(block) {
				r.Claim = block
				return
			}
		}
	case len(r.Delete) > 0: // one of our own is about to be free
	default:
		if r.Claim = r.roomiestShareable(); r.Claim.IsValid() {
			return
		}
		i := slices.IndexFunc(r.orphans, func(b *cluster.Block) bool { return !r.usedElsewhere[b.CIDR] })
		r.Share.Exhausted = i < 0
		if r.NeedsPods = len(r.orphans) > 0; i >= 0 && r.Free == 0 && r.KnowsPods {
			r.Delete = append(r.Delete, r.orphans[i])
		}
	}
}

// roomiestShareable returns the unclaimed block in which other nodes' old pods leave most room, if they leave a gateway and a pod.
func (r *round) roomiestShareable() (best netip.Prefix) {
	most := 1
	for block := range r.ClaimOrder(r.node) {
		if r.owners[block] != nil || r.unshareable[block] {
			continue
		}
		free := 0
		for addr := range r.Usable(block) {
			if r.isFree(addr) && r.Located[addr] == "" {
				free++
			}
		}
		if free > most {
			best, most = block, free
		}
	}
	return best
}

// chooseSpare picks an idle block to give back. It keeps more addresses free than chooseClaim wants, so blocks do not flap.
// With an eighth of the range or less unclaimed it keeps only the margin, since other nodes need the block more.
func (r *round) chooseSpare() {
	keep, timeout := r.Size()*3/2, idleTimeout
	if r.scarce() {
		keep, timeout = r.margin(), 0
	}
	idleSince := map[string]time.Time{}
	for _, b := range slices.Backward(r.own) {
		if b.Vanished || r.usedHere[b.CIDR] || b.CIDR.Contains(r.gateway) || r.Free-r.freeIn(b.CIDR) < keep {
			continue
		}
		idleSince[b.UID] = cmp.Or(r.idleSince[b.UID], r.Now)
		if r.Now.Sub(idleSince[b.UID]) >= timeout && r.Spare == nil {
			r.Spare = b
		}
	}
	r.idleSince = idleSince
}
