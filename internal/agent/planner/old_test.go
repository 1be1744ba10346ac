package planner

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/netutil"
)

var previous = prefix("10.244.0.0/16")

func hostVeth(address, gateway string, mtu int, isAdopted bool) node.HostVeth {
	label := node.Label{Segment: node.Segment{Bridge: "weave", Gateways: []netip.Prefix{prefix(gateway)}}, Adopted: isAdopted}
	return node.HostVeth{Link: netutil.Link{Name: "to-" + address, MTU: mtu, AltNames: []string{"weave-" + address}}, Label: label}
}

func TestBesideTheOldNetworkAPlanPublishesItsPodsAndClaimsNothing(t *testing.T) {
	r := newRig()
	old := move.Host{Gateways: []netip.Prefix{prefix("10.40.0.0/12")}, MTU: 1376}
	r.local.truth = pods.Snapshot{OldBridge: 7, Foreign: map[netip.Addr]netutil.Link{
		addr("10.40.0.2"): {Master: 7}, addr("10.40.0.9"): {Master: 8}, // another bridge's
	}}
	for _, want := range []struct{ state, addrs string }{
		{api.MoveFinishing, "[10.40.0.0 10.40.0.2]"}, {api.MoveStopped, "[10.33.0.1 10.40.0.0 10.40.0.2]"},
	} {
		r.stage.Publish(&move.Stage{Move: api.Move{State: want.state}, Beside: true, Old: old})
		plan := r.plan(t)
		if fmt.Sprint(plan.Old.Addrs) != want.addrs || plan.Old.MTU != 1376 || plan.Ranges[0].Claim.IsValid() || len(plan.Grant()) > 0 {
			t.Errorf("%s: the plan is %+v", want.state, plan)
		}
		r.local.truth.Foreign = map[netip.Addr]netutil.Link{addr("10.40.0.2"): {Master: 7}, addr("10.33.0.1"): {Master: 7}}
	}
}

func TestAdoptedPodsKeepTheirAddressesAndTheirSubnetsBroadcast(t *testing.T) {
	local := &pods.Snapshot{HostVeths: []node.HostVeth{
		hostVeth("10.244.1.2", "10.244.1.1/24", 1450, true), hostVeth("10.40.0.2", "10.40.0.0/12", 1376, true),
		hostVeth("10.32.0.2", "10.32.0.1/12", 1300, false),
	}}
	const want = "{[] [] [10.40.0.2 10.244.1.2 10.244.1.255] [to-10.244.1.2 to-10.40.0.2] 1376}"
	if got := fmt.Sprint(adopted(local, []netip.Prefix{whole, previous}).sorted()); got != want {
		t.Errorf("got %s", got)
	}
}

// gatewayFacts are those of a node with a new gateway, one that another network had, and one of an earlier range. It has no pods.
func only(pod cluster.Pod) func() []*cluster.Pod {
	return func() []*cluster.Pod { return []*cluster.Pod{&pod} }
}

func gatewayFacts() oldFacts {
	last := &Plan{Old: Old{Addrs: []netip.Addr{addr("10.40.0.0")}}}
	last.Ranges = []blocks.Plan{{Share: grant.Share{Gateway: prefix("10.32.0.1/12"), Blocks: []netip.Prefix{prefix("10.32.0.0/26")}}}}
	return oldFacts{
		pods: only(cluster.Pod{}),
		self: "here", last: last,
		plan: &Plan{
			AllRanges: []netip.Prefix{whole, previous}, Others: []netip.Prefix{previous},
			Blocks: []*cluster.Block{{Node: "here", CIDR: prefix("10.244.0.0/26"), Range: previous}},
		},
		local: &pods.Snapshot{BridgeAddrs: []netip.Prefix{prefix("10.32.0.1/12"), prefix("10.40.0.0/12"), prefix("10.244.0.1/16")}},
	}
}

func TestAnOldGatewayGoesWithTheLastThatNeedsIt(t *testing.T) {
	const both = "[10.40.0.0/12 10.244.0.1/16] [10.40.0.0]"
	far := []netip.Addr{addr("10.33.0.2")}
	with := func(veth node.HostVeth) func(*oldFacts) {
		return func(f *oldFacts) { f.local.HostVeths = []node.HostVeth{veth} }
	}
	for name, c := range map[string]struct {
		change func(*oldFacts)
		want   string // the gateways, and the addresses to publish
	}{
		"only a new pod":     {with(hostVeth("10.32.0.2", "10.32.0.1/12", 0, false)), "[] []"},
		"an adopted pod":     {with(hostVeth("10.40.0.2", "10.40.0.0/12", 0, true)), "[10.40.0.0/12] [10.40.0.0 10.40.0.2]"},
		"an earlier range's": {with(hostVeth("10.244.0.2", "10.244.0.1/16", 0, false)), "[10.244.0.1/16] []"},
		"no new gateway yet": {func(f *oldFacts) { f.last.Ranges = nil }, both},
		"unknown pods":       {func(f *oldFacts) { f.plan.Partial = true }, both},
		"a restart": {func(f *oldFacts) {
			f.plan.Nodes, f.last = map[string]*cluster.Node{"here": {Published: cluster.Published{OldAddrs: f.last.Old.Addrs}}}, &Plan{}
		}, both},
		"a connection to a pod":                {func(f *oldFacts) { f.pods = only(cluster.Pod{Addrs: far}) }, both},
		"a connection to a host":               {func(f *oldFacts) { f.pods = only(cluster.Pod{Addrs: far, HostNetwork: true}) }, "[] []"},
		"a connection, and no Pods to tell by": {func(f *oldFacts) { f.pods = nil }, both},
	} {
		k := gatewayKeeper{isConnected: func(_ netip.Addr, isPod func(netip.Addr) bool) bool { return isPod(far[0]) }}
		f := gatewayFacts()
		c.change(&f)
		if old := k.keepOld(f, time.Now()); fmt.Sprint(old.Gateways, old.Addrs) != c.want {
			t.Errorf("%s: it keeps %v, and publishes %v", name, old.Gateways, old.Addrs)
		}
	}
}

func TestConnectionsAreNotReadForEveryPlan(t *testing.T) {
	connected, start := true, time.Now()
	k := gatewayKeeper{isConnected: func(netip.Addr, func(netip.Addr) bool) bool { return connected }}
	k.keepOld(gatewayFacts(), start)
	connected = false
	soon, later := k.keepOld(gatewayFacts(), start.Add(reconcile.Resync/4)), k.keepOld(gatewayFacts(), start.Add(reconcile.Resync/2))
	if len(soon.Gateways) != 2 || len(later.Gateways) != 0 {
		t.Errorf("it keeps %v, and later %v", soon.Gateways, later.Gateways)
	}
}

func TestANodeNamesAnotherRangeWhileItIsToldToOrHoldsAnythingInIt(t *testing.T) {
	others := []netip.Prefix{previous}
	for name, c := range map[string]struct {
		previous []netip.Prefix
		old      Old
		want     int
	}{
		"it only routes it": {nil, Old{Addrs: []netip.Addr{addr("10.40.0.2")}}, 0},
		"its setting":       {others, Old{}, 1},
		"a block":           {nil, Old{Blocks: []netip.Prefix{prefix("10.244.0.0/26")}}, 1},
		"an adopted pod":    {nil, Old{Addrs: []netip.Addr{addr("10.244.0.2")}}, 1},
	} {
		got := rangeChanges(here.Ranges, c.previous, others, c.old)
		if len(got) != c.want || (len(got) > 0 && got[0] != cluster.RangeChange{Range: whole, Previous: previous}) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestANodeGivesUpItsBlockThatOverlapsAnOlderOneAndLeavesOthersTheirs(t *testing.T) {
	r, small := newRig(), []netip.Prefix{prefix("10.32.0.0/24")}
	r.installed.Publish(&installer.Installed{})
	r.verdict.Publish(&ranges.Verdict{Void: small, Others: small})
	r.Nodes.Set("there", &cluster.Node{Name: "there", Published: cluster.Published{Pods: &cluster.PodSummary{}}})
	r.Blocks.Replace(map[string]*cluster.Block{
		"a": {UID: "1", Revision: 1, CIDR: prefix("10.32.0.16/28"), Range: small[0], Node: "there"},
		"b": {UID: "2", Revision: 2, CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"},
		"c": {UID: "3", Revision: 3, CIDR: prefix("10.32.0.64/26"), Range: whole, Node: "here"},
		"d": {UID: "4", Revision: 4, CIDR: prefix("10.32.0.80/28"), Range: small[0], Node: "there"},
	})
	plan := r.plan(t)
	granted := fmt.Sprint(plan.Grant()[0].Blocks)
	if granted != "[10.32.0.64/26]" || len(plan.Swept) != 1 || plan.Swept[0].UID != "2" || len(plan.Blocks) != 2 {
		t.Errorf("it grants %v, sweeps %v, and routes %v", granted, plan.Swept, plan.Blocks)
	}
}
