// Package granter writes the grant file, which tells the plugin the blocks that it may give addresses from.
//
// Whatever a plan says, a block is granted only while the ledger shows it as this node's, and only after the datapath has
// tried to route it. To give a block back, the granter takes it out of the grant and only then looks for leases in
// it. ADD commits its lease and only then reads the grant again, so one of the two always sees the other.
package granter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node/grant"
)

// A File holds the grant.
type File struct {
	Load   func() (grant.Grant, error)
	Save   func(grant.Grant) error
	Remove func() error
}

// Inputs are what the granter reads besides the file.
type Inputs struct {
	Blocks    *cluster.Store[cluster.Block]
	Datapath  reconcile.Input[datapath.Status]
	LocalPods pods.Source
	Claims    func() reconcile.Status // to say why the node has no block
}

// Outputs are what the granter publishes.
type Outputs struct {
	Usable  reconcile.Output[bool]             // an ADD would get an address that works
	Retired reconcile.Output[[]*cluster.Block] // spare blocks that are out of the grant for good, and not yet deleted
}

type controller struct {
	node      string
	file      File
	in        Inputs
	out       *Outputs
	retired   []*cluster.Block
	wasUsable bool
}

// New returns the controller for the named node.
func New(node string, file File, in Inputs, out *Outputs) *reconcile.Loop {
	g := &controller{node: node, file: file, in: in, out: out}
	loop := &reconcile.Loop{Name: "granter", Reason: api.ReasonInstallFailed, Interval: reconcile.Tick, Reconcile: g.reconcile}
	return loop.Watch(reconcile.Settle, in.Blocks).Watch(0, in.Datapath)
}

func (g *controller) reconcile(context.Context) error {
	routed := g.in.Datapath.Load()
	if routed.Active() && routed.Plan.Stage.Beside {
		return nil
	}
	err := g.update(routed)
	usable := err == nil && routed.Active() && routed.InSync && !routed.Plan.Partial
	// A new node gets a burst of pending pods, so it first becomes usable only when it has no more blocks to claim.
	usable = usable && (g.wasUsable || !slices.ContainsFunc(routed.Plan.Ranges, func(p blocks.Plan) bool { return p.Claim.IsValid() }))
	g.wasUsable = g.wasUsable || usable
	g.out.Usable.PublishIfChanged(&usable)
	return err
}

func (g *controller) update(routed *datapath.Status) error {
	all := g.in.Blocks.List()
	g.retired = slices.DeleteFunc(g.retired, func(b *cluster.Block) bool { return !hasBlock(all, b) })
	unretired := all
	if len(g.retired) > 0 {
		unretired = slices.DeleteFunc(slices.Clone(all), func(b *cluster.Block) bool { return hasBlock(g.retired, b) })
	}
	// Withdraw lost blocks first, even if the datapath is down, or the plugin would give out duplicate addresses.
	if err := g.withdrawLost(unretired); err != nil || !routed.Active() {
		return err
	}
	// Check the ranges again: the cache may show a mismatch that the plan has not seen yet.
	if routed.WasInSync && !routed.Plan.Partial && blocks.CheckRanges(routed.OwnRanges, all, routed.Plan.Void) == nil {
		if err := g.file.Save(blocks.KeepOwn(g.node, routed.Plan.Grant(), unretired)); err != nil {
			return err
		}
		if err := g.retireSpares(routed.Plan.Ranges); err != nil {
			return err
		}
	}
	return checkBlocks(g.node, routed.Plan.Ranges, unretired, g.in.Claims().Err)
}

func (g *controller) withdrawLost(all []*cluster.Block) error {
	current, _ := g.file.Load() // an unreadable grant grants nothing
	if !blocks.HasLost(g.node, current, all) {
		return nil
	}
	kept := blocks.KeepOwn(g.node, current, all)
	if err := g.file.Save(kept); err != nil {
		return errors.Join(err, g.file.Remove()) // that works on a full disk too
	}
	for _, share := range current {
		lost := slices.DeleteFunc(slices.Clone(share.Blocks), func(block netip.Prefix) bool { return kept.Block(block.Addr()).IsValid() })
		if len(lost) > 0 {
			slog.Warn("the node has lost blocks, and gives out no more of their addresses", "blocks", lost)
		}
	}
	return nil
}

// retireSpares retires each spare block that has no lease. Call it only after saving a grant without those blocks.
func (g *controller) retireSpares(plans []blocks.Plan) error {
	for _, p := range plans {
		if p.Spare == nil || hasBlock(g.retired, p.Spare) {
			continue
		}
		local, err := g.in.LocalPods.Refresh()
		if err != nil {
			return err
		}
		if !(blocks.Facts{Leased: local.Leased()}).LeasedIn(p.Spare.CIDR) {
			g.retired = append(g.retired, p.Spare)
			g.out.Retired.Publish(new(slices.Clone(g.retired)))
		}
	}
	return nil
}

func hasBlock(list []*cluster.Block, block *cluster.Block) bool {
	return slices.ContainsFunc(list, func(b *cluster.Block) bool { return b.UID == block.UID })
}

// checkBlocks fails if the node has no block of some range. On a slow machine the routed plans lag far behind the cache.
func checkBlocks(node string, plans []blocks.Plan, all []*cluster.Block, claimErr error) error {
	for _, p := range plans {
		switch {
		case len(p.Share.Blocks) > 0:
		case slices.ContainsFunc(all, func(b *cluster.Block) bool { return b.Node == node && b.Range == p.Range }):
			routing := fmt.Errorf("this node has claimed a block of %s, and is setting up its routes and rules", p.Range)
			return reconcile.Error{Reason: api.ReasonNoAddressBlock, Err: routing, Quiet: true}
		case p.Share.Exhausted:
			return reconcile.Error{Reason: api.ReasonRangeExhausted, Err: fmt.Errorf(
				"the range %s is used up, and this node has no block of it; remove nodes, or use a wider IPALLOC_RANGE", p.Range)}
		default:
			waiting := fmt.Errorf("waiting for a block of %s", p.Range)
			return reconcile.Error{Reason: api.ReasonNoAddressBlock, Err: errors.Join(waiting, claimErr), Quiet: true}
		}
	}
	return nil
}
