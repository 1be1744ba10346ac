package blocks

import (
	"net/netip"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// Facts are what a node knows. The addresses may be of any range.
type Facts struct {
	Now      time.Time
	Blocks   []*cluster.Block
	Nodes    map[string]*cluster.Node
	Granted  grant.Grant         // read before Leased, so any later lease is in one of its blocks
	Leased   map[netip.Addr]bool // to pods that we attached
	Foreign  map[netip.Addr]bool // held here by pods that an earlier network attached
	Remote   []netip.Addr        // held by Pods on other nodes
	Gateways []netip.Addr        // that the node has had, the likeliest first
}

// LeasedIn reports whether a pod that we attached has an address in the block.
func (f Facts) LeasedIn(block netip.Prefix) bool {
	for addr := range f.Leased {
		if block.Contains(addr) {
			return true
		}
	}
	return false
}

func (f Facts) heldHere(addr netip.Addr) bool { return f.Leased[addr] || f.Foreign[addr] }
