package blocks

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// KeepOwn leaves out the blocks that are not the node's, and any share whose gateway another node has now.
func KeepOwn(node string, shares grant.Grant, all []*cluster.Block) (kept grant.Grant) {
	for _, share := range shares {
		own, gatewayLost := map[netip.Prefix]bool{}, false
		for _, b := range all {
			if b.Node == node {
				own[b.CIDR] = true
			} else if b.CIDR.Contains(share.Gateway.Addr()) && b.Range == share.Range() {
				gatewayLost = true
			}
		}
		share.Blocks = slices.DeleteFunc(slices.Clone(share.Blocks), func(block netip.Prefix) bool { return !own[block] })
		if len(share.Blocks) > 0 && !gatewayLost {
			kept = append(kept, share)
		}
	}
	return kept
}

// HasLost reports whether [KeepOwn] would leave anything out.
func HasLost(node string, shares grant.Grant, all []*cluster.Block) bool {
	return KeepOwn(node, shares, all).String() != shares.String()
}
