// Package ranges decides whether the node may use IPALLOC_RANGE at all. While it may not, no controller changes the node.
package ranges

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/usertext"
)

// maxNamed bounds the objects that a warning names.
const maxNamed = 10

// A Verdict is the outcome of holding the node's ranges against the cluster.
type Verdict struct {
	Refusal string // the reason for the Node's condition, or "" if the ranges may be used
	// Void are the ranges of other blocks that cannot work, so that a cluster which began with one can leave it.
	// It has Others too, whose blocks likewise do not set the cluster's range.
	Void []netip.Prefix
	// Others are the ranges in which pods may have addresses besides the node's own, while the range changes.
	Others   []netip.Prefix
	Warnings []string
}

// Accepted reports whether the node may be changed. It can be called on nil.
func (v *Verdict) Accepted() bool { return v != nil && v.Refusal == "" }

// Inputs are all that the controller reads.
type Inputs struct {
	Nodes     *cluster.Store[cluster.Node]
	Blocks    *cluster.Store[cluster.Block]
	Malformed *cluster.Store[cluster.MalformedBlock]
	Services  func(context.Context) cluster.Services // called once
}

// New returns the controller.
func New(c config.Config, in Inputs, out *reconcile.Output[Verdict]) *reconcile.Loop {
	var services *cluster.Services
	check := func(ctx context.Context) error {
		if services == nil {
			services = new(in.Services(ctx))
		}
		verdict, err := judge(c, in.Nodes.ByName(), in.Blocks.List(), *services)
		if malformed := in.Malformed.List(); len(malformed) > 0 {
			verdict.Warnings = append(verdict.Warnings, describeMalformed(malformed))
		}
		if kept := describeTerminating(c.Node, in.Nodes.ByName(), in.Blocks.List()); kept != "" {
			verdict.Warnings = append(verdict.Warnings, kept)
		}
		logWarnings(out.Value().Warnings, verdict.Warnings)
		out.PublishIfChanged(&verdict)
		if err != nil {
			return reconcile.Error{Reason: verdict.Refusal, Err: err}
		}
		return nil
	}
	return (&reconcile.Loop{Name: "ranges", Reconcile: check}).Watch(reconcile.Settle, in.Nodes, in.Blocks, in.Malformed)
}

func logWarnings(before, now []string) {
	for _, warning := range now {
		if !slices.Contains(before, warning) {
			slog.Warn(warning)
		}
	}
	if len(before) > 0 && len(now) == 0 {
		slog.Info("recovered", "task", "ranges")
	}
}

// judge refuses any overlap of a range that is not in use yet. Once it is, only a fatal one stops a node:
// otherwise a single Node with a bad address, or a virtual one that reports a pod's, would stop the whole cluster.
func judge(c config.Config, nodes map[string]*cluster.Node, all []*cluster.Block, services cluster.Services) (v Verdict, err error) {
	for _, whole := range c.Ranges {
		overlap := cluster.FindOverlap(whole, c.Node, nodes, services)
		if overlap == nil {
			continue
		}
		inUse := slices.ContainsFunc(all, func(b *cluster.Block) bool { return b.Range == whole })
		if overlap.Fatal || !inUse {
			return Verdict{Refusal: api.ReasonRangeOverlap}, overlap
		}
		v.Warnings = append(v.Warnings, overlap.Error())
	}
	v.Others = cluster.OtherRanges(c.Ranges, c.PreviousRanges, nodes, func(other netip.Prefix) bool {
		return cluster.FindOverlap(other, c.Node, nodes, services) == nil
	})
	for _, previous := range c.PreviousRanges {
		if overlap := cluster.FindOverlap(previous, c.Node, nodes, services); overlap != nil && overlap.Fatal {
			return Verdict{Refusal: api.ReasonRangeOverlap}, fmt.Errorf("WEAVE_PREVIOUS_RANGE has %s, which overlaps %s; correct it",
				previous, overlap.With)
		}
	}
	if inTheWay := blocksIn(c.FixedRanges, all); inTheWay != "" {
		v.Warnings = append(v.Warnings, "WEAVE_FIXED_RANGE overlaps blocks, whose addresses no Pod can have as fixed ones: "+inTheWay+
			"; choose a part of the range that no block uses")
	}
	v.Void = slices.Clone(v.Others)
	checked := slices.Concat(c.Ranges, v.Others)
	for _, b := range all {
		if slices.Contains(checked, b.Range) {
			continue
		}
		checked = append(checked, b.Range)
		if isUnworkable(b.Range, c.Node, nodes, all, services) {
			v.Void = append(v.Void, b.Range)
		}
	}
	slices.SortFunc(v.Void, netip.Prefix.Compare)
	if err = blocks.CheckRanges(c.Ranges, all, v.Void); err != nil {
		v.Refusal = api.ReasonRangeMismatch
	}
	return v, err
}

func blocksIn(parts []netip.Prefix, all []*cluster.Block) string {
	var found []netip.Prefix
	for _, b := range all {
		if slices.ContainsFunc(parts, b.CIDR.Overlaps) {
			found = append(found, b.CIDR)
		}
	}
	slices.SortFunc(found, netip.Prefix.Compare)
	return usertext.Join(found[:min(len(found), maxNamed)], ", ")
}

// isUnworkable reports whether a range cuts off this node, or another that has claimed blocks.
func isUnworkable(whole netip.Prefix, self string, nodes map[string]*cluster.Node, all []*cluster.Block, services cluster.Services) bool {
	if overlap := cluster.FindOverlap(whole, self, nodes, services); overlap == nil || overlap.Fatal {
		return overlap != nil
	}
	return slices.ContainsFunc(all, func(b *cluster.Block) bool {
		return nodes[b.Node] != nil && slices.ContainsFunc(nodes[b.Node].Addrs, whole.Contains)
	})
}

func describeMalformed(malformed []*cluster.MalformedBlock) string {
	var names []string
	for _, b := range malformed {
		names = append(names, b.Name)
	}
	slices.Sort(names)
	return fmt.Sprintf("skipping AddressBlocks whose name, cidr and range do not fit together (%d); run kubectl delete addressblock %s",
		len(names), strings.Join(names[:min(len(names), maxNamed)], " "))
}

// describeTerminating names the blocks, of this node or of a deleted one, that a finalizer keeps. It returns "" if there are none.
func describeTerminating(self string, nodes map[string]*cluster.Node, all []*cluster.Block) string {
	var names []string
	for _, b := range all {
		if b.Terminating && (b.Node == self || nodes[b.Node] == nil) {
			names = append(names, b.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return fmt.Sprintf("a finalizer keeps deleted AddressBlocks (%d), so no other node can claim them; "+
		`run kubectl patch addressblock %s --type merge -p '{"metadata":{"finalizers":null}}'`,
		len(names), strings.Join(names[:min(len(names), maxNamed)], " "))
}
