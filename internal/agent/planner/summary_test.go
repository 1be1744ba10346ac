package planner

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/usertext"
	"weave-cni/netutil"
)

func podAt(node, address string) *cluster.Pod {
	return &cluster.Pod{Node: node, Addrs: []netip.Addr{netip.MustParseAddr(address)}}
}

func TestANodePublishesOnlyTheAddressesThatOthersCouldNotPlace(t *testing.T) {
	disputed, adopted := podAt("here", "10.32.0.6"), podAt("here", "10.32.9.1")
	plan := &Plan{
		AllRanges: here.Ranges, Blocks: []*cluster.Block{{Node: "here", CIDR: netip.MustParsePrefix("10.32.0.0/26")}},
		Old: Old{Addrs: adopted.Addrs}, Nodes: map[string]*cluster.Node{"thief": {Published: cluster.Published{OldAddrs: disputed.Addrs}}},
	}
	ofHost := podAt("here", "10.32.9.4")
	ofHost.HostNetwork = true
	own := []*cluster.Pod{podAt("here", "10.32.0.5"), disputed, adopted, podAt("here", "10.32.9.2"), podAt("here", "192.0.2.1"), ofHost}
	local := &pods.Snapshot{Foreign: map[netip.Addr]netutil.Link{netip.MustParseAddr("10.32.9.3"): {}}}
	if got := fmt.Sprint(summarize("here", plan, nil, own, local).Strays); got != "[10.32.0.6 10.32.9.2 10.32.9.3]" {
		t.Errorf("got %s", got)
	}
}

func TestOthersPodsCountWhereTheirNodesBlocksDoNotAccountForThem(t *testing.T) {
	whole, summary := here.Ranges[0], &cluster.PodSummary{Strays: podAt("", "10.32.4.1").Addrs}
	plan := &Plan{
		AllRanges: here.Ranges,
		Blocks: []*cluster.Block{
			{Node: "there", Range: whole, CIDR: netip.MustParsePrefix("10.32.1.0/26")},
			{Node: "deleted", Range: whole, CIDR: netip.MustParsePrefix("10.32.2.0/26")},
		},
		Nodes: map[string]*cluster.Node{"there": {Published: cluster.Published{Pods: summary}}},
	}
	others := []*cluster.Pod{podAt("there", "10.32.1.1"), podAt("deleted", "10.32.2.1"), podAt("there", "10.32.3.1")}
	got := heldElsewhere("here", plan, others)
	if slices.SortFunc(got, netip.Addr.Compare); usertext.Join(got, " ") != "10.32.2.1 10.32.3.1 10.32.4.1" {
		t.Errorf("got %s", got)
	}
}

func TestNothingIsClaimedWhileANodeDoesNotTellAndItsPodsAreUnknown(t *testing.T) {
	r := newRig()
	r.installed.Publish(&installer.Installed{})
	want := func(after string, partial, needsPods bool) {
		t.Helper()
		if plan := r.plan(t); plan.Partial != partial || plan.NeedsOtherPods != needsPods || plan.Pods == nil {
			t.Fatalf("after %s: %+v", after, plan)
		}
	}
	r.Nodes.Set("old", &cluster.Node{Name: "old"})
	want("a node of the first release", true, true)
	r.fresh.Publish(&cluster.Freshness{HasPods: true, HasOtherPods: true})
	want("the list of Pods", false, true)
	r.Nodes.Set("old", &cluster.Node{Name: "old", Published: cluster.Published{Pods: &cluster.PodSummary{}}})
	want("its upgrade", false, false)
}
