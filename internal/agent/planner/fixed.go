package planner

import (
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/node/grant"
)

// planFixed adds the claims on fixed addresses to a plan. A pod keeps its own even if WEAVE_FIXED_RANGE no longer has it.
func (p *controller) planFixed(plan *Plan, own []*cluster.Pod, local *pods.Snapshot) {
	if len(p.config.FixedRanges) == 0 && !p.fixed.HasClaims() && len(plan.self(p.config.Node).Published.Fixed) == 0 {
		return
	}
	facts := blocks.FixedFacts{Now: time.Now(), Nodes: plan.Nodes, Owners: cluster.NewOwners(plan.AllRanges, plan.Blocks, nil)}
	if !plan.Partial {
		facts.Pods = own
	}
	for _, share := range local.Grant {
		for _, f := range share.Fixed {
			if f.Pod != "" {
				facts.Granted = append(facts.Granted, cluster.FixedAddress{Addr: f.Addr, Pod: f.Pod, UID: f.UID})
			}
		}
	}
	claimed := map[netip.Addr]cluster.FixedAddress{}
	for _, claim := range slices.Concat(plan.self(p.config.Node).Published.Fixed, p.out.Value().Fixed) {
		claimed[claim.Addr] = claim
	}
	for addr := range local.Leased() {
		if claim, isClaimed := claimed[addr]; isClaimed {
			facts.Leased = append(facts.Leased, claim)
		}
	}
	publish, tell := p.fixed.Plan(facts)
	plan.Fixed = publish
	for i := range plan.Ranges {
		share := &plan.Ranges[i].Share
		share.FixedRange = cluster.RangeOfFamily(p.config.FixedRanges, plan.Ranges[i].Range.Addr())
		for _, f := range tell {
			if plan.Ranges[i].Range.Contains(f.Addr) {
				share.Fixed = append(share.Fixed, f)
			}
		}
	}
	if !plan.Partial && len(facts.Granted) > countGranted(tell) { // the claim can go once the grant has changed, which nothing reports
		p.loop.Trigger(releaseInterval)
	}
}

const releaseInterval = 100 * time.Millisecond

func countGranted(all []grant.Fixed) (count int) {
	for _, f := range all {
		if f.Pod != "" {
			count++
		}
	}
	return count
}
