package multicast

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"weave-cni/internal/agent/cluster"
)

func group(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{239, byte(i >> 16), byte(i >> 8), byte(i)})
}

func groups(from, count int) (list []netip.Addr) {
	for i := range count {
		list = append(list, group(from+i))
	}
	return list
}

// A world is peers that have all been up, and have reported no member.
type world struct {
	peers   []Peer
	reports map[string]*cluster.MulticastReport
}

func newWorld(nodes int) *world {
	w := &world{reports: map[string]*cluster.MulticastReport{}}
	for i := range nodes {
		n := &cluster.Node{Name: fmt.Sprint(i), Published: cluster.Published{MTU: 1450}}
		w.peers = append(w.peers, Peer{Node: n, Addr: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})})
		w.report(i, nil)
	}
	return w
}

func (w *world) report(node int, joined map[string][]netip.Addr) {
	w.reports[fmt.Sprint(node)] = cluster.Members{Groups: joined}.Report()
}

func (w *world) plan() *Plan {
	return NewPlan(Facts{Peers: w.peers, Reports: func(node string) *cluster.MulticastReport { return w.reports[node] }})
}

// sendsTo is where the kernel would send a group.
func (w *world) sendsTo(p *Plan, g netip.Addr) (nodes []string) {
	for _, peer := range w.peers {
		t, mac := p.Tunnels[peer.Tunnel], cluster.GroupMAC(g)
		if t.Entries.Has(mac, peer.Addr) || (t.Entries[mac] == nil && t.FloodsOthers) {
			nodes = append(nodes, peer.Name)
		}
	}
	return nodes
}

func (w *world) want(t *testing.T, g netip.Addr, nodes string) {
	t.Helper()
	if got := fmt.Sprint(w.sendsTo(w.plan(), g)); got != nodes {
		t.Errorf("%s goes to %.80s, want %s", g, got, nodes)
	}
}

func TestAGroupGoesToItsMembersAndToNodesThatMayHaveOne(t *testing.T) {
	w := newWorld(5)
	w.peers[4].Tunnel = Encrypted
	w.report(0, map[string][]netip.Addr{"a": groups(2, 2), "b": groups(2, 1)})
	w.report(4, map[string][]netip.Addr{"": groups(3, 1)})
	w.want(t, group(2), "[0]")
	w.want(t, group(3), "[0 4]")
	w.want(t, group(9), "[]")

	delete(w.reports, "1")
	w.peers[1].Published.MTU = 0
	w.want(t, group(9), "[]") // it has had no agent
	w.peers[1].Published.MTU = 1450
	w.want(t, group(2), "[0 1]")
	w.reports["1"] = &cluster.MulticastReport{AllGroups: true}
	w.want(t, group(2), "[0 1]")
	w.report(1, nil)
	w.peers[1].Published.Condition.Message = "weave-cni has joined this node to the pod network"
	w.want(t, group(2), "[0 1]")
	w.want(t, group(9), "[0 1 2 3]")
}

func TestStaleReportsFloodOnlyTheGroupsWithNoKnownMember(t *testing.T) {
	w := newWorld(2)
	w.report(0, map[string][]netip.Addr{"a": groups(2, 1)})
	p := NewPlan(Facts{Peers: w.peers, Reports: func(node string) *cluster.MulticastReport { return w.reports[node] }, Stale: true})
	if got := fmt.Sprint(w.sendsTo(p, group(2)), w.sendsTo(p, group(9))); got != "[0] [0 1]" {
		t.Errorf("got %s", got)
	}
}

func TestWithManyUnreportedNodesNoGroupEscapesTheFloodLimit(t *testing.T) {
	w := newWorld(100)
	w.peers[99].Tunnel = Encrypted
	w.report(99, map[string][]netip.Addr{"a": groups(2, 1)})
	for i := range MaxUnreported + 1 {
		delete(w.reports, fmt.Sprint(i))
	}
	p := w.plan()
	if len(p.Tunnels[Clear].Entries) > 0 || len(w.sendsTo(p, group(2))) != 100 || p.PacketLimit(50000) != 500 || p.PacketLimit(1) != 1 {
		t.Errorf("the plan is %+v", p)
	}
}

func TestANamespaceThatJoinsTooMuchIsFloodedAndNoOtherIs(t *testing.T) {
	w := newWorld(200)
	for i := range 200 {
		w.report(i, map[string][]netip.Addr{"greedy": groups(1000+i*500, 500)})
	}
	w.report(7, map[string][]netip.Addr{"modest": groups(2, 1)})
	w.want(t, group(2), "[7]")
	if p := w.plan(); fmt.Sprint(p.OverLimit) != "[greedy]" || len(w.sendsTo(p, group(1000))) != 200 {
		t.Errorf("over the limit are %v", p.OverLimit)
	}
}

func TestRandomPlansReachEveryMemberWithinTheLimit(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		w, members := newWorld(1+random.IntN(150)), map[netip.Addr][]string{}
		unreportedShare, most := random.Float64()*random.Float64(), 1+random.IntN(MaxGroupsPerNode)
		for i := range w.peers {
			w.peers[i].Tunnel = Tunnel(random.IntN(2))
			tenant := random.IntN(3)
			joined := groups(tenant*10000+random.IntN(2000), random.IntN(most))
			if w.report(i, map[string][]netip.Addr{fmt.Sprint(tenant): joined}); random.Float64() < unreportedShare {
				delete(w.reports, fmt.Sprint(i))
			}
			for _, g := range joined[:min(len(joined), 3)] {
				members[g] = append(members[g], fmt.Sprint(i))
			}
		}
		p, entries := w.plan(), 0
		for g, nodes := range members {
			reached := w.sendsTo(p, g)
			if slices.ContainsFunc(nodes, func(n string) bool { return !slices.Contains(reached, n) }) {
				t.Fatalf("seed %d: %s has members on %v, and goes to %v", seed, g, nodes, reached)
			}
		}
		for _, tunnel := range p.Tunnels {
			for _, addrs := range tunnel.Entries {
				entries += len(addrs)
			}
		}
		if entries > MaxEntries {
			t.Fatalf("seed %d: there are %d entries", seed, entries)
		}
	}
}

func TestTheDifferenceOfTwoPlansIsOnlyWhatChanged(t *testing.T) {
	w := newWorld(3)
	w.report(0, map[string][]netip.Addr{"a": groups(2, 2)})
	before := w.plan().Tunnels[Clear].Entries
	w.report(2, map[string][]netip.Addr{"a": groups(3, 1)})
	after := w.plan().Tunnels[Clear].Entries
	if got := fmt.Sprint(after.Without(before), before.Without(after)); got != "map[[1 0 94 0 0 3]:[10.0.0.2]] map[]" {
		t.Errorf("got %s", got)
	}
}

func TestANodesGroupsAreSharedFairly(t *testing.T) {
	joined := map[string]map[netip.Addr]bool{}
	for name, count := range map[string]int{"a": 2000, "b": 24, "c": 700} {
		joined[name] = map[netip.Addr]bool{}
		for _, g := range groups(0, count) {
			joined[name][g] = true
		}
	}
	kept, ignored := Share(joined)
	if got := fmt.Sprint(len(kept["a"]), len(kept["b"]), len(kept["c"]), ignored); got != "500 24 500 1700" {
		t.Errorf("got %s", got)
	}
}

func TestGroupsThatEveryHostIsInAreNotReported(t *testing.T) {
	for text, want := range map[string]bool{
		"224.0.0.251": true, "239.0.0.1": true, "ff02::fb": true, "ff3e::1": true, "224.0.0.1": false, "ff02::1": false, "ff02::2": false,
		"ff02::1:ff12:3456": false, "ff01::9": false, "10.0.0.1": false, "::ffff:239.1.1.1": false,
	} {
		if IsReported(netip.MustParseAddr(text)) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}

func BenchmarkPlanAmong5000Nodes(b *testing.B) {
	for _, each := range []int{0, 13} {
		w := newWorld(5000)
		for i := range w.peers {
			w.report(i, map[string][]netip.Addr{"a": groups(i%100*13, each)})
		}
		b.Run(fmt.Sprint(each*5000, " entries"), func(b *testing.B) {
			for b.Loop() {
				w.plan()
			}
		})
	}
}
