package blocks

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

var fixedRanges, theFixed = []netip.Prefix{netip.MustParsePrefix("10.47.0.0/16")}, netip.MustParseAddr("10.47.0.5")

func asker(name, node string, created int64, addrs ...netip.Addr) *cluster.Pod {
	request := &cluster.FixedRequest{Addrs: addrs, Created: time.Unix(created, 0)}
	return &cluster.Pod{Namespace: "a", Name: name, UID: fmt.Sprint(name, created), Node: node, Fixed: request}
}

func claimOf(pod *cluster.Pod) []cluster.FixedAddress {
	return []cluster.FixedAddress{{Addr: pod.Fixed.Addrs[0], Pod: pod.String(), UID: pod.UID}}
}

func claimant(name string, claims []cluster.FixedAddress) *cluster.Node {
	return &cluster.Node{Name: name, Published: cluster.Published{Fixed: claims}}
}

func TestAFixedAddressIsGrantedOnlyOnceTheWatchShowsThatVeryClaim(t *testing.T) {
	p, pods := FixedPlanner{Node: "me", Ranges: fixedRanges}, []*cluster.Pod{asker("vm", "me", 1, theFixed)}
	plan := func(pods []*cluster.Pod, shown []cluster.FixedAddress) ([]cluster.FixedAddress, []grant.Fixed) {
		return p.Plan(FixedFacts{Pods: pods, Nodes: map[string]*cluster.Node{"me": claimant("me", shown)}})
	}
	withdrawn, tell := plan(pods, nil)
	if len(withdrawn) != 1 || tell != nil {
		t.Fatalf("at first it claims %v, and tells %v", withdrawn, tell)
	}
	if claims, _ := plan(nil, nil); claims != nil || p.HasClaims() {
		t.Fatalf("with no Pod it claims %v", claims)
	}
	claims, tell := plan(pods, withdrawn)
	if tell != nil {
		t.Fatalf("on a claim whose withdrawal is on its way, it tells %v", tell)
	}
	if again, tell := plan(pods, claims); !slices.Equal(again, claims) || fmt.Sprint(tell) != "[{10.47.0.5 a/vm vm1 }]" {
		t.Errorf("it claims %v after %v, and tells %v", again, claims, tell)
	}
}

func TestAClaimThatHasBeenWonStandsWhileItsGrantIsOnItsWay(t *testing.T) {
	p, rival := FixedPlanner{Node: "me", Ranges: fixedRanges}, asker("old", "you", 1, theFixed)
	f := FixedFacts{Pods: []*cluster.Pod{asker("vm", "me", 5, theFixed)}, Nodes: map[string]*cluster.Node{}}
	claims, _ := p.Plan(f)
	f.Nodes["me"] = claimant("me", claims)
	_, told := p.Plan(f)
	f.Nodes["you"], f.Pods = claimant("you", claimOf(rival)), append(f.Pods, rival)
	if publish, tell := p.Plan(f); !slices.Equal(publish, claims) || !slices.Equal(tell, told) {
		t.Errorf("after telling %v it claims %v, and tells %v", told, publish, tell)
	}
}

func TestAPodThatWaitsIsToldWhoHasItsAddress(t *testing.T) {
	mine, older, younger := asker("vm", "me", 5, theFixed), asker("old", "you", 1, theFixed), asker("new", "you", 9, theFixed)
	running, predecessor := asker("new", "you", 9, theFixed), asker("vm", "me", 1, theFixed)
	running.Addrs = []netip.Addr{theFixed}
	block := &cluster.Block{Node: "you", CIDR: netip.MustParsePrefix("10.47.0.0/26"), Range: ledgerRange}
	nodes := func(n *cluster.Node) map[string]*cluster.Node { return map[string]*cluster.Node{n.Name: n} }
	down := claimant("you", claimOf(younger))
	down.Silent = true
	asking := func(pod *cluster.Pod, silent bool) FixedFacts {
		summary := &cluster.PodSummary{Askers: Askers([]*cluster.Pod{pod}, fixedRanges)}
		return FixedFacts{Nodes: nodes(&cluster.Node{Name: "you", Silent: silent, Published: cluster.Published{Pods: summary}})}
	}
	for name, c := range map[string]struct {
		facts          FixedFacts
		claims, holder string // the UID that the node claims for
	}{
		"an older Pod":        {asking(older, false), "", "the Pod a/old on you"},
		"one on a dead node":  {asking(older, true), "vm5", ""},
		"a younger one":       {asking(younger, false), "vm5", ""},
		"one that runs":       {FixedFacts{Pods: []*cluster.Pod{running}}, "", "the Pod a/new on you"},
		"one with no node":    {FixedFacts{Pods: []*cluster.Pod{asker("old", "", 1, theFixed)}}, "vm5", ""},
		"a claim with no Pod": {FixedFacts{Nodes: nodes(claimant("you", claimOf(younger)))}, "", "the Pod a/new on you"},
		"a node that is down": {FixedFacts{Nodes: nodes(down)}, "", "the Pod a/new on you, which is down"},
		"an earlier grant":    {FixedFacts{Granted: claimOf(predecessor)}, "vm1", "the Pod a/vm on me"},
		"an earlier lease":    {FixedFacts{Leased: claimOf(predecessor)}, "vm1", "the Pod a/vm on me"},
		"a block": {
			FixedFacts{Owners: cluster.NewOwners([]netip.Prefix{ledgerRange}, []*cluster.Block{block}, nil)}, "", "a block of you",
		},
		"an old pod": {
			FixedFacts{Nodes: nodes(&cluster.Node{Name: "me", Published: cluster.Published{OldAddrs: []netip.Addr{theFixed}}})},
			"", "an old pod or gateway on me",
		},
	} {
		c.facts.Pods = append(c.facts.Pods, mine)
		publish, tell := (&FixedPlanner{Node: "me", Ranges: fixedRanges}).Plan(c.facts)
		var claims string
		for _, claim := range publish {
			claims += claim.UID
		}
		told := grant.Share{Fixed: tell}.FindFixed(theFixed)
		if claims != c.claims || told.Pod != "" || !strings.HasPrefix(told.Holder, c.holder) || (told.Holder == "") != (c.holder == "") {
			t.Errorf("%s: it claims %v, and tells %v", name, publish, tell)
		}
	}
}

func TestANodeClaimsOnlyInTheFixedRangeAndOnlySoMany(t *testing.T) {
	pods := []*cluster.Pod{asker("outside", "me", 1, netip.MustParseAddr("10.32.0.5")), {Name: "plain", Node: "me"}}
	for addr := theFixed; len(pods) < 2+maxFixed+1; addr = addr.Next() {
		pods = append(pods, asker(addr.String(), "me", 1, addr))
	}
	publish, tell := (&FixedPlanner{Node: "me", Ranges: fixedRanges}).Plan(FixedFacts{Pods: pods})
	if len(publish) != maxFixed || publish[0].Addr != theFixed || len(tell) != 1 || !strings.Contains(tell[0].Holder, "at most 128") {
		t.Errorf("it makes %d claims, and tells %v", len(publish), tell)
	}
}

// A fixedModel is a cluster whose Pods all ask for one address. Each agent sees Nodes and Pods in order, but as late as chance has it.
type fixedModel struct {
	nodes  []map[string]*cluster.Node // every version
	pods   [][]*cluster.Pod
	agents []*fixedAgent
}

type fixedAgent struct {
	FixedPlanner
	nodesSeen, podsSeen int
	planned, routed     fixedPlan // the Node and the grant follow the datapath, and that the planner, each in its own time
	granted, leased     []cluster.FixedAddress
}

type fixedPlan struct {
	publish []cluster.FixedAddress
	tell    []grant.Fixed
}

func (m *fixedModel) plan(a *fixedAgent) {
	facts := FixedFacts{Nodes: m.nodes[a.nodesSeen], Pods: m.pods[a.podsSeen], Granted: a.granted, Leased: a.leased}
	a.planned.publish, a.planned.tell = a.Plan(facts)
}

func (m *fixedModel) publish(a *fixedAgent) {
	nodes := maps.Clone(m.nodes[len(m.nodes)-1])
	if nodes[a.Node] == nil || !slices.Equal(nodes[a.Node].Published.Fixed, a.routed.publish) {
		nodes[a.Node] = claimant(a.Node, a.routed.publish)
		m.nodes = append(m.nodes, nodes)
	}
}

func (a *fixedAgent) writeGrant() {
	a.granted = nil
	if f := (grant.Share{Fixed: a.routed.tell}).FindFixed(theFixed); f.Pod != "" {
		a.granted = []cluster.FixedAddress{{Addr: f.Addr, Pod: f.Pod, UID: f.UID}}
	}
}

// runPods is the kubelet, which may be slower or quicker than the agent.
func (m *fixedModel) runPods(a *fixedAgent) {
	exists := func(claims []cluster.FixedAddress) bool {
		return claims != nil && slices.ContainsFunc(m.pods[len(m.pods)-1], func(pod *cluster.Pod) bool { return pod.UID == claims[0].UID })
	}
	if a.leased == nil && exists(a.granted) {
		a.leased = a.granted
	} else if !exists(a.leased) {
		a.leased = nil
	}
}

func (m *fixedModel) step(random *rand.Rand) {
	a, pods := m.agents[random.IntN(len(m.agents))], slices.Clone(m.pods[len(m.pods)-1])
	switch dice := random.IntN(55); {
	case dice == 0 && len(pods) > 1:
		at := random.IntN(len(pods))
		m.pods = append(m.pods, slices.Delete(pods, at, at+1))
	case dice <= 2 && len(pods) < 4: // it may have waited long for a node
		m.pods = append(m.pods, append(pods, asker(fmt.Sprint("vm", len(m.pods), "-"), a.Node, random.Int64N(100), theFixed)))
	case dice == 3:
		a.FixedPlanner = FixedPlanner{Node: a.Node, Ranges: a.Ranges, serial: a.serial} // a restart; the clock keeps serials apart
		a.nodesSeen, a.podsSeen = len(m.nodes)-1, len(m.pods)-1
		m.plan(a)
		a.routed = a.planned
	case dice < 8:
		a.podsSeen = min(a.podsSeen+1, len(m.pods)-1)
	case dice < 18:
		a.nodesSeen = min(a.nodesSeen+1, len(m.nodes)-1)
	case dice < 28:
		m.plan(a)
	case dice < 35:
		m.publish(a)
	case dice < 43:
		a.routed = a.planned
	case dice < 50:
		a.writeGrant()
	default:
		m.runPods(a)
	}
}

func (m *fixedModel) holders() (names []string) {
	for _, a := range m.agents {
		if a.leased != nil {
			names = append(names, a.Node)
		}
	}
	return names
}

func TestAFixedAddressNeverHasTwoHoldersAndInTheEndHasOne(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &fixedModel{nodes: []map[string]*cluster.Node{{}}, pods: [][]*cluster.Pod{nil}}
		for i, name := range []string{"x", "y", "z"} { // all claim at once, since each has yet to see that an older Pod has got a node
			m.pods = append(m.pods, append(slices.Clone(m.pods[i]), asker("vm", name, int64(50-i), theFixed)))
			m.agents = append(m.agents, &fixedAgent{FixedPlanner: FixedPlanner{Node: name, Ranges: fixedRanges}, podsSeen: i + 1})
			m.plan(m.agents[i])
			m.agents[i].routed = m.agents[i].planned
		}
		for step := range 250 {
			if m.step(random); len(m.holders()) > 1 {
				t.Fatalf("seed %d, step %d: pods on %v have the address", seed, step, m.holders())
			}
		}
		for range 8 {
			for _, a := range m.agents {
				a.nodesSeen, a.podsSeen = len(m.nodes)-1, len(m.pods)-1
				m.plan(a)
				a.routed = a.planned
				m.publish(a)
				a.writeGrant()
				m.runPods(a)
			}
		}
		if len(m.holders()) != 1 {
			t.Fatalf("seed %d: once all is quiet, pods on %v have the address", seed, m.holders())
		}
	}
}
