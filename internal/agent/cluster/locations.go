package cluster

import (
	"iter"
	"net/netip"
	"slices"
	"sync"
)

// A FixedAddress is a node's claim on one of WEAVE_FIXED_RANGE, for a Pod.
type FixedAddress struct {
	Addr netip.Addr `json:"address"`
	Pod  string     `json:"pod"` // namespace/name
	UID  string     `json:"uid"`
	// Serial tells a claim from an earlier one of the same Pod, whose withdrawal may still be on its way.
	Serial int64 `json:"serial"`
}

// Addresses returns those that the node holds whatever block they are in.
func (p Published) Addresses() []netip.Addr {
	all := slices.Clip(p.OldAddrs)
	for _, fixed := range p.Fixed {
		all = append(all, fixed.Addr)
	}
	return all
}

// Locations say which node has each address that is not to be found by its block. Each gets a host route.
type Locations map[netip.Addr]string

// Locate believes what the nodes publish, but lets none take a gateway or a Pod's address out of another's block.
// Only if two nodes could have an address, it looks for a Pod that lists it: by the nodes' word, and among those in the cache.
func Locate(ranges []netip.Prefix, nodes map[string]*Node, blocks []*Block, pods func() []*Pod) Locations {
	claimants := map[netip.Addr][]string{}
	for name, n := range nodes {
		for _, addr := range n.Published.Addresses() {
			if InAny(ranges, addr) {
				claimants[addr] = append(claimants[addr], name)
			}
		}
	}
	if len(claimants) == 0 {
		return nil
	}
	listers := sync.OnceValue(func() map[netip.Addr][]string { return nodesByPodAddress(pods(), claimants) })
	lists := func(name string, addr netip.Addr) bool {
		return slices.Contains(nodes[name].Published.StrayAddrs(), addr) || slices.Contains(listers()[addr], name)
	}
	owners, located := NewOwners(ranges, blocks, nil), make(Locations, len(claimants))
	for addr, names := range claimants {
		slices.Sort(names)
		owner := nodes[owners.Of(addr)]
		if owner != nil && !slices.Contains(names, owner.Name) {
			if slices.Contains(owner.Published.Gateways, addr) || lists(owner.Name, addr) {
				continue
			}
		}
		located[addr] = names[0]
		if len(names) > 1 {
			located[addr] = names[max(0, slices.IndexFunc(names, func(name string) bool { return lists(name, addr) }))]
		}
	}
	return located
}

func nodesByPodAddress(pods []*Pod, wanted map[netip.Addr][]string) map[netip.Addr][]string {
	nodes := map[netip.Addr][]string{}
	for _, pod := range pods {
		for _, addr := range pod.Addrs {
			if wanted[addr] != nil && !pod.HostNetwork {
				nodes[addr] = append(nodes[addr], pod.Node)
			}
		}
	}
	return nodes
}

// Owners say which node an address is routed to. That node decides who holds it.
type Owners struct {
	located Locations
	blocks  map[netip.Prefix]string
	lengths []int // of the blocks' prefixes
}

// NewOwners leaves out the blocks of other ranges.
func NewOwners(ranges []netip.Prefix, blocks []*Block, located Locations) Owners {
	o := Owners{located: located, blocks: make(map[netip.Prefix]string, len(blocks))}
	for _, b := range blocks {
		if !slices.Contains(ranges, b.Range) {
			continue
		}
		o.blocks[b.CIDR] = b.Node
		if !slices.Contains(o.lengths, b.CIDR.Bits()) {
			o.lengths = append(o.lengths, b.CIDR.Bits())
		}
	}
	return o
}

// Of returns "" for an address that is routed to no node.
func (o Owners) Of(addr netip.Addr) string {
	if name := o.located[addr]; name != "" {
		return name
	}
	for _, bits := range o.lengths {
		block, _ := addr.Prefix(bits) // a length of the other family finds nothing
		if name := o.blocks[block]; name != "" {
			return name
		}
	}
	return ""
}

// Differences yields every address that may have another owner in the two, some more than once.
func (o Owners) Differences(other Owners) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, pair := range [][2]Owners{{o, other}, {other, o}} {
			for addr, name := range pair[0].located {
				if pair[1].located[addr] != name && !yield(addr) {
					return
				}
			}
			for block, name := range pair[0].blocks {
				for addr := block.Addr(); pair[1].blocks[block] != name && block.Contains(addr); addr = addr.Next() {
					if !yield(addr) {
						return
					}
				}
			}
		}
	}
}

// InAny reports whether one of the prefixes has the address.
func InAny(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// HostPrefix returns the /32 or /128 of an address.
func HostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
