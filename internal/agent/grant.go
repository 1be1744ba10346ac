package agent

import (
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/node/grant"
)

func grantOf(plans []blocks.Plan) (shares grant.Grant) {
	for _, p := range plans {
		if len(p.Share.Blocks) > 0 {
			shares = append(shares, p.Share)
		}
	}
	return shares
}

// grant withdraws a spare block, and only then looks for leases in it. ADD does the
// same the other way round, so one of the two always sees the other.
func (n *network) grant(plans []blocks.Plan) error {
	err := grantOf(plans).Save()
	for i, p := range plans {
		if p.Spare == nil || err != nil {
			continue
		}
		var local survey
		local, err = takeSurvey(n.host, n.Ranges)
		if err == nil && !(blocks.Facts{Leased: local.leased()}).LeasedIn(p.Spare.CIDR) {
			n.planners[i].Retire(p.Spare)
		}
		n.replan()
	}
	return err
}

// withdrawLost takes out of the grant what is no longer the node's. It comes before all that
// can fail, so that an agent which gets no further leaves the plugin nothing to duplicate.
func (n *network) withdrawLost() error {
	shares, _ := grant.Load() // one that cannot be read grants nothing
	own, lostGateways := map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	for _, b := range n.cache.Blocks.List() {
		if b.Node == n.Node {
			own[b.CIDR] = true
		} else if share, found := shares.Find(b.CIDR.Addr()); found && b.Range == share.Range() && b.CIDR.Contains(share.Gateway.Addr()) {
			lostGateways[share.Gateway] = true
		}
	}
	var kept grant.Grant
	for _, share := range shares {
		share.Blocks = slices.DeleteFunc(slices.Clone(share.Blocks), func(block netip.Prefix) bool { return !own[block] })
		if len(share.Blocks) > 0 && !lostGateways[share.Gateway] {
			kept = append(kept, share)
		}
	}
	if kept.String() == shares.String() {
		return nil
	}
	slog.Warn("the node has lost blocks, and gives out no more of their addresses")
	return kept.Save()
}
