// Package planner is the controller that feeds package blocks with facts, and publishes its plans. It changes nothing itself.
package planner

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node/grant"
)

// A Plan is what to do about the node's address blocks.
type Plan struct {
	// Ranges has a plan for each configured range. It is empty while the ranges are refused, and the node is then left as it is.
	Ranges    []blocks.Plan
	Swept     []*cluster.Block // to delete, besides those in Ranges
	StalePods []api.StalePod
	// Partial means that the Pods or the leases are not known. Such a plan is good for routes, but not for the grant.
	Partial bool
	// NeedsOtherPods means that what the other nodes publish is not enough.
	NeedsOtherPods bool

	// The objects that the plan was made from. The datapath uses these, so that its routes match the plan.
	Nodes  map[string]*cluster.Node
	Blocks []*cluster.Block
	Void   []netip.Prefix // as in [ranges.Verdict], like the next
	Others []netip.Prefix

	AllRanges    []netip.Prefix // the node's own, and then Others
	Located      cluster.Locations
	Old          Old
	Fixed        []cluster.FixedAddress // the node's claims
	Pods         *cluster.PodSummary    // nil while that is not known
	RangeChanges []cluster.RangeChange
	Stage        move.Stage
}

// self returns the zero Node while the named one is missing.
func (p *Plan) self(name string) *cluster.Node { return cmp.Or(p.Nodes[name], &cluster.Node{}) }

// Grant returns the blocks that the plugin should give addresses from.
func (p *Plan) Grant() (shares grant.Grant) {
	for _, r := range p.Ranges {
		if len(r.Share.Blocks) > 0 {
			shares = append(shares, r.Share)
		}
	}
	return shares
}

// RoutesAs reports whether two plans differ at most in what a pod that comes or goes changes, and no route does.
func (p *Plan) RoutesAs(other *Plan) bool {
	bare := func(plan Plan) Plan {
		plan.Ranges, plan.StalePods, plan.Pods = slices.Clone(plan.Ranges), nil, nil
		for i := range plan.Ranges {
			plan.Ranges[i].Used, plan.Ranges[i].Free = 0, 0
		}
		return plan
	}
	return reflect.DeepEqual(bare(*p), bare(*other))
}

// Inputs are all that the planner reads.
type Inputs struct {
	Nodes           *cluster.Store[cluster.Node]
	Blocks          *cluster.Store[cluster.Block]
	Malformed       *cluster.Store[cluster.MalformedBlock]
	Pods, OtherPods *cluster.Store[cluster.Pod]
	Freshness       reconcile.Input[cluster.Freshness]
	Ranges          reconcile.Input[ranges.Verdict]
	LocalPods       pods.Source
	Installed       reconcile.Input[installer.Installed]
	Retired         reconcile.Input[[]*cluster.Block] // spare blocks that are out of the grant for good
	Stage           reconcile.Input[move.Stage]
	// IsConnected reports whether a connection from or to an address has a pod at its other end.
	IsConnected func(addr netip.Addr, isPod func(netip.Addr) bool) bool
}

type controller struct {
	config   config.Config
	in       Inputs
	out      *reconcile.Output[Plan]
	planners []*blocks.Planner
	sweeper  blocks.Sweeper
	fixed    blocks.FixedPlanner
	gateways gatewayKeeper
	loop     *reconcile.Loop
	// podsDelay is the time in which a change to another node's Pod brings a new plan, or 0 if it does not.
	podsDelay atomic.Int64
}

// New returns the controller.
func New(c config.Config, in Inputs, out *reconcile.Output[Plan]) *reconcile.Loop {
	p := &controller{config: c, in: in, out: out, sweeper: blocks.Sweeper{Node: c.Node, Ranges: c.Ranges, Grace: c.BlockGrace}}
	for _, whole := range c.Ranges {
		p.planners = append(p.planners, blocks.NewPlanner(c.Node, whole).LeaveOut(cluster.RangeOfFamily(c.FixedRanges, whole.Addr())))
	}
	p.fixed, p.gateways.isConnected = blocks.FixedPlanner{Node: c.Node, Ranges: c.FixedRanges}, in.IsConnected
	loop := &reconcile.Loop{Name: "planner", Reason: api.ReasonInstallFailed, Interval: reconcile.Resync, Reconcile: p.reconcile}
	p.loop = loop.Watch(0, in.Ranges, in.Installed, in.Freshness, in.Stage)
	loop.Watch(reconcile.Settle, in.Nodes, in.Blocks, in.Malformed, in.LocalPods, in.Retired)
	in.OtherPods.Subscribe(func() {
		if delay := p.podsDelay.Load(); delay > 0 {
			loop.Trigger(time.Duration(delay))
		}
	})
	return loop.Watch(reconcile.Tick, in.Pods)
}

func (p *controller) reconcile(context.Context) error {
	verdict, stage := p.in.Ranges.Load(), p.in.Stage.Load()
	if verdict == nil || stage == nil {
		return nil
	}
	plan := &Plan{Nodes: p.in.Nodes.ByName(), Blocks: p.in.Blocks.List(), Void: verdict.Void, Others: verdict.Others, Stage: *stage}
	plan.AllRanges = slices.Concat(p.config.Ranges, plan.Others)
	if verdict.Refusal == api.ReasonRangeOverlap {
		p.out.Publish(plan)
		return nil
	}
	// Check again, against the very blocks that the plan is made from.
	if blocks.CheckRanges(p.config.Ranges, plan.Blocks, plan.Void) != nil {
		return p.sweepOnly(plan)
	}
	if stage.Beside {
		return p.planBeside(plan)
	}
	if p.in.Installed.Load() == nil {
		return nil
	}
	return p.plan(plan)
}

func (p *controller) plan(plan *Plan) error {
	start := time.Now()
	local, err := p.snapshot(plan.Blocks)
	if err != nil {
		return err
	}
	p.retire(p.in.Retired.Value())
	allPublish := cluster.AllPublish(p.config.Node, plan.Nodes, plan.Blocks, start)
	others, knowsOthers := p.otherPods(!allPublish || p.out.Value().NeedsOtherPods)
	knowsOwn := !local.LeasesUnknown && p.in.Freshness.Value().HasPods
	plan.Partial = !knowsOwn || (!allPublish && !knowsOthers)
	var overlapping []*cluster.Block
	if len(plan.Others) > 0 {
		plan.Blocks, overlapping = blocks.SplitOverlapping(plan.Blocks)
	}
	own := p.in.Pods.List()
	old := oldFacts{self: p.config.Node, plan: plan, last: new(p.out.Value()), local: local}
	if knowsOthers {
		old.pods = func() []*cluster.Pod { return slices.Concat(own, others) }
	}
	plan.Old = p.gateways.keepOld(old, start)
	p.locate(plan)
	facts := gatherFacts(p.config.Node, plan, others, local)
	facts.KnowsPods = knowsOthers
	for _, b := range p.in.Malformed.List() {
		facts.Blocked = append(facts.Blocked, b.CIDR)
	}
	if !plan.Partial {
		overlapping = slices.DeleteFunc(overlapping, func(b *cluster.Block) bool { return b.Node != p.config.Node })
		plan.Swept = append(p.sweeper.Sweep(facts), overlapping...)
	}
	for _, planner := range p.planners {
		plan.Ranges = append(plan.Ranges, planner.Plan(facts))
	}
	p.planFixed(plan, own, local)
	plan.StalePods = findStalePods(p.config, own, local, plan)
	if knowsOwn {
		plan.Pods = summarize(p.config.Node, plan, p.config.FixedRanges, own, local)
	}
	plan.NeedsOtherPods = !allPublish || len(p.gateways.connectedAt) > 0 ||
		slices.ContainsFunc(plan.Ranges, func(r blocks.Plan) bool { return r.NeedsPods })
	p.followOtherPods(plan.NeedsOtherPods, time.Since(start))
	p.out.PublishIfChanged(plan)
	return nil
}

// otherPods checks twice, since the store is emptied just after it has stopped being filled.
func (p *controller) otherPods(wanted bool) (others []*cluster.Pod, known bool) {
	if !wanted || !p.in.Freshness.Value().HasOtherPods {
		return nil, false
	}
	return p.in.OtherPods.List(), p.in.Freshness.Value().HasOtherPods
}

// followOtherPods keeps the plans that their changes bring, each of which looks at all, to a hundredth of a core.
func (p *controller) followOtherPods(needed bool, planTook time.Duration) {
	var delay time.Duration
	if needed {
		delay = max(reconcile.Tick, 100*planTook)
	}
	if p.podsDelay.Swap(int64(delay)) == 0 && needed {
		p.loop.Trigger(0) // policy may have had them read already
	}
}

// planBeside claims nothing. A new stage gets a fresh snapshot, since peers take it as the node's word that no pod is missing.
func (p *controller) planBeside(plan *Plan) (err error) {
	local := p.in.LocalPods.Load()
	if local == nil || plan.Stage.State != p.out.Value().Stage.State {
		if local, err = p.in.LocalPods.Refresh(); local == nil {
			return err
		}
	}
	for _, whole := range p.config.Ranges {
		plan.Ranges = append(plan.Ranges, blocks.Plan{Range: whole, Total: cluster.LayoutOf(whole).Count()})
	}
	plan.Old = beside(plan.Stage.Old, local, plan.AllRanges)
	p.locate(plan)
	plan.Pods = summarize(p.config.Node, plan, nil, p.in.Pods.List(), local)
	p.out.Publish(plan)
	return nil
}

func (p *controller) locate(plan *Plan) {
	pods := func() []*cluster.Pod { return cluster.PodsIn(p.in.Pods, p.in.OtherPods) }
	plan.Located = cluster.Locate(plan.AllRanges, plan.Nodes, plan.Blocks, pods)
	plan.RangeChanges = rangeChanges(p.config.Ranges, p.config.PreviousRanges, plan.Others, plan.Old)
}

// snapshot returns the node's pods. A plan picks a gateway among the addresses that look free, so for the first
// plan, and after the loss of a block, it takes a fresh snapshot once ADD can no longer use what the node does not own.
// Giving up a fixed address takes one too.
func (p *controller) snapshot(all []*cluster.Block) (*pods.Snapshot, error) {
	local, last := p.in.LocalPods.Load(), p.out.Value()
	isFirst := len(last.Ranges) == 0 || last.Stage.Beside
	if local != nil && !isFirst && !p.fixed.HasClaims() && !blocks.HasLost(p.config.Node, last.Grant(), all) {
		return local, nil
	}
	local, err := p.in.LocalPods.Refresh()
	if local == nil {
		return nil, err
	}
	// Nothing can be leased from a grant that is read-only, so its lost blocks do no harm.
	if blocks.HasLost(p.config.Node, local.Grant, all) && !local.ReadOnly {
		waiting := errors.New("waiting for lost blocks to leave the grant")
		return nil, reconcile.Error{Reason: api.ReasonInstallFailed, Err: waiting, Quiet: true}
	}
	return local, nil
}

// sweepOnly publishes a plan that only deletes blocks, for a node whose range is not the cluster's.
// That can end the mismatch: the block with the other range may be a deleted Node's.
func (p *controller) sweepOnly(plan *Plan) error {
	local, err := p.in.LocalPods.Refresh()
	if err == nil {
		plan.Swept = p.sweeper.Sweep(gatherFacts(p.config.Node, plan, nil, local))
	}
	p.retire(plan.Swept) // in case our range becomes the cluster's while these are being deleted
	p.out.Publish(plan)
	return err
}

func (p *controller) retire(retired []*cluster.Block) {
	for _, planner := range p.planners {
		for _, b := range retired {
			planner.Retire(b)
		}
	}
}

func gatherFacts(self string, plan *Plan, otherPods []*cluster.Pod, local *pods.Snapshot) blocks.Facts {
	f := blocks.Facts{
		Now: time.Now(), Partial: plan.Partial, Blocks: plan.Blocks, Nodes: plan.Nodes, Void: plan.Void,
		Granted: local.Grant, Leased: local.Leased(), Foreign: map[netip.Addr]bool{}, Host: map[netip.Addr]bool{},
	}
	f.Others, f.Located, f.Old = plan.Others, plan.Located, slices.Clone(plan.Old.Addrs)
	for _, gateway := range plan.Old.Gateways {
		f.Old = append(f.Old, gateway.Addr())
	}
	f.Remote = heldElsewhere(self, plan, otherPods)
	for _, addr := range plan.Old.Addrs { // so that ADD avoids those that have no lease
		f.Foreign[addr] = true
	}
	for _, addr := range local.HostAddrs {
		f.Host[addr] = true
	}
	for addr := range local.Foreign {
		f.Foreign[addr] = true
	}
	for _, share := range local.Grant {
		f.Gateways = append(f.Gateways, share.Gateway.Addr())
	}
	for _, address := range local.BridgeAddrs {
		f.Gateways = append(f.Gateways, address.Addr())
	}
	if n := plan.Nodes[self]; n != nil {
		f.Gateways = append(f.Gateways, n.Published.Gateways...)
	}
	return f
}
