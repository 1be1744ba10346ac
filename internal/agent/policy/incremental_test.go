package policy

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// A turmoil is a cluster so small that its random changes collide all the time.
type turmoil struct {
	*rand.Rand
	cluster.Cache
	veths   map[string]Veth
	located cluster.Locations
	clean   []netip.Addr
}

var (
	turmoilRanges = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/27"), netip.MustParsePrefix("fd00::/123")}
	turmoilNodes  = []string{"here", "there", "yonder"}
)

func pick[T any](u *turmoil, among ...T) T { return among[u.IntN(len(among))] }

func some[T any](u *turmoil, most int, one func() T) (all []T) {
	for range u.IntN(most + 1) {
		all = append(all, one())
	}
	return all
}

// orGone returns nil now and then.
func orGone[T any](u *turmoil, value *T) *T { return pick(u, value, value, value, value, nil) }

func (u *turmoil) addr() netip.Addr {
	bytes := pick(u, turmoilRanges...).Addr().AsSlice()
	bytes[len(bytes)-1] = byte(u.IntN(32))
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func (u *turmoil) prefix() netip.Prefix {
	addr := u.addr()
	return netip.PrefixFrom(addr, addr.BitLen()-u.IntN(6)).Masked()
}

func (u *turmoil) namespace() string { return pick(u, "a", "b", "c") }

func (u *turmoil) labels() cluster.Labels {
	labels := map[string]string{}
	for range u.IntN(3) {
		labels[pick(u, "k", "l")] = pick(u, "x", "y")
	}
	return cluster.LabelsOf(labels)
}

func (u *turmoil) selector() cluster.Selector {
	return some(u, 1+u.IntN(2), func() cluster.Requirement {
		values := some(u, 2, func() string { return pick(u, "x", "y") })
		return cluster.Requirement{Key: pick(u, "k", "l"), Values: values, Not: u.IntN(3) == 0}
	})
}

func (u *turmoil) rule() cluster.Rule {
	peer := func() cluster.Peer {
		if u.IntN(4) == 0 {
			return cluster.Peer{CIDR: u.prefix(), Except: some(u, 2, u.prefix)}
		}
		return cluster.Peer{Pods: u.selector(), Namespaces: u.selector(), OtherNamespaces: u.IntN(2) == 0}
	}
	port := func() cluster.Port {
		first := uint16(u.IntN(12))
		return cluster.Port{Protocol: cluster.TCP, Name: pick(u, "", "", "web", "db"), First: first, Last: first + uint16(u.IntN(3))}
	}
	return cluster.Rule{Peers: some(u, 4, peer), Ports: some(u, 3, port)}
}

// churn changes what the enforcer follows with Refresh alone.
func (u *turmoil) churn() {
	if u.IntN(5) == 0 {
		node := pick(u, turmoilNodes...)
		u.Reports.Set(node, orGone(u, &cluster.Report{Node: node, Pods: some(u, 3, func() cluster.ReportedPod {
			return cluster.ReportedPod{UID: fmt.Sprint(u.IntN(8)), Addrs: some(u, 2, u.addr)}
		})}))
		return
	}
	pod := &cluster.Pod{
		Namespace: u.namespace(), Name: fmt.Sprint(u.IntN(8)), UID: fmt.Sprint(u.IntN(8)), Node: pick(u, append(turmoilNodes, "")...),
		HostNetwork: u.IntN(20) == 0, Labels: u.labels(), Addrs: appendMissing(nil, some(u, 2, u.addr)...),
		Ports: some(u, 2, func() cluster.NamedPort { return tcp(pick(u, "web", "db"), uint16(u.IntN(12))) }),
	}
	u.Pods.Set(pod.String(), orGone(u, pod))
}

// upheaval changes anything else.
func (u *turmoil) upheaval(c *Compiler) {
	switch name := u.namespace(); u.IntN(8) {
	case 0:
		u.Namespaces.Set(name, orGone(u, &cluster.Namespace{Name: name, Labels: u.labels()}))
	case 1, 2:
		p := &cluster.Policy{Namespace: name, Name: pick(u, "p", "q", "r"), Pods: u.selector(), Isolates: [2]bool{true, u.IntN(3) > 0}}
		p.Rules = [2][]cluster.Rule{some(u, 4, u.rule), some(u, 4, u.rule)}
		u.Policies.Set(p.String(), orGone(u, p))
	case 3:
		addr, node := u.addr(), pick(u, turmoilNodes...)
		block := netip.PrefixFrom(addr, addr.BitLen()-3).Masked()
		whole := cluster.RangeOfFamily(turmoilRanges, addr)
		u.Blocks.Set(block.String(), pick(u, &cluster.Block{CIDR: block, Range: whole, Node: node}, nil))
		u.Nodes.Set(node, &cluster.Node{Name: node, Addrs: some(u, 2, u.addr), Published: cluster.Published{Gateways: some(u, 6, u.addr)}})
		u.located = cluster.Locations{u.addr(): node}
		c.NoteTopology()
	case 4:
		u.clean = some(u, 4, u.addr)
	default:
		veth := Veth{Name: fmt.Sprint("veth", u.IntN(8)), Leased: u.IntN(8) > 0, Addrs: []netip.Addr{u.addr()}}
		for _, key := range slices.Sorted(maps.Keys(u.Pods.ByName())) {
			if pod := u.Pods.Get(key); pod.Node == "here" && u.IntN(2) == 0 {
				veth.Pod, veth.UID = key, pod.UID
			}
		}
		u.veths[veth.Name] = veth
	}
}

func (u *turmoil) compile(c *Compiler) Result {
	var veths []Veth
	for _, name := range slices.Sorted(maps.Keys(u.veths)) {
		veths = append(veths, u.veths[name])
	}
	return c.Compile(&World{
		Policies: u.Policies.List(), Namespaces: u.Namespaces.ByName(), Ranges: turmoilRanges, Nodes: u.Nodes.ByName(),
		AllBlocks: u.Blocks.List(), Located: u.located, Clean: u.clean,
	}, veths)
}

// differences names the sets and chains in which two versions of the tables differ.
func differences(a, b []nft.Table) (names []string) {
	for _, pair := range [][2]nft.Table{{a[0], b[0]}, {b[0], a[0]}, {a[1], b[1]}, {b[1], a[1]}} {
		for name, set := range pair[0].Sets {
			other, has := pair[1].Sets[name]
			if !has || !slices.Equal(slices.Collect(set.Elements.All()), slices.Collect(other.Elements.All())) ||
				!maps.Equal(set.Verdicts, other.Verdicts) {
				names = append(names, name)
			}
		}
		for name, chain := range pair[0].Chains {
			if other, has := pair[1].Chains[name]; !has || !slices.EqualFunc(chain.Rules, other.Rules, slices.Equal) {
				names = append(names, name)
			}
		}
	}
	return names
}

// wantSelected holds each set of pods to what plain matching of every address gives.
func wantSelected(t *testing.T, c *Compiler) {
	for _, set := range c.sets.byID {
		var want [2][]string
		for _, whole := range turmoilRanges {
			for addr := whole.Addr(); whole.Contains(addr); addr = addr.Next() {
				pod, _ := c.pods.holder(addr)
				for _, term := range set.terms {
					if pod != nil && term.looksIn(pod.Namespace, c.sets.namespaces[pod.Namespace]) && term.peer.Pods.Matches(pod.Labels) {
						for _, e := range appendElements(nil, []match{{term, set}}, pod, addr) {
							want[e.family] = append(want[e.family], e.key)
						}
					}
				}
			}
		}
		for family, keys := range want {
			if got := slices.Collect(set.keys[family].All()); !slices.Equal(got, slices.Collect(nft.KeysOf(keys).All())) {
				t.Fatalf("the set %s has %q, want %q", set.id, got, keys)
			}
		}
	}
}

func TestAnIncrementalCompileEqualsAFullOne(t *testing.T) {
	refreshes, refusals := 0, 0
	for seed := range uint64(12) {
		u := &turmoil{Rand: rand.New(rand.NewPCG(seed, 1)), veths: map[string]Veth{}}
		c := NewCompiler("here")
		if seed%3 == 0 {
			c.limits[elements] = 40
		}
		if seed%4 == 0 {
			c.sets.editLimit[elements] = 4
		}
		var have Result
		var holders map[netip.Addr]string
		for step := range 500 {
			onlyChurn := u.IntN(3) > 0
			for range 1 + u.IntN(2) {
				if u.churn(); !onlyChurn {
					u.upheaval(c)
				}
			}
			if len(have.Refused) > 0 {
				c.Reconsider()
			}
			c.NotePods(u.Pods.Changes())
			c.NoteReports(u.Reports.Changes())
			if tables, ok := c.Refresh(); !ok || !onlyChurn {
				have = u.compile(c)
			} else if tables != nil {
				have.Tables, refreshes = tables, refreshes+1
			}

			full := NewCompiler("here")
			full.limits = c.limits
			full.NoteReports(added(u.Reports.List()))
			full.NotePods(added(u.Pods.List()))
			want := u.compile(full)
			if names := differences(have.Tables, want.Tables); names != nil || !reflect.DeepEqual(have.Held, want.Held) ||
				have.Local != want.Local || !slices.Equal(have.Refused, want.Refused) {
				t.Fatalf("seed %d, step %d: %v differ; held %v, want %v; refused %v, want %v",
					seed, step, names, have.Held, want.Held, have.Refused, want.Refused)
			}
			wantSelected(t, full)
			holders = wantVacated(t, c.TakeVacated(), holders, full)
			refusals += len(want.Refused)
		}
	}
	if refreshes < 100 || refusals < 100 {
		t.Errorf("only %d refreshes and %d refusals have been tried", refreshes, refusals)
	}
}

func TestANamespacesNewLabelEditsTheSetsUnlessThatIsTooMuchWork(t *testing.T) {
	for limit, wantEdit := range map[usage]bool{
		{selectors: 2, elements: 2, matching: 100}: true,
		{selectors: 1, elements: 2, matching: 100}: false,
		{selectors: 2, elements: 1, matching: 100}: false,
		{selectors: 2, elements: 2, matching: 1}:   false,
	} {
		u := &turmoil{veths: map[string]Veth{}}
		for i, namespace := range []string{"a", "b", "b"} {
			addr := netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})
			pod := &cluster.Pod{Namespace: namespace, Name: fmt.Sprint(i), Node: "here", Addrs: []netip.Addr{addr}}
			u.Pods.Set(pod.String(), pod)
			u.veths[pod.Name] = Veth{Name: pod.Name, Addrs: pod.Addrs}
		}
		friends := cluster.Peer{OtherNamespaces: true, Namespaces: cluster.Selector{{Key: "friend"}}}
		u.Policies.Set("a/p", &cluster.Policy{
			Namespace: "a", Name: "p", Isolates: [2]bool{true, true}, Rules: [2][]cluster.Rule{{{Peers: []cluster.Peer{friends}}}},
		})
		c := NewCompiler("here")
		c.sets.editLimit = limit
		c.NotePods(u.Pods.Changes())
		u.compile(c)
		before := slices.Collect(maps.Values(c.sets.byID))[0]
		u.Namespaces.Set("b", &cluster.Namespace{Name: "b", Labels: cluster.LabelsOf(map[string]string{"friend": "yes"})})
		u.compile(c)
		if now := c.sets.byID[before.id]; now.size() != 2 || (now == before) != wantEdit {
			t.Errorf("with the limits %v the set has %d elements, and edited is %t", limit, now.size(), now == before)
		}
	}
}

// wantVacated returns the UID of each address's holder.
func wantVacated(t *testing.T, vacated []netip.Addr, before map[netip.Addr]string, full *Compiler) map[netip.Addr]string {
	now := map[netip.Addr]string{}
	for _, whole := range turmoilRanges {
		for addr := whole.Addr(); whole.Contains(addr); addr = addr.Next() {
			if pod, _ := full.pods.holder(addr); pod != nil {
				now[addr] = pod.UID
			}
			if uid := before[addr]; uid != "" && uid != now[addr] && !slices.Contains(vacated, addr) {
				t.Fatalf("%s has lost its holder, but vacated are %v", addr, vacated)
			}
		}
	}
	return now
}
