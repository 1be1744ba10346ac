package datapath

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/api"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/netutil"
)

var (
	prefix, addr = netip.MustParsePrefix, netip.MustParseAddr
	whole        = prefix("10.32.0.0/12")
	devices      = links{bridge: 1, vxlan: vxlan.Links{Unicast: 2, Flood: 3}}
)

// A rig is a controller on a node with one block, one spare block and one peer. It records what reaches the kernel.
type rig struct {
	controller
	plan         reconcile.Output[planner.Plan]
	probed       reconcile.Output[paths.Probes]
	keys         reconcile.Output[encryption.Keys]
	applied      *State
	planned      *multicast.Plan
	reports      cluster.Store[cluster.MulticastReport]
	err          error
	hasWireGuard bool
}

func (r *rig) recall(map[string]*cluster.Node) (map[string]paths.Kind, bool) {
	return nil, r.hasWireGuard
}
func (r *rig) readSessions() map[cluster.Key]paths.Session { return nil }
func (r *rig) apply(s *State, groups *multicast.Plan) error {
	r.applied, r.planned = s, groups
	return r.err
}
func (r *rig) floodSerial() int  { return 1 }
func (r *rig) isUserspace() bool { return false }

func newRig() *rig {
	r, endpoint, installed := &rig{}, &reconcile.Output[underlay.Endpoint]{}, &reconcile.Output[installer.Installed]{}
	r.config, r.out = config.Config{Node: "here", Port: cluster.DefaultPort, Ranges: []netip.Prefix{whole}}, &reconcile.Output[Status]{}
	r.in = Inputs{Plan: &r.plan, Underlay: endpoint, Installed: installed, Keys: &r.keys, Probes: &r.probed}
	r.in.LinkProbes, r.network = &reconcile.Output[paths.LinkProbes]{}, r
	r.in.Reports, r.in.Freshness = &r.reports, &reconcile.Output[cluster.Freshness]{}
	r.groups = groupPlanner{in: r.in, out: &reconcile.Output[Multicast]{}, canFilter: true}
	r.keys.Publish(&encryption.Keys{})
	endpoint.Publish(&underlay.Endpoint{Addr: addr("192.0.2.1"), PodMTU: 1450})
	installed.Publish(&installer.Installed{NetworkName: "weave"})
	published := cluster.Published{MTU: 1400, Gateways: []netip.Addr{addr("10.33.0.1")}}
	r.plan.Publish(&planner.Plan{
		Ranges: []blocks.Plan{{
			Share: grant.Share{Gateway: prefix("10.32.0.1/12"), Blocks: []netip.Prefix{prefix("10.32.0.0/26")}},
			Spare: &cluster.Block{CIDR: prefix("10.32.0.64/26")},
		}},
		Nodes:  map[string]*cluster.Node{"peer": {Name: "peer", Addrs: []netip.Addr{addr("192.0.2.2")}, Published: published}},
		Blocks: []*cluster.Block{{Node: "peer", Range: whole, CIDR: prefix("10.33.0.0/26")}},
	})
	return r
}

func (r *rig) run(t *testing.T) *Status {
	t.Helper()
	if err := r.reconcile(t.Context()); !errors.Is(err, r.err) {
		t.Fatal(err)
	}
	return r.out.Load()
}

func TestEveryBlockIsRoutedAndTheRestOfTheRangeIsUnreachable(t *testing.T) {
	status := newRig().run(t)
	var routes []string
	for r := range maps.Keys(wantedEntries(&status.State, devices).routes) {
		routes = append(routes, fmt.Sprint(r.Dst, r.Link, r.Refuses, r.Protocol))
	}
	slices.Sort(routes)
	want := []string{"10.32.0.0/12 0 true 87", "10.32.0.0/26 1 false 87", "10.32.0.64/26 1 false 87", "10.33.0.0/26 2 false 87"}
	if !slices.Equal(routes, want) || status.MTU != 1400 {
		t.Errorf("the routes are %q, and the MTU is %d", routes, status.MTU)
	}
}

func TestAPodThatComesChangesNothingInTheKernelAndABlockDoes(t *testing.T) {
	r := newRig()
	r.run(t)
	before, plan := r.applied, r.plan.Value()
	plan.Ranges = slices.Clone(plan.Ranges)
	plan.Ranges[0].Used++
	r.plan.Publish(new(plan))
	if status := r.run(t); r.applied != before || status.Plan != r.plan.Load() {
		t.Errorf("the same state was applied: %t; the status has the new plan: %t", r.applied == before, status.Plan == r.plan.Load())
	}
	plan.Blocks = nil
	r.plan.Publish(new(plan))
	if r.run(t); r.applied == before {
		t.Error("the routes of a block that has gone stay")
	}
}

func TestAProbeThatChangesNoPathChangesNothingInTheKernel(t *testing.T) {
	r := newRig()
	target, before := r.run(t).Paths[0].Target, r.applied
	r.probed.Publish(&paths.Probes{Results: map[paths.Target]paths.Result{target: {State: api.Established}}})
	if state := r.run(t).Paths[0].State; state != api.Established || r.applied != before {
		t.Errorf("the path is %s; the same state was applied: %t", state, r.applied == before)
	}
}

func TestAPathWhoseLinkIsMissingGetsNoRoute(t *testing.T) {
	path := newRig().run(t).Paths[0]
	for _, path.Kind = range []paths.Kind{paths.None, paths.Direct, paths.WireGuard} {
		if routes, _ := entriesFor(path, devices); len(routes) > 0 {
			t.Errorf("%v: got %v", path.Kind, routes)
		}
	}
}

func TestWireGuardStaysUntilThePeersHaveHadTimeToSeeTheKeyGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.hasWireGuard = true
		self := &cluster.Node{Name: "here", Published: cluster.Published{Encryption: &cluster.Encryption{}}}
		r.plan.Load().Nodes["here"] = self
		var seen []Usage
		for step := range 4 {
			if step == 2 {
				self.Published.Encryption = nil
			}
			seen = append(seen, r.run(t).WireGuard)
			time.Sleep(drainTimeout + time.Second)
		}
		if !slices.Equal(seen, []Usage{Draining, Draining, Draining, Unused}) {
			t.Errorf("got %v", seen)
		}
	})
}

func TestTheStatusRemembersThatTheNodeWasInSync(t *testing.T) {
	r, failure := newRig(), errors.New("no")
	var seen []string
	for _, r.err = range []error{failure, nil, failure} {
		status := r.run(t)
		seen = append(seen, fmt.Sprint(status.InSync, status.WasInSync))
	}
	if want := []string{"false false", "true true", "false true"}; !slices.Equal(seen, want) {
		t.Errorf("got %q", seen)
	}
}

func TestAPlanWithNoRangesLeavesTheKernelAlone(t *testing.T) {
	r := newRig()
	r.run(t)
	r.applied = nil
	r.plan.Publish(&planner.Plan{})
	if r.run(t).Active() || r.applied != nil {
		t.Errorf("it applied %+v", r.applied)
	}
}

func TestOnlyChangesThatCouldDamageOurRoutesCount(t *testing.T) {
	const ourRoute, theirs = node.RouteProtocol, 4
	ours := devices
	ours.wireGuard, ours.direct = 5, 6
	for change, want := range map[netwatch.Change]bool{
		{}: true,
		{Object: netwatch.Route, Protocol: ourRoute}:                     true,
		{Object: netwatch.Route, Protocol: ourRoute, Added: true}:        false,
		{Object: netwatch.Route, Protocol: ourRoute, Replaced: true}:     false,
		{Object: netwatch.Route, Protocol: theirs}:                       false,
		{Object: netwatch.Route, Protocol: theirs, Replaced: true}:       true,
		{Object: netwatch.Neighbour, Link: 3}:                            true,
		{Object: netwatch.Neighbour, Link: 3, Added: true}:               true,
		{Object: netwatch.Neighbour, Link: 1}:                            false,
		{Object: netwatch.Address, Link: 1}:                              true,
		{Object: netwatch.Link, Link: 2, Added: true}:                    true,
		{Object: netwatch.Link, Link: 5}:                                 true,
		{Object: netwatch.Neighbour, Link: 6, Addr: addr("10.33.0.1")}:   true,
		{Object: netwatch.Neighbour, Link: 6, Addr: addr("192.0.2.254")}: false,
		{Object: netwatch.Link, Link: 9}:                                 false,
	} {
		if got := couldDamage(change, ours, []netip.Prefix{whole}); got != want {
			t.Errorf("%+v: got %t", change, got)
		}
	}
}

func TestANextHopThatPassesToAnotherNodeIsNotDeleted(t *testing.T) {
	hop, peer := addr("10.33.0.1"), addr("192.0.2.2")
	gone, forwarding := netutil.Neighbour{Addr: addr("10.34.0.1")}, netutil.Neighbour{Addr: peer, MAC: [6]byte{1}, Forwarding: true}
	have := entries{neighbours: map[netutil.Neighbour]bool{{Addr: hop, MAC: [6]byte{1}}: true, gone: true, forwarding: true}}
	want := entries{neighbours: map[netutil.Neighbour]bool{{Addr: hop, MAC: [6]byte{2}}: true, {Addr: peer, Forwarding: true}: true}}
	if got := obsoleteNeighbours(have, want); len(got) != 2 || !slices.Contains(got, gone) || !slices.Contains(got, forwarding) {
		t.Errorf("it deletes %v", got)
	}
}

func TestAnotherNetworksGatewayGoesOnlyAtTheStartAndIfUnused(t *testing.T) {
	s := &State{Ranges: []netip.Prefix{whole}, Gateways: []netip.Prefix{prefix("10.32.0.1/12")}}
	veths := []node.HostVeth{{Label: node.Label{Segment: node.Segment{Gateways: []netip.Prefix{prefix("10.1.0.1/24")}}}}}
	for address, want := range map[string]string{ // while starting, and later
		"10.32.0.1/12": "false false", "10.40.0.1/12": "true true", "10.1.0.1/24": "false false", "10.2.0.1/24": "true false",
	} {
		if got := fmt.Sprint(isStaleGateway(prefix(address), s, true, veths), isStaleGateway(prefix(address), s, false, nil)); got != want {
			t.Errorf("%s: stale is %s, want %s", address, got, want)
		}
	}
}

func TestOnlyOurRoutesThatMayHideTheAPIAreDeleted(t *testing.T) {
	for route, want := range map[netutil.Route]bool{
		{Dst: whole, Refuses: true, Protocol: node.RouteProtocol}:                    false,
		{Dst: prefix("10.64.0.0/10"), Refuses: true, Protocol: node.RouteProtocol}:   true,
		{Dst: prefix("192.168.0.0/16"), Refuses: true, Protocol: node.RouteProtocol}: true,
		{Dst: prefix("192.168.0.0/26"), Protocol: node.RouteProtocol}:                false,
		{Dst: prefix("10.96.0.0/26"), Protocol: node.RouteProtocol}:                  true,
		{Dst: prefix("10.64.0.0/10"), Refuses: true}:                                 false,
	} {
		if got := mayBlockAPI(route, []netip.Prefix{whole}, []netip.Addr{addr("10.96.0.1")}); got != want {
			t.Errorf("%+v: got %t", route, got)
		}
	}
}
