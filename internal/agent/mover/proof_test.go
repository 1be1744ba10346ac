package mover

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

var whole, gateway, pod = netip.MustParsePrefix("10.32.0.0/12"), netip.MustParseAddr("10.40.0.0"), netip.MustParseAddr("10.40.0.1")

// A rig is the node "here", whose turn it is to switch. Its peer "there" listens, and has one pod.
type rig struct {
	cluster.Cache
	routed reconcile.Output[datapath.Status]
	out    Outputs
	loop   *reconcile.Loop

	old     api.OldNetwork
	probe   paths.Result
	answers func(byTunnel, hasSwitched bool) bool // the pod; the gateway always does
	hasSent bool
}

func newRig() *rig {
	r := &rig{probe: paths.Result{State: api.Established}, answers: func(bool, bool) bool { return true }}
	var fresh reconcile.Output[cluster.Freshness]
	var policy reconcile.Output[enforcer.Status]
	fresh.Publish(&cluster.Freshness{Synced: true})
	policy.Publish(&enforcer.Status{})
	r.order("1")
	r.setNode("here")
	r.setNode("there", gateway, pod)
	r.loop = New(config.Config{Node: "here", MoveFrom: api.WeaveNet, Ranges: []netip.Prefix{whole}}, Node{
		Find:     func() (move.Host, netip.Prefix) { return move.Host{}, whole },
		Inspect:  func() api.OldNetwork { return r.old },
		Prepare:  func(move.Host) error { return nil },
		HasEnded: func() bool { return false },
		Ping: func(addr netip.Addr, byTunnel bool) bool {
			return addr != pod || r.answers(byTunnel, r.routed.Value().Stage.Sending)
		},
	}, Inputs{
		Orders: &r.Orders, Nodes: &r.Nodes, Pods: &r.Pods, OtherPods: &r.OtherPods, Freshness: &fresh, Policy: &policy, Datapath: &r.routed,
		Probes: &reconcile.Output[paths.Probes]{}, Up: &reconcile.Output[installer.Up]{},
	}, &r.out)
	return r
}

func (r *rig) order(attempt string) {
	r.Orders.Set(api.Namespace+"/"+api.MoveName, &cluster.Order{Step: api.StepSwitch, Attempt: attempt})
}

func (r *rig) setNode(name string, old ...netip.Addr) {
	published := cluster.Published{Move: api.Move{State: api.MoveListening}, OldAddrs: old, Gateways: old[:min(1, len(old))]}
	r.Nodes.Set(name, &cluster.Node{Name: name, Published: published})
}

// run lets the datapath follow the stage, and then the controller act, so many times.
func (r *rig) run(t *testing.T, rounds int) move.Stage {
	t.Helper()
	for range rounds {
		path := paths.Path{Peer: paths.Peer{Node: r.Nodes.Get("there")}, Target: paths.Target{Gateway: gateway}, Result: r.probe}
		path.Kind = paths.VXLAN
		r.routed.Publish(&datapath.Status{InSync: true, State: datapath.State{Stage: r.out.Stage.Value(), Paths: []paths.Path{path}}})
		if err := r.loop.Reconcile(t.Context()); err != nil {
			t.Fatal(err)
		}
		r.hasSent = r.hasSent || r.out.Stage.Value().Sending
	}
	return r.out.Stage.Value()
}

func TestANodeSendsOnlyThroughTunnelsThatItHasSeenWork(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig)
		want   string
	}{
		"all is well":       {func(*rig) {}, "sent switched"},
		"no probe yet":      {func(r *rig) { r.probe = paths.Result{} }, "listening; waiting for its probes"},
		"one probe is lost": {func(r *rig) { r.probe = paths.Result{State: api.Failed} }, "listening; waiting for its probes"},
		"all are lost": {
			func(r *rig) { r.probe = paths.Result{State: api.Failed, Lasting: true, Cause: "UDP"} },
			"listening; it does not reach there: UDP",
		},
		"a pod that never answers": {func(r *rig) { r.answers = func(bool, bool) bool { return false } }, "sent switched"},
		"a firewall behind the tunnel": {
			func(r *rig) { r.answers = func(byTunnel, _ bool) bool { return !byTunnel } },
			"listening; 10.40.0.1 on there answers through Weave Net, and not through our tunnel",
		},
		"a policy begins to bite": {
			func(r *rig) {
				bites := false
				r.answers = func(byTunnel, _ bool) bool { bites = bites || byTunnel; return !bites }
			},
			"sent switched",
		},
		"one ping is lost": {
			func(r *rig) {
				pings := 0
				r.answers = func(bool, bool) bool { pings++; return pings != 2 }
			},
			"sent switched",
		},
	} {
		r := newRig()
		c.change(r)
		got := r.run(t, 4).Describe()
		if r.hasSent {
			got = "sent " + got
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestANodeThatLosesAPodBySwitchingGoesBackUntilTheNextAttempt(t *testing.T) {
	r := newRig()
	r.answers = func(_, hasSwitched bool) bool { return !hasSwitched }
	r.run(t, 2)
	r.answers = func(bool, bool) bool { return true }
	if stage := r.run(t, 4); stage.Sending || !strings.Contains(stage.Describe(), "listening; 10.40.0.1 on there stopped answering") {
		t.Fatalf("the stage is %+v", stage)
	}
	r.order("2")
	if stage := r.run(t, 2); !stage.Sending || stage.Describe() != api.MoveSwitched || stage.Attempt != "2" {
		t.Errorf("at the next attempt the stage is %+v", stage)
	}
}

func TestAPodThatIsDeletedDuringTheSwitchDoesNotFailIt(t *testing.T) {
	r := newRig()
	r.answers = func(_, hasSwitched bool) bool { return !hasSwitched }
	r.run(t, 1)
	r.setNode("there", gateway)
	if stage := r.run(t, 1); stage.Describe() != api.MoveSwitched {
		t.Errorf("the stage is %+v", stage)
	}
}

func TestTheProofWaitsForTheRoutesOfTheSwitch(t *testing.T) {
	r := newRig()
	r.run(t, 1)
	if err := r.loop.Reconcile(t.Context()); err != nil || r.out.Stage.Value().Describe() != "listening; waiting for its routes" {
		t.Errorf("the stage is %+v; %v", r.out.Stage.Value(), err)
	}
}

func TestANodeDoesNotSwitchIfTheOldNetworkHasBegunToEncrypt(t *testing.T) {
	r := newRig()
	r.probe = paths.Result{}
	r.run(t, 1)
	r.probe.State, r.old.Encrypted = api.Established, true
	if stage := r.run(t, 2); r.hasSent || !strings.Contains(stage.Failure, "Weave Net encrypts") {
		t.Errorf("the stage is %+v", stage)
	}
}

func TestALargeClusterGetsAFewWitnessesFromAllOver(t *testing.T) {
	published := cluster.Published{Gateways: []netip.Addr{gateway}}
	for addr := gateway; len(published.OldAddrs) < 100; addr = addr.Next() {
		published.OldAddrs = append(published.OldAddrs, addr)
	}
	var listeners []paths.Path
	for i := range 800 {
		peer := paths.Peer{Node: &cluster.Node{Name: fmt.Sprint(i), Published: published}}
		listeners = append(listeners, paths.Path{Peer: peer, Target: paths.Target{Gateway: gateway}})
	}
	got := pickWitnesses(listeners)
	if len(got) != witnessNodes*(witnessPods+1) || got[0] != (witness{"0", pod}) || got[len(got)-1] != (witness{"700", gateway}) {
		t.Errorf("got %v", got)
	}
}
