package planner

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
)

// Old is what the node keeps for old pods: those that another network attached, and those of another range.
type Old struct {
	Gateways []netip.Prefix // as on the bridge
	Blocks   []netip.Prefix // the node's, in the other ranges
	// The rest is about the pods that another network attached.
	Addrs []netip.Addr // to publish: theirs, their gateways, and their subnets' broadcast addresses
	Veths []string
	MTU   int // the lowest of theirs, or 0
}

// Holds reports whether the node keeps anything in the range.
func (o Old) Holds(whole netip.Prefix) bool {
	return slices.ContainsFunc(o.Gateways, func(g netip.Prefix) bool { return whole.Contains(g.Addr()) }) ||
		slices.ContainsFunc(o.Blocks, whole.Overlaps) || slices.ContainsFunc(o.Addrs, whole.Contains)
}

// adopted describes the pods that another network attached, and that have been labelled as ours.
func adopted(local *pods.Snapshot, ranges []netip.Prefix) (old Old) {
	for _, veth := range local.HostVeths {
		if !veth.Label.Adopted {
			continue
		}
		old.Addrs, old.Veths = append(old.Addrs, local.AddrsOf(veth)...), append(old.Veths, veth.Name)
		old.MTU = min(cmp.Or(old.MTU, veth.MTU), veth.MTU)
		for _, gateway := range veth.Label.Gateways {
			if !slices.Contains(ranges, gateway.Masked()) { // the pod would not talk to another that had this address
				old.Addrs = append(old.Addrs, grant.LastAddr(gateway))
			}
		}
	}
	return old
}

// beside describes a node on which the old network still attaches the pods.
func beside(host move.Host, local *pods.Snapshot, ranges []netip.Prefix) Old {
	old := adopted(local, ranges)
	old.Gateways, old.MTU = host.Gateways, host.MTU
	for addr := range local.OldPods() {
		old.Addrs = append(old.Addrs, addr)
	}
	for _, gateway := range host.Gateways {
		old.Addrs = append(old.Addrs, gateway.Addr())
	}
	return old.sorted()
}

func (o Old) sorted() Old {
	slices.SortFunc(o.Addrs, netip.Addr.Compare)
	o.Addrs = slices.Compact(o.Addrs)
	return o
}

// gatewayKeeper decides how long the bridge keeps the gateways of old pods.
type gatewayKeeper struct {
	// isConnected reports whether a connection from or to the address has a pod at its other end.
	isConnected func(addr netip.Addr, isPod func(netip.Addr) bool) bool
	connectedAt map[netip.Addr]time.Time
}

// oldFacts are what keepOld goes by.
type oldFacts struct {
	self  string
	plan  *Plan
	last  *Plan
	local *pods.Snapshot
	pods  func() []*cluster.Pod // all; nil if those of other nodes are not in the cache
}

// keepOld keeps an old gateway while an old pod is here, until the node has a new one,
// and for as long as a connection from it, such as a NodePort's, leads to a pod that still runs.
func (k *gatewayKeeper) keepOld(f oldFacts, now time.Time) Old {
	old := adopted(f.local, f.plan.AllRanges)
	for _, b := range f.plan.Blocks {
		if b.Node == f.self && slices.Contains(f.plan.Others, b.Range) {
			old.Blocks = append(old.Blocks, b.CIDR)
		}
	}
	known := slices.Concat(f.last.Old.Addrs, cmp.Or(f.plan.Nodes[f.self], &cluster.Node{}).Published.OldAddrs)
	connectedAt := map[netip.Addr]time.Time{}
	for _, address := range f.local.BridgeAddrs {
		addr := address.Addr()
		isAdopted := slices.Contains(known, addr) || usesGateway(f.local, addr, true)
		if !isAdopted && !cluster.InAny(old.Blocks, addr) {
			continue
		}
		needed := usesGateway(f.local, addr, false) || (isAdopted && len(old.Veths) > 0) || f.plan.Partial || !hasNewGateway(f.last, addr)
		switch {
		case needed:
		case now.Sub(k.connectedAt[addr]) < reconcile.Resync/2: // reading conntrack is slow
			connectedAt[addr] = k.connectedAt[addr]
		case k.isConnected(addr, f.isPod()):
			connectedAt[addr] = now
		default:
			continue
		}
		old.Gateways = append(old.Gateways, address)
		if isAdopted {
			old.Addrs = append(old.Addrs, addr)
		}
	}
	k.connectedAt = connectedAt
	return old.sorted()
}

func usesGateway(local *pods.Snapshot, addr netip.Addr, onlyAdopted bool) bool {
	return slices.ContainsFunc(local.HostVeths, func(v node.HostVeth) bool {
		return (v.Label.Adopted || !onlyAdopted) &&
			slices.ContainsFunc(v.Label.Gateways, func(g netip.Prefix) bool { return g.Addr() == addr })
	})
}

func hasNewGateway(plan *Plan, old netip.Addr) bool {
	return slices.ContainsFunc(plan.Grant(), func(s grant.Share) bool { return s.Gateway.Addr().Is4() == old.Is4() })
}

// isPod takes every address in the ranges for a pod's while it cannot tell.
func (f oldFacts) isPod() func(netip.Addr) bool {
	if f.pods == nil {
		return func(addr netip.Addr) bool { return cluster.InAny(f.plan.AllRanges, addr) }
	}
	addrs := map[netip.Addr]bool{}
	for _, pod := range f.pods() {
		for _, addr := range pod.Addrs {
			addrs[addr] = addrs[addr] || !pod.HostNetwork
		}
	}
	return func(addr netip.Addr) bool { return addrs[addr] }
}

// rangeChanges returns what the node says of the other ranges: that which it was told of, and those in which it holds anything.
func rangeChanges(own, previous, others []netip.Prefix, old Old) (changes []cluster.RangeChange) {
	for _, other := range others {
		change := cluster.RangeChange{Range: cluster.RangeOfFamily(own, other.Addr()), Previous: other}
		holds := slices.ContainsFunc(old.Blocks, other.Overlaps) || slices.ContainsFunc(old.Addrs, other.Contains)
		if change.IsValid() && (holds || slices.Contains(previous, other)) {
			changes = append(changes, change)
		}
	}
	return changes
}
