package blocks

import (
	"net/netip"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// Facts is what a node knows. Its addresses may be of any range.
type Facts struct {
	Now       time.Time
	Blocks    []*cluster.Block
	Nodes     map[string]*cluster.Node
	Granted   grant.Grant         // as it was before Leased was read, so no later lease is outside both
	Leased    map[netip.Addr]bool // to pods that we attached
	Strangers map[netip.Addr]bool // held here by pods that we did not
	Elsewhere []netip.Addr        // held by Pods on other nodes
	Gateways  []netip.Addr        // that the node has had, the likeliest first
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

func (f Facts) heldHere(addr netip.Addr) bool { return f.Leased[addr] || f.Strangers[addr] }
