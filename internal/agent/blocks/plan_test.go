package blocks

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// Other releases cut and name blocks the same way, so these values may never change.
func TestTheLayoutIsFixed(t *testing.T) {
	for whole, want := range map[string]string{
		"10.32.0.0/12":     "16384 10-32-0-64-26",
		"10.5.0.0/22":      "16 10-5-0-64-26",
		"10.5.0.0/24":      "16 10-5-0-16-28",
		"10.5.0.0/29":      "2 10-5-0-4-30",
		"fd00:32::/64":     "4294967296 fd00-32--40-122",
		"::1:0:0:0/100":    "4194304 0--1-0-0-40-122",
		"192.168.255.0/30": "1 192-168-255-0-30",
	} {
		l := cluster.LayoutOf(netip.MustParsePrefix(whole))
		if got := fmt.Sprint(l.Count(), " ", cluster.BlockName(l.Block(1%l.Count()))); got != want {
			t.Errorf("%s: got %s, want %s", whole, got, want)
		}
	}
}

func TestTheOldestBlockDecidesTheRange(t *testing.T) {
	block := func(whole string, second int64, revision uint64) *cluster.Block {
		return &cluster.Block{Node: whole, Range: netip.MustParsePrefix(whole), Created: time.Unix(second, 0), Revision: revision}
	}
	all := []*cluster.Block{block("10.1.0.0/16", 1, 8), block("fd00::/64", 2, 1), block("10.0.0.0/8", 1, 7)}
	for ranges, agrees := range map[[2]string]bool{
		{"10.0.0.0/8"}: true, {"10.0.0.0/8", "fd00::/64"}: true,
		{"10.1.0.0/16"}: false, {"10.0.0.0/8", "fd01::/64"}: false, {"fd00::/64"}: false,
	} {
		var parsed []netip.Prefix
		for _, text := range slices.DeleteFunc(ranges[:], func(s string) bool { return s == "" }) {
			parsed = append(parsed, netip.MustParsePrefix(text))
		}
		if err := CheckRanges(parsed, all, nil); (err == nil) != agrees {
			t.Errorf("%v gives %v", parsed, err)
		}
	}
}

func TestEitherFamilyOfADualStackClusterWillDo(t *testing.T) {
	v4, v6 := netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/64")
	for holderOfV4, agrees := range map[string]bool{"first": true, "a rival that started with it": false} {
		all := []*cluster.Block{{Node: "first", Range: v6, Revision: 1}, {Node: holderOfV4, Range: v4, Revision: 2}}
		if err := CheckRanges([]netip.Prefix{v4}, all, nil); (err == nil) != agrees {
			t.Errorf("with IPv4 on %s: %v", holderOfV4, err)
		}
	}
}

func TestANameLeadsBackToItsBlock(t *testing.T) {
	for name, want := range map[string]string{
		"10-32-0-64-26": "10.32.0.64/26", "fd00-32--40-122": "fd00:32::40/122", "0--1-0-0-40-122": "::1:0:0:40/122",
		"fd00-0032--40-122": "invalid Prefix", "mine": "invalid Prefix", "-": "invalid Prefix",
	} {
		if got := cluster.BlockNamed(name).String(); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestTheSweeperLeavesNoBlockThatNobodyLooksAfter(t *testing.T) {
	const v4, other4, v6 = "10.0.0.0/8", "10.1.0.0/16", "fd00::/64"
	var made uint64
	block := func(node, whole string) *cluster.Block {
		made++
		l := cluster.LayoutOf(netip.MustParsePrefix(whole))
		return &cluster.Block{UID: node + " " + whole, Node: node, Range: l.Range, CIDR: l.Block(made), Revision: made}
	}
	for name, c := range map[string]struct {
		setting string
		all     []*cluster.Block
		want    string
	}{
		"a family that was dropped":  {v4, []*cluster.Block{block("me", v4), block("me", v6), block("you", v6)}, "[me fd00::/64]"},
		"a lost race":                {other4, []*cluster.Block{block("you", v4), block("me", other4)}, "[me 10.1.0.0/16]"},
		"a lost race of families":    {v6, []*cluster.Block{block("you", v4), block("me", v6)}, "[me fd00::/64]"},
		"a setting that went wrong":  {other4, []*cluster.Block{block("me", v4), block("me", v6)}, "[]"},
		"a deleted Node's":           {v4, []*cluster.Block{block("gone", v4), block("gone", v6)}, "[gone 10.0.0.0/8 gone fd00::/64]"},
		"one that decides the range": {v4, []*cluster.Block{block("gone", v6), block("you", v4)}, "[gone fd00::/64]"},
	} {
		s := Sweeper{Node: "me", Ranges: []netip.Prefix{netip.MustParsePrefix(c.setting)}, Grace: time.Hour}
		sweep := func(f Facts) (uids []string) {
			for _, b := range s.Sweep(f) {
				uids = append(uids, b.UID)
			}
			return uids
		}
		f := Facts{Now: time.Unix(1, 0), Blocks: c.all, Nodes: map[string]*cluster.Node{"me": {}, "you": {}}, Leased: map[netip.Addr]bool{}}
		for _, b := range c.all {
			f.Leased[b.CIDR.Addr()] = true
		}
		if got := sweep(f); len(got) > 0 {
			t.Errorf("%s: in use and within the grace, it sweeps %v", name, got)
		}
		f.Leased = nil
		for _, b := range c.all {
			f.Granted = append(f.Granted, grant.Share{Gateway: b.CIDR, Blocks: []netip.Prefix{b.CIDR}})
		}
		if got := sweep(f); len(got) > 0 {
			t.Errorf("%s: while they are granted, it sweeps %v", name, got)
		}
		f.Now, f.Granted = f.Now.Add(2*time.Hour), nil
		if got := fmt.Sprint(sweep(f)); got != c.want {
			t.Errorf("%s: it sweeps %s, want %s", name, got, c.want)
		}
	}
}

func TestADeletedNodesBlockIsTakenOnlyOnceItsPodsAreKnownToBeGone(t *testing.T) {
	whole := netip.MustParsePrefix("10.5.0.0/30")
	orphan := &cluster.Block{UID: "1", Node: "deleted", CIDR: whole, Range: whole}
	for name, c := range map[string]struct {
		facts   Facts
		deletes int
	}{
		"unknown": {Facts{}, 0}, "gone": {Facts{KnowsPods: true}, 1},
		"still there": {Facts{KnowsPods: true, Remote: []netip.Addr{whole.Addr().Next()}}, 0},
	} {
		c.facts.Blocks, c.facts.Nodes = []*cluster.Block{orphan}, map[string]*cluster.Node{"me": {}}
		if plan := NewPlanner("me", whole).Plan(c.facts); len(plan.Delete) != c.deletes || !plan.NeedsPods {
			t.Errorf("%s: got %+v", name, plan)
		}
	}
}

func TestAPlanGoesRoundWhatOtherNetworksHold(t *testing.T) {
	whole := netip.MustParsePrefix("10.32.0.0/12")
	p, f := NewPlanner("me", whole), Facts{Nodes: map[string]*cluster.Node{"me": {}}}
	first := p.Plan(f).Claim
	f.Blocks = []*cluster.Block{{Node: "you", CIDR: first, Range: netip.MustParsePrefix("10.0.0.0/8")}}
	second := p.Plan(f).Claim
	if second == first {
		t.Fatalf("it claims %s, whose name is taken", second)
	}
	f.Blocks = append(f.Blocks, &cluster.Block{Node: "me", CIDR: second, Range: whole})
	f.Remote = []netip.Addr{second.Addr().Next()}
	gateway := p.Plan(f).Share.Gateway.Addr()
	if gateway == f.Remote[0] {
		t.Fatalf("its new gateway %s is a Pod's", gateway)
	}
	f.Remote = append(f.Remote, gateway)
	if now := p.Plan(f).Share.Gateway.Addr(); now != gateway {
		t.Fatalf("the gateway moved from %s to %s", gateway, now)
	}
}

// A model is a cluster whose agents each see the API late, and whose requests arrive late.
type model struct {
	*rand.Rand
	now      time.Time
	api      map[netip.Prefix]*cluster.Block
	nodes    map[string]*cluster.Node
	agents   []*modelAgent
	requests []func()
	writes   int
}

type modelAgent struct {
	*Planner
	seen  []*cluster.Block
	share grant.Share
	pods  map[netip.Addr]bool
}

func newModel(seed uint64, whole string, nodes int) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0)}
	m.api, m.nodes = map[netip.Prefix]*cluster.Block{}, map[string]*cluster.Node{}
	for i := range nodes {
		name := fmt.Sprint("node", i)
		m.nodes[name] = &cluster.Node{Name: name}
		m.agents = append(m.agents, &modelAgent{Planner: NewPlanner(name, netip.MustParsePrefix(whole)), pods: map[netip.Addr]bool{}})
	}
	return m
}

func (m *model) look(a *modelAgent) {
	a.seen = nil
	for _, b := range m.api {
		a.seen = append(a.seen, b)
	}
}

func (m *model) plan(a *modelAgent) {
	p := a.Plan(Facts{Now: m.now, Blocks: a.seen, Nodes: m.nodes, Leased: a.pods})
	a.share = p.Share
	if p.Spare != nil {
		a.Retire(p.Spare)
	}
	m.requests = append(m.requests, func() {
		if p.Claim.IsValid() && m.api[p.Claim] == nil {
			m.writes++
			m.api[p.Claim] = &cluster.Block{
				UID: fmt.Sprint(m.writes), CIDR: p.Claim, Range: p.Range, Node: a.node, Revision: uint64(m.writes),
			}
		}
		for _, b := range p.Delete {
			if m.api[b.CIDR] == b {
				m.writes++
				delete(m.api, b.CIDR)
			}
		}
	})
}

func (m *model) deliver() {
	if len(m.requests) > 0 {
		i := m.IntN(len(m.requests))
		m.requests[i]()
		m.requests = slices.Delete(m.requests, i, i+1)
	}
}

func (a *modelAgent) add() bool {
	for _, block := range a.share.Blocks {
		for addr := range a.Usable(block) {
			if !a.pods[addr] && addr != a.share.Gateway.Addr() {
				a.pods[addr] = true
				return true
			}
		}
	}
	return false
}

func (m *model) settle(rounds int) {
	for range rounds {
		m.now = m.now.Add(time.Minute)
		for _, a := range m.agents {
			m.look(a)
			m.plan(a)
		}
		for len(m.requests) > 0 {
			m.deliver()
		}
	}
}

func TestNodesNeverShareAnAddressAndComeToRest(t *testing.T) {
	for seed := range uint64(60) {
		m := newModel(seed, []string{"10.5.0.0/24", "10.5.0.0/27", "fd00::/121"}[seed%3], 2+int(seed%11))
		for range 1500 {
			switch a := m.agents[m.IntN(len(m.agents))]; m.IntN(8) {
			case 0:
				m.look(a)
			case 1, 2:
				m.plan(a)
			case 3, 4:
				m.deliver()
			case 5, 6:
				a.add()
			default:
				m.now = m.now.Add(5 * time.Second)
				if m.IntN(20) == 0 {
					clear(a.pods)
				}
			}
			for _, a := range m.agents {
				for addr := range a.pods {
					if b := m.api[a.BlockOf(addr)]; b == nil || b.Node != a.node {
						t.Fatalf("seed %d: %s has a pod at %s, whose block is %v", seed, a.node, addr, b)
					}
				}
			}
		}
		m.settle(40)
		writes := m.writes
		m.settle(10)
		if m.writes != writes {
			t.Fatalf("seed %d: with nothing happening, blocks keep changing hands", seed)
		}
	}
}

func TestEveryNodeGetsABlockWhileThereAreEnough(t *testing.T) {
	for nodes := 1; nodes <= 16; nodes++ {
		m := newModel(1, "10.5.0.0/24", nodes)
		all := m.agents
		for joined := range all { // the first have time to help themselves
			m.agents = all[:joined+1]
			m.settle(5)
		}
		for _, a := range all {
			if !a.add() {
				t.Fatalf("of %d nodes, %s has no address", nodes, a.node)
			}
		}
	}
}
