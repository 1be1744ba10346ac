package enforcer

import (
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node/grant"
)

// A topology is where the cluster's addresses are. It takes time for each node to work out, and seldom changes.
type topology struct {
	of      topologyRevision
	ranges  []netip.Prefix
	nodes   map[string]*cluster.Node
	blocks  []*cluster.Block
	located cluster.Locations
	own     []netip.Prefix // as ownBlocks returns them
	// expires is zero unless Pods have settled a dispute over an address. Following each of their changes would cost too much.
	expires time.Time
}

type topologyRevision struct {
	nodes, blocks uint64
	verdict       *ranges.Verdict
	oldSubnet     netip.Prefix
}

func (e *controller) updateTopology() {
	now := topologyRevision{e.in.Nodes.Version(), e.in.Blocks.Version(), e.in.Ranges.Load(), e.in.Stage.Value().Old.Subnet}
	if now == e.topology.of {
		return
	}
	t := topology{of: now, ranges: slices.Concat(e.config.Ranges, now.verdict.Others)}
	t.nodes, t.blocks = e.in.Nodes.ByName(), e.in.Blocks.List()
	t.located = cluster.Locate(t.ranges, t.nodes, t.blocks, func() []*cluster.Pod {
		t.expires = time.Now().Add(reconcile.Resync)
		return cluster.PodsIn(e.in.Pods, e.in.OtherPods)
	})
	t.own = e.ownBlocks(t.located)
	e.topology = t
	e.compiler.NoteTopology()
}

// ownBlocks returns the addresses that a new pod here may get.
func (e *controller) ownBlocks(located cluster.Locations) (own []netip.Prefix) {
	isElsewhere := func(addr netip.Addr) bool { return located[addr] != "" && located[addr] != e.config.Node }
	for _, b := range e.in.Blocks.List() {
		if b.Node == e.config.Node {
			own = append(own, without(b.CIDR, isElsewhere)...)
		}
	}
	if self := e.in.Nodes.Get(e.config.Node); self != nil {
		for _, fixed := range self.Published.Fixed {
			if located[fixed.Addr] == self.Name {
				own = append(own, cluster.HostPrefix(fixed.Addr))
			}
		}
	}
	if subnet := e.in.Stage.Value().Old.Subnet; subnet.IsValid() {
		own = append(own, without(subnet, func(addr netip.Addr) bool { return addr == grant.LastAddr(subnet) })...)
	}
	return own
}

// without returns the block itself, or if some of its addresses are unwanted, each of the others.
func without(block netip.Prefix, isUnwanted func(netip.Addr) bool) (parts []netip.Prefix) {
	addrs := addrsIn([]netip.Prefix{block})
	if !slices.ContainsFunc(addrs, isUnwanted) {
		return []netip.Prefix{block}
	}
	for _, addr := range slices.DeleteFunc(addrs, isUnwanted) {
		parts = append(parts, cluster.HostPrefix(addr))
	}
	return parts
}
