package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// What the tables do to packets is tested on a real kernel, in integration.

func addrs(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func added[T any](values []*T) (changes []cluster.Change[T]) {
	for _, value := range values {
		changes = append(changes, cluster.Change[T]{New: value})
	}
	return changes
}

func compile(w *World, node string, pods []*cluster.Pod, veths ...Veth) Result {
	c := NewCompiler(node)
	c.NotePods(added(pods))
	return c.Compile(w, veths)
}

func TestAHostVethIsAdmittedOnlyAsItsOwnPod(t *testing.T) {
	pods := []*cluster.Pod{
		{Namespace: "a", Name: "new", UID: "1", Node: "here"},
		{Namespace: "a", Name: "old", UID: "2", Node: "here", Addrs: addrs("10.0.0.2")},
		{Namespace: "a", Name: "far", UID: "3", Node: "there", Addrs: addrs("10.0.0.3", "10.0.0.4")},
		{Namespace: "a", Name: "twin", UID: "4", Node: "here", Addrs: addrs("10.0.0.4")},
	}
	for name, c := range map[string]struct {
		veth Veth
		want string // its pod, or why it is held
	}{
		"before its status":  {Veth{Leased: true, Pod: "a/new", UID: "1", Addrs: addrs("10.0.0.9")}, "a/new"},
		"outside Kubernetes": {Veth{Leased: true, Addrs: addrs("10.0.0.9")}, ""},
		"with a lost lease":  {Veth{Addrs: addrs("10.0.0.2")}, "a/old"},
		"a namesake":         {Veth{Leased: true, Pod: "a/old", UID: "5", Addrs: addrs("10.0.0.9")}, "is not in the API"},
		"another node's Pod": {Veth{Leased: true, Pod: "a/far", UID: "3", Addrs: addrs("10.0.0.9")}, "is not in the API"},
		"an address still listed": {
			Veth{Leased: true, Pod: "a/new", UID: "1", Addrs: addrs("10.0.0.9", "10.0.0.2")}, "another Pod still lists 10.0.0.2",
		},
		"a nameless heir":         {Veth{Leased: true, Addrs: addrs("10.0.0.2")}, "another Pod still lists"},
		"a far address, unleased": {Veth{Addrs: addrs("10.0.0.3")}, "no Pod on this node"},
		"an address listed twice": {Veth{Leased: true, Pod: "a/twin", UID: "4", Addrs: addrs("10.0.0.4")}, "another Pod still lists"},
	} {
		w := &World{}
		held := compile(w, "here", pods, c.veth).Held
		if admitted := !strings.Contains(c.want, " "); admitted != (len(w.Admitted()) > 0) ||
			(admitted && w.NameOf(c.veth.Addrs[0]) != c.want) || (!admitted && !strings.Contains(fmt.Sprint(held), c.want)) {
			t.Errorf("%s: admitted as %q, held for %q; want %q", name, w.NameOf(c.veth.Addrs[0]), held, c.want)
		}
	}
}

func TestAnAddressSetHasWhatItsBlocksCover(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	addr := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, byte(i)}) } // the top, where the next one overflows
	prefix := func() netip.Prefix { return netip.PrefixFrom(addr(random.IntN(256)), 24+random.IntN(9)).Masked() }
	for range 2000 {
		var peers []cluster.Peer
		for range 1 + random.IntN(4) {
			peers = append(peers, cluster.Peer{CIDR: prefix(), Except: []netip.Prefix{prefix(), prefix()}[:random.IntN(3)]})
		}
		all := spansOf(peers)
		for i := range 256 {
			if in := all.contain(addr(i)); in != slices.ContainsFunc(peers, func(p cluster.Peer) bool { return p.Covers(addr(i)) }) {
				t.Fatalf("for %v, %s is in: %t", peers, addr(i), in)
			}
		}
	}
}

// crowd has 10 policies and a local pod in each namespace.
func crowd(namespaces, podsEach int) (w *World, pods []*cluster.Pod, ports []Veth) {
	w = &World{Namespaces: map[string]*cluster.Namespace{}, Ranges: []netip.Prefix{netip.MustParsePrefix("10.32.0.0/12")}}
	is := func(key string, value int) cluster.Selector {
		return cluster.Selector{{Key: key, Values: []string{fmt.Sprint(value % 10)}}}
	}
	for i := range namespaces {
		space := fmt.Sprint("space", i)
		w.Namespaces[space] = &cluster.Namespace{Name: space, Labels: label("team", fmt.Sprint(i%10))}
		for j := range podsEach {
			pods = append(pods, &cluster.Pod{
				Namespace: space, Name: fmt.Sprint(j), Node: fmt.Sprint("node", j), Labels: label("app", fmt.Sprint(j%10)),
				Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 33, byte(i), byte(j)})},
				Ports: []cluster.NamedPort{{Name: "web", Protocol: cluster.TCP, Number: 80}},
			})
		}
		ports = append(ports, Veth{Name: fmt.Sprint("veth", i), Addrs: pods[i*podsEach].Addrs})
		for j := range 10 {
			rules := []cluster.Rule{{
				Peers: []cluster.Peer{{Pods: is("app", i/10), Namespaces: is("team", i+j)[:j%2], OtherNamespaces: j%3 > 0}},
				Ports: []cluster.Port{{Protocol: cluster.TCP, Name: "web"}, {Protocol: cluster.TCP, First: 1, Last: 2}},
			}}
			w.Policies = append(w.Policies, &cluster.Policy{
				Namespace: space, Name: fmt.Sprint(j), Isolates: [2]bool{true, true}, Rules: [2][]cluster.Rule{rules, rules},
			})
		}
	}
	return w, pods, ports
}

func compileCrowd(podsEach int, shuffle bool) []nft.Table {
	w, pods, ports := crowd(12, podsEach)
	if shuffle {
		slices.Reverse(pods)
		slices.Reverse(w.Policies)
	}
	return compile(w, "node0", pods, ports...).Tables
}

func TestMorePodsMakeNoMoreRulesAndOrderMakesNoDifference(t *testing.T) {
	few, many := compileCrowd(10, false), compileCrowd(200, false)
	if !reflect.DeepEqual(few[0].Chains, many[0].Chains) || reflect.DeepEqual(few[0].Sets, many[0].Sets) {
		t.Error("pods on other nodes must change the sets, and only those")
	}
	if !reflect.DeepEqual(few, compileCrowd(10, true)) {
		t.Error("the tables depend on the order of the cache")
	}
}

func BenchmarkCompile(b *testing.B) {
	w, pods, ports := crowd(100, 100)
	for b.Loop() {
		compile(w, "node0", pods, ports...)
	}
}

func TestOnlyTheTrustedLinksMayCarryAPodsAddress(t *testing.T) {
	whole := netip.MustParsePrefix("10.32.0.0/12")
	w := &World{Policies: []*cluster.Policy{{}}, Ranges: []netip.Prefix{whole}, TrustedLinks: []string{"weave", "weave-wg", "eth0"}}
	tables := compile(w, "here", nil).Tables
	from := func(link string) nft.Step { return nft.Not(nft.Is(nft.InName, nft.Name(link))) }
	want := nft.Rule{
		nft.IPv4.Packet, nft.Within(nft.IPv4.Source, whole), from("weave"), from("weave-wg"), from("eth0"), nft.Count, nft.Drop,
	}
	if !slices.ContainsFunc(tables[0].Chains["ingress"].Rules, func(r nft.Rule) bool { return slices.Equal(r, want) }) {
		t.Error("no rule drops what arrives by any other link")
	}
}

func TestAnAgentThatIsBehindAdmitsAnUnknownPodOnlyWhereNoPolicyCanSelectIt(t *testing.T) {
	for pod, want := range map[string]bool{"open/new": true, "guarded/new": false, "unknown/new": false} {
		for _, behind := range []bool{false, true} {
			w := &World{
				Behind: behind, Policies: []*cluster.Policy{{Namespace: "guarded"}},
				Namespaces: map[string]*cluster.Namespace{"open": {}, "guarded": {}},
			}
			veth := Veth{Leased: true, Pod: pod, Addrs: addrs("10.0.0.9")}
			if held := compile(w, "here", nil, veth).Held; (held == nil) != (want && behind) {
				t.Errorf("%s, behind %t: held are %q", pod, behind, held)
			}
		}
	}
}
