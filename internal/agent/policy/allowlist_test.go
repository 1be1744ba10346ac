package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

func TestEachPortIsInTheOneGroupOfThePeersThatItIsOpenTo(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	lists := []*peerList{{everyone: true}, {id: "a"}, {id: "b"}, {id: "c"}, {id: "d"}, {id: "e"}}
	const lowest = 1<<16 - 32 // the top, where the next one overflows
	for range 2000 {
		var openings []opening
		for range 1 + random.IntN(8) {
			first := lowest + random.IntN(32)
			openings = append(openings, opening{portRange{uint16(first), uint16(min(65535, first+random.IntN(9)))}, lists[random.IntN(6)]})
		}
		groups, _ := groupPorts(openings, limits[elements])
		for port := lowest; port < 1<<16; port++ {
			has := func(r portRange) bool { return int(r.first) <= port && port <= int(r.last) }
			var got []*peerList
			for _, g := range groups {
				if slices.ContainsFunc(g.ranges, has) {
					got = append(got, g.peers...)
				}
			}
			want := slices.DeleteFunc(slices.Clone(lists), func(l *peerList) bool {
				return !slices.ContainsFunc(openings, func(o opening) bool { return o.peers == l && has(o.portRange) })
			})
			if len(want) > 0 && want[0].everyone {
				want = want[:1]
			}
			if !slices.Equal(got, want) {
				t.Fatalf("with %v, port %d is open to %v, want %v", openings, port, got, want)
			}
		}
	}
}

// tenants has a local pod in each of the namespaces a and b, and 100 more in a.
func tenants(policies ...*cluster.Policy) (w *World, pods []*cluster.Pod, veths []Veth) {
	w = &World{Policies: policies, Namespaces: map[string]*cluster.Namespace{"a": {}, "b": {}}}
	for i := range 102 {
		pod := &cluster.Pod{Namespace: "a", Name: fmt.Sprint(i), Node: "there", Addrs: addrs(fmt.Sprint("10.0.0.", i))}
		if i < 2 {
			pod.Namespace, pod.Node, veths = "ab"[i:i+1], "here", append(veths, Veth{Name: pod.Name, Addrs: pod.Addrs})
		}
		pods = append(pods, pod)
	}
	return w, pods, veths
}

func ingress(namespace, name string, count int, rule func(i int) cluster.Rule) *cluster.Policy {
	p := &cluster.Policy{Namespace: namespace, Name: name, Isolates: [2]bool{true}}
	for i := range count {
		p.Rules[cluster.Ingress] = append(p.Rules[cluster.Ingress], rule(i))
	}
	return p
}

func onPort(i int) []cluster.Port {
	return []cluster.Port{{Protocol: cluster.TCP, First: uint16(2 * i), Last: uint16(2 * i)}}
}

func everyPod(i int) []cluster.Peer {
	return []cluster.Peer{{OtherNamespaces: true, Pods: cluster.Selector{{Key: fmt.Sprint(i), Not: true}}}}
}

func oneHost(i int) []cluster.Peer {
	return []cluster.Peer{block(fmt.Sprintf("11.0.%d.%d/32", i/128, i%128*2))}
}

var bulkyRules = map[string]func(int) cluster.Rule{
	"ports":               func(i int) cluster.Rule { return cluster.Rule{Peers: everyPod(0), Ports: onPort(i)} },
	"selectors":           func(i int) cluster.Rule { return cluster.Rule{Peers: everyPod(i)} },
	"ipBlocks":            func(i int) cluster.Rule { return cluster.Rule{Peers: oneHost(i)} },
	"selectors and ports": func(i int) cluster.Rule { return cluster.Rule{Peers: everyPod(i), Ports: onPort(i)} },
	"ipBlocks and ports":  func(i int) cluster.Rule { return cluster.Rule{Peers: oneHost(i), Ports: onPort(i)} },
}

func TestMoreRulesMakeNoChainLonger(t *testing.T) {
	for name, rule := range bulkyRules {
		longest := func(rules int) (most int) {
			w, pods, veths := tenants(ingress("a", "p", rules, rule))
			for name, chain := range compile(w, "here", pods, veths...).Tables[0].Chains {
				if strings.HasPrefix(name, "p") {
					most = max(most, len(chain.Rules))
				}
			}
			return most
		}
		if few, many := longest(10), longest(1000); many > few || many < 2 {
			t.Errorf("%s: %d rules in a chain for 10, and %d for 1,000", name, few, many)
		}
	}
}

func TestOnlyThePolicyThatPassesALimitIsRefused(t *testing.T) {
	for _, c := range []struct {
		name     string
		resource resource
		limit    int
	}{
		{"ports", elements, 300}, {"selectors", selectors, 300}, {"ipBlocks", elements, 300}, {"selectors and ports", elements, 900},
		{"ipBlocks and ports", lookups, 300}, {"selectors", matching, 500},
	} {
		name, want := c.name, fmt.Sprint(c.limit, " ", resourceNames[c.resource])
		modest := bulkyRules["ports"]
		others := []*cluster.Policy{ingress("a", "first", 1, modest), ingress("a", "z", 2, modest), ingress("b", "p", 9, modest)}
		bulky := ingress("a", "p", 400, bulkyRules[name])
		w, pods, veths := tenants(append(others, bulky)...)
		compiler := NewCompiler("here")
		compiler.limits[c.resource] = c.limit
		compiler.NotePods(added(pods))
		got := compiler.Compile(w, veths)
		w, pods, veths = tenants(others...)
		if names := differences(got.Tables, compile(w, "here", pods, veths...).Tables); names != nil ||
			!slices.Equal(got.Refused, []Refusal{{bulky, want}}) {
			t.Errorf("%s: refused are %v, and %v are not as without that policy", name, got.Refused, names)
		}
	}
}

func TestARefusedPolicyStillIsolates(t *testing.T) {
	w, pods, veths := tenants(ingress("a", "p", limits[selectors], bulkyRules["selectors"]))
	got := compile(w, "here", pods, veths...)
	rules := got.Tables[0].Chains[podChain(pods[0], cluster.Ingress)].Rules
	if len(got.Refused) != 1 || len(rules) != 1 || rules[0][0] != nft.Jump(DeniedChain(cluster.Ingress)) {
		t.Errorf("refused are %v, and the pod has %d rules", got.Refused, len(rules))
	}
}

func TestAWidePolicyIsNotRefusedForAnothersSelectors(t *testing.T) {
	narrow := func(i int) cluster.Rule { return cluster.Rule{Peers: []cluster.Peer{{Pods: is("app", fmt.Sprint(i))}}} }
	bulky := ingress("a", "bulky", 20, narrow)
	w, pods, veths := tenants(bulky, ingress("a", "wide", 1, bulkyRules["ports"]))
	compiler := NewCompiler("here")
	compiler.limits[selectors] = 30
	compiler.NotePods(added(pods))
	if refused := compiler.Compile(w, veths).Refused; len(refused) != 1 || refused[0].Policy != bulky {
		t.Errorf("refused are %v", refused)
	}
}

func TestChainsCountThoughTheyShareTheirSets(t *testing.T) {
	w, pods, veths := tenants(ingress("a", "p", 8, func(i int) (r cluster.Rule) {
		for port := range 256 { // each is open to another combination of the rules
			if port>>i&1 == 1 {
				r.Peers, r.Ports = everyPod(i), append(r.Ports, onPort(port)...)
			}
		}
		return r
	}))
	compiler := NewCompiler("here")
	compiler.limits[lookups] = 200
	compiler.NotePods(added(pods))
	if refused := compiler.Compile(w, veths).Refused; len(refused) != 1 {
		t.Errorf("refused are %v", refused)
	}
}
