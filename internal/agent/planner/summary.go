package planner

import (
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/pods"
)

// summarize returns what the node publishes in place of its Pods. Call it last: it leaves out what the plan accounts for.
func summarize(self string, plan *Plan, fixedRanges []netip.Prefix, own []*cluster.Pod, local *pods.Snapshot) *cluster.PodSummary {
	here, listed := local.Leased(), map[netip.Addr]bool{}
	for addr := range local.Foreign {
		here[addr] = true
	}
	for _, pod := range own {
		for _, addr := range pod.Addrs {
			if !pod.HostNetwork {
				here[addr], listed[addr] = true, true
			}
		}
	}
	for _, addr := range (cluster.Published{OldAddrs: plan.Old.Addrs, Fixed: plan.Fixed}).Addresses() {
		delete(here, addr)
	}
	var ownBlocks []netip.Prefix
	for _, b := range plan.Blocks {
		if b.Node == self {
			ownBlocks = append(ownBlocks, b.CIDR)
		}
	}
	maps.DeleteFunc(here, func(addr netip.Addr, _ bool) bool {
		// A fixed address is still in its Pod's status for a moment after the claim has gone.
		return cluster.InAny(ownBlocks, addr) || !cluster.InAny(plan.AllRanges, addr) || cluster.InAny(fixedRanges, addr)
	})
	for name, n := range plan.Nodes {
		for _, addr := range n.Published.Addresses() {
			if name != self && listed[addr] {
				here[addr] = true
			}
		}
	}
	return &cluster.PodSummary{Strays: slices.SortedFunc(maps.Keys(here), netip.Addr.Compare), Askers: blocks.Askers(own, fixedRanges)}
}

// heldElsewhere returns the addresses that other nodes hold, apart from those in their own blocks. The Pods may be nil.
func heldElsewhere(self string, plan *Plan, otherPods []*cluster.Pod) (addrs []netip.Addr) {
	for addr, holder := range plan.Located {
		if holder != self {
			addrs = append(addrs, addr)
		}
	}
	for name, n := range plan.Nodes {
		if name != self {
			addrs = append(addrs, n.Published.StrayAddrs()...)
		}
	}
	if len(otherPods) == 0 {
		return addrs
	}
	ofMembers := slices.DeleteFunc(slices.Clone(plan.Blocks), func(b *cluster.Block) bool { return plan.Nodes[b.Node] == nil })
	owners := cluster.NewOwners(plan.AllRanges, ofMembers, nil)
	for _, pod := range otherPods {
		for _, addr := range pod.Addrs {
			if !pod.HostNetwork && owners.Of(addr) != pod.Node {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}
