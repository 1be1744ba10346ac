package reports

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/snooper"
)

// A pacing is a pacer on a clock of its own, with an API that takes every write.
type pacing struct {
	pacer
	nodes  int
	now    time.Time
	have   *cluster.MulticastReport
	joined map[string][]netip.Addr
}

func newPacing(nodes int) *pacing {
	return &pacing{nodes: nodes, now: time.Now(), have: &cluster.MulticastReport{}, joined: map[string][]netip.Addr{}}
}

func (p *pacing) run(span time.Duration, eachStep func(step int)) (writes int) {
	const pause = 50 * time.Millisecond
	for step := range int(span / pause) {
		p.now = p.now.Add(pause)
		eachStep(step)
		want := cluster.Members{Groups: p.joined}.Report()
		if wait, differs := p.wait(p.have, want, p.now, func() int { return p.nodes }); differs && wait == 0 {
			p.have, writes = want, writes+1
		}
	}
	return writes
}

func (p *pacing) joinAnother(namespace string) func(int) {
	return func(step int) {
		p.joined[namespace] = []netip.Addr{netip.AddrFrom4([4]byte{239, 1, byte(step >> 8), byte(step)})}
	}
}

func TestAStormOfJoinsGetsFewerWritesInALargerClusterAndDelaysNoOtherNamespace(t *testing.T) {
	for nodes, refills := range map[int]int{3: 90, 5000: 1} {
		p := newPacing(nodes)
		if writes := p.run(90*time.Second, p.joinAnother("storm")); writes < joinBurst || writes > joinBurst+refills {
			t.Errorf("among %d nodes there were %d writes", nodes, writes)
		}
		p.joinAnother("calm")(0)
		if p.run(minGap, p.joinAnother("storm")); len(p.have.Namespaces) != 2 {
			t.Errorf("among %d nodes the report is %v", nodes, p.have)
		}
	}
}

func TestALeaveWaitsAndAMemberThatComesBackCostsNoWrite(t *testing.T) {
	p, nothing := newPacing(3), func(int) {}
	p.joinAnother("shop")(0)
	joined := p.run(time.Second, nothing)
	clear(p.joined)
	away := p.run(2*time.Second, nothing)
	p.joinAnother("shop")(0)
	back := p.run(time.Minute, nothing)
	clear(p.joined)
	if left := p.run(4*time.Second, nothing); joined != 1 || away+back != 0 || left != 1 {
		t.Errorf("the writes are %d, %d, %d and %d", joined, away, back, left)
	}
}

type written []cluster.Members

func (w *written) ReportMembers(_ context.Context, _ *cluster.Node, m cluster.Members) error {
	*w = append(*w, m)
	return nil
}

func TestUntilItKnowsTheMembersAnAgentLeavesItsReportUnlessThatIsFromBeforeARollback(t *testing.T) {
	for message, want := range map[string]int{cluster.UpMessage: 0, "weave-cni has joined this node to the pod network": 1} {
		var cache cluster.Cache
		var api written
		cache.Nodes.Set("here", &cluster.Node{Published: cluster.Published{Condition: cluster.Condition{Message: message}}})
		cache.Multicast.Set("here", cluster.Members{Groups: map[string][]netip.Addr{"": {netip.MustParseAddr("239.1.1.1")}}}.Report())
		loop := NewMulticast("here", &api, MulticastInputs{&cache.Nodes, &cache.Multicast, &reconcile.Output[snooper.Status]{}})
		if err := loop.Reconcile(t.Context()); err != nil || len(api) != want || (want > 0 && !api[0].AllGroups) {
			t.Errorf("%s: it wrote %v, %v", message, api, err)
		}
	}
}
