package blocks

import (
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// Facts are what a node knows. The addresses may be of any range.
type Facts struct {
	Now     time.Time
	Partial bool // the Pods or the leases are not known, so some addresses may only look free
	Blocks  []*cluster.Block
	Nodes   map[string]*cluster.Node
	Void    []netip.Prefix      // ranges whose blocks do not set the cluster's range
	Others  []netip.Prefix      // the cluster's other ranges, whose blocks are in use
	Located cluster.Locations   // the addresses that have host routes, and so may be in any node's block
	Old     []netip.Addr        // held here for old pods, and kept whatever becomes of their blocks
	Blocked []netip.Prefix      // cannot be claimed, since malformed objects have their names
	Granted grant.Grant         // read before Leased, so a lease that Leased misses is in a granted block
	Leased  map[netip.Addr]bool // held here by pods that our plugin attached
	Foreign map[netip.Addr]bool // held here by pods that an earlier network attached
	Host    map[netip.Addr]bool // held by the node itself, so the plugin skips them
	Remote  []netip.Addr        // held on other nodes, outside their blocks
	// KnowsPods means that Remote has the addresses of the Pods of deleted Nodes too.
	KnowsPods bool
	Gateways  []netip.Addr // the node's earlier gateways, in order of preference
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

func (f Facts) heldHere(addr netip.Addr) bool {
	return f.Leased[addr] || f.Foreign[addr] || slices.Contains(f.Old, addr)
}
