package planner

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

var (
	prefix, addr = netip.MustParsePrefix, netip.MustParseAddr
	whole        = prefix("10.32.0.0/12")
	here         = config.Config{Node: "here", Ranges: []netip.Prefix{whole}}
)

// laggingPods has published an empty snapshot, and shows the truth only when asked to refresh.
type laggingPods struct {
	reconcile.Output[pods.Snapshot]
	truth pods.Snapshot
	err   error
}

func (l *laggingPods) Refresh() (*pods.Snapshot, error) {
	if l.err != nil {
		return nil, l.err
	}
	l.Publish(new(l.truth))
	return l.Load(), nil
}

type rig struct {
	cluster.Cache
	local     laggingPods
	fresh     reconcile.Output[cluster.Freshness]
	verdict   reconcile.Output[ranges.Verdict]
	installed reconcile.Output[installer.Installed]
	retired   reconcile.Output[[]*cluster.Block]
	out       reconcile.Output[Plan]
	loop      *reconcile.Loop
	stage     reconcile.Output[move.Stage]
	connected bool
}

func newRig() *rig { return newRigWith(here) }

func newRigWith(c config.Config) *rig {
	r := &rig{}
	r.verdict.Publish(&ranges.Verdict{})
	r.fresh.Publish(&cluster.Freshness{HasPods: true})
	r.stage.Publish(&move.Stage{})
	r.loop = New(c, Inputs{
		&r.Nodes, &r.Blocks, &r.Malformed, &r.Pods, &r.OtherPods, &r.fresh, &r.verdict, &r.local, &r.installed, &r.retired, &r.stage,
		func(netip.Addr, func(netip.Addr) bool) bool { return r.connected },
	}, &r.out)
	r.Nodes.Set("here", &cluster.Node{Name: "here"})
	r.local.Publish(&pods.Snapshot{})
	return r
}

func (r *rig) plan(t *testing.T) *Plan {
	t.Helper()
	if err := r.loop.Reconcile(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r.out.Load()
}

func TestTheFirstPlanWaitsForTheInstallAndSeesEveryLeaseFromBeforeIt(t *testing.T) {
	r := newRig()
	if plan := r.plan(t); plan != nil {
		t.Fatalf("it planned %v before the install", plan)
	}
	r.local.truth.Leases = []ipam.Lease{{Addrs: []netip.Addr{addr("10.40.0.70")}}}
	r.installed.Publish(&installer.Installed{})
	if claim := r.plan(t).Ranges[0].Claim; claim != prefix("10.40.0.64/26") {
		t.Errorf("it claims %s, and not the running pod's block", claim)
	}
}

func TestANewGatewayIsChosenOnlyOnceADDCannotTakeIt(t *testing.T) {
	r := newRig()
	r.installed.Publish(&installer.Installed{})
	r.Blocks.Set("lost", &cluster.Block{UID: "1", Revision: 1, CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"})
	r.Blocks.Set("kept", &cluster.Block{UID: "2", Revision: 2, CIDR: prefix("10.32.0.64/26"), Range: whole, Node: "here"})
	before := r.plan(t)
	r.local.truth.Grant = before.Grant()

	r.Blocks.Set("lost", &cluster.Block{UID: "3", Revision: 3, CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "there"})
	if err := r.loop.Reconcile(t.Context()); err == nil || r.out.Load() != before {
		t.Fatalf("with the lost block still granted it planned %v, with the error %v", r.out.Load().Grant(), err)
	}
	r.local.truth = pods.Snapshot{Leases: []ipam.Lease{{Addrs: []netip.Addr{addr("10.32.0.65")}}}}
	if gateway := r.plan(t).Ranges[0].Share.Gateway; gateway != prefix("10.32.0.64/12") {
		t.Errorf("the gateway is %s, and a pod has just taken 10.32.0.65", gateway)
	}
}

func TestNoPlanIsMadeWhileThePodsCannotBeRead(t *testing.T) {
	r := newRig()
	r.installed.Publish(&installer.Installed{})
	before := r.plan(t)
	r.local.err = errors.New("the store is unreadable")
	r.local.Publish(nil)
	if err := r.loop.Reconcile(t.Context()); !errors.Is(err, r.local.err) || r.out.Load() != before {
		t.Errorf("it planned again, with the error %v", err)
	}
}

func TestWithoutThePodsOrTheLeasesAPlanRoutesButClaimsNothing(t *testing.T) {
	for _, lack := range []func(*rig){
		func(r *rig) { r.fresh.Publish(&cluster.Freshness{}) }, func(r *rig) { r.local.truth.LeasesUnknown = true },
	} {
		r := newRig()
		r.installed.Publish(&installer.Installed{})
		r.Blocks.Set("own", &cluster.Block{CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"})
		lack(r)
		if plan := r.plan(t); !plan.Partial || plan.Ranges[0].Claim.IsValid() || len(plan.Ranges[0].Share.Blocks) != 1 {
			t.Errorf("the plan is %+v", plan)
		}
	}
}

func TestARetiredBlockIsDeletedAndNotGranted(t *testing.T) {
	r := newRig()
	r.installed.Publish(&installer.Installed{})
	retired := &cluster.Block{UID: "2", Revision: 2, CIDR: prefix("10.32.0.64/26"), Range: whole, Node: "here"}
	r.Blocks.Set("kept", &cluster.Block{UID: "1", Revision: 1, CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"})
	r.Blocks.Set("retired", retired)
	r.retired.Publish(&[]*cluster.Block{retired})
	plan := r.plan(t)
	deleted := plan.Ranges[0].Delete
	if fmt.Sprint(plan.Grant()[0].Blocks) != "[10.32.0.0/26]" || len(deleted) != 1 || deleted[0] != retired {
		t.Errorf("it grants %v, and deletes %v", plan.Grant(), deleted)
	}
}

func TestANodeWithAnotherRangePlansOnlyToGiveBackWhatItClaimed(t *testing.T) {
	r := newRig()
	r.Nodes.Set("first", &cluster.Node{Name: "first"})
	theirs := prefix("10.244.0.0/16")
	r.Blocks.Set("oldest", &cluster.Block{UID: "1", Revision: 1, CIDR: prefix("10.244.0.0/26"), Range: theirs, Node: "first"})
	r.Blocks.Set("ours", &cluster.Block{UID: "2", Revision: 2, CIDR: prefix("10.32.0.0/26"), Range: whole, Node: "here"})
	if plan := r.plan(t); len(plan.Ranges) != 0 || len(plan.Swept) != 1 || plan.Swept[0].UID != "2" {
		t.Errorf("the plan is %+v", plan)
	}
}

func TestEachStalePodIsListedOnceWithItsCause(t *testing.T) {
	veth := func(address, gateway string) node.HostVeth {
		segment := node.Segment{Bridge: "weave", Gateways: []netip.Prefix{prefix(gateway)}}
		return node.HostVeth{Link: netutil.Link{AltNames: []string{"weave-" + address}}, Label: node.Label{Segment: segment}}
	}
	local := &pods.Snapshot{
		Leases:    []ipam.Lease{{Holder: ipam.Holder{Pod: "a/lost"}, Addrs: []netip.Addr{addr("10.32.1.2")}}},
		HostVeths: []node.HostVeth{veth("10.32.0.2", "10.32.0.1/12"), veth("10.32.0.3", "10.32.9.1/12"), veth("10.32.1.2", "10.32.1.1/12")},
		Foreign:   map[netip.Addr]netutil.Link{addr("10.32.0.4"): {}},
	}
	all := []*cluster.Pod{
		{Namespace: "a", Name: "flannel", Node: "here", Addrs: []netip.Addr{addr("10.244.0.2"), addr("fd00::2")}},
		{Namespace: "a", Name: "host", Node: "here", HostNetwork: true, Addrs: []netip.Addr{addr("192.0.2.1")}},
		{Namespace: "a", Name: "far", Node: "there", Addrs: []netip.Addr{addr("10.244.1.2")}},
	}
	plans := []blocks.Plan{{Range: whole, Share: grant.Share{Gateway: prefix("10.32.0.1/12")}, Lost: []netip.Addr{addr("10.32.1.2")}}}
	const want = "[{ 10.32.0.3 its gateway is no longer the node's} { 10.32.0.4 an earlier network attached it} " +
		"{a/lost 10.32.1.2 its block belongs to another node now} {a/flannel 10.244.0.2 its address is outside the cluster's range}]"
	if got := fmt.Sprint(findStalePods(here, all, local, &Plan{Ranges: plans, AllRanges: here.Ranges})); got != want {
		t.Errorf("got %s", got)
	}
}
