package planner

import (
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/installer"
	"weave-cni/ipam"
)

var fixedAddrs = []netip.Addr{addr("10.47.0.5")}

func newFixedRig(c config.Config, published []cluster.FixedAddress) *rig {
	r := newRigWith(c)
	r.installed.Publish(&installer.Installed{})
	r.Blocks.Set("own", &cluster.Block{UID: "1", CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"})
	r.Nodes.Set("here", &cluster.Node{Name: "here", Published: cluster.Published{Fixed: published}})
	return r
}

func TestAFixedAddressIsClaimedUntilBothItsGrantAndItsLeaseAreGone(t *testing.T) {
	c := here
	c.FixedRanges = []netip.Prefix{prefix("10.47.0.0/16")}
	r := newFixedRig(c, nil)
	check := func(step, want string) *Plan {
		t.Helper()
		plan := r.plan(t)
		if got := fmt.Sprint(len(plan.Fixed), plan.Grant()[0].FixedRange, plan.Grant()[0].Fixed); got != want {
			t.Fatalf("%s: the claims and the grant are %s, want %s", step, got, want)
		}
		return plan
	}
	r.Pods.Set("a/vm", &cluster.Pod{Namespace: "a", Name: "vm", UID: "1", Node: "here", Fixed: &cluster.FixedRequest{Addrs: fixedAddrs}})
	claims := check("a new Pod", "1 10.47.0.0/16 []").Fixed
	r.Nodes.Set("here", &cluster.Node{Name: "here", Published: cluster.Published{Fixed: claims}})
	r.local.truth.Grant = check("the claim is seen", "1 10.47.0.0/16 [{10.47.0.5 a/vm 1 }]").Grant()
	r.Pods.Set("a/vm", nil)
	r.local.truth.Grant = check("the Pod is deleted by force", "1 10.47.0.0/16 []").Grant()
	r.local.truth.Leases = []ipam.Lease{{Addrs: fixedAddrs}}
	if claim := check("an ADD was under way", "1 10.47.0.0/16 []").Ranges[0].Claim; claim.Overlaps(c.FixedRanges[0]) {
		t.Errorf("it claims the block %s for that lease", claim)
	}
	r.local.truth.Leases = nil
	check("the DEL", "0 10.47.0.0/16 []")
}

func TestARunningPodKeepsItsFixedAddressWhenTheSettingGoes(t *testing.T) {
	r := newFixedRig(here, []cluster.FixedAddress{{Addr: fixedAddrs[0], Pod: "a/vm", UID: "1"}})
	r.local.truth.Leases = []ipam.Lease{{Addrs: fixedAddrs}}
	if plan := r.plan(t); len(plan.Fixed) != 1 || plan.Fixed[0].Pod != "a/vm" || plan.Located[fixedAddrs[0]] != "here" {
		t.Errorf("it claims %v, and locates %v", plan.Fixed, plan.Located)
	}
}
