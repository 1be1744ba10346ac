package enforcer

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

func (e *controller) allRanges() []netip.Prefix {
	return slices.Concat(e.config.Ranges, e.in.Ranges.Value().Others)
}

func (e *controller) locate() cluster.Locations {
	return cluster.Locate(e.allRanges(), e.in.Nodes.ByName(), e.in.Blocks.List(), e.in.Pods.List)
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
