//go:build e2e

package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"weave-cni/integration/harness"
	"weave-cni/internal/api"
)

var (
	namespaceNames = []string{"red", "green", "blue"}
	protocols      = []string{"TCP", "UDP", "SCTP"}
	probedPorts    = []int{80, 81, 82, 65535}
)

// A generator draws from few values, so that selectors often match and often do not.
type generator struct {
	*rand.Rand
	addrs []netip.Addr
}

func pick[T any](l generator, from ...T) T { return from[l.IntN(len(from))] }

func some[T any](l generator, most int, draw func() T) (drawn []T) {
	for range l.IntN(most + 1) {
		drawn = append(drawn, draw())
	}
	return drawn
}

func (l generator) value() string { return pick(l, "a", "b", "") }

func (l generator) labels() harness.Labels {
	drawn := harness.Labels{}
	for range l.IntN(4) {
		drawn[pick(l, "app", "tier")] = l.value()
	}
	return drawn
}

func (l generator) selector() *harness.LabelSelector {
	s := &harness.LabelSelector{}
	if l.IntN(4) == 0 {
		s.MatchLabels = l.labels()
	}
	s.MatchExpressions = some(l, pick(l, 0, 1, 2), func() harness.Expression {
		e := harness.Expression{Key: pick(l, "app", "tier"), Operator: pick(l, "In", "NotIn", "Exists", "DoesNotExist")}
		if e.Operator == "In" || e.Operator == "NotIn" {
			e.Values = append(some(l, 1, l.value), l.value())
		}
		return e
	})
	return s
}

func (l generator) peer() harness.PolicyPeer {
	switch l.IntN(5) {
	case 0:
		return harness.PolicyPeer{PodSelector: l.selector()}
	case 1:
		return harness.PolicyPeer{NamespaceSelector: l.selector()}
	case 2:
		return harness.PolicyPeer{PodSelector: l.selector(), NamespaceSelector: l.selector()}
	}
	addr := pick(l, l.addrs...)
	block := &harness.IPBlock{CIDR: netip.PrefixFrom(addr, pick(l, 0, 8, addr.BitLen()-6, addr.BitLen()-1, addr.BitLen())).Masked()}
	for range l.IntN(6) {
		hole := pick(l, l.addrs...)
		if except := netip.PrefixFrom(hole, hole.BitLen()-pick(l, 0, 1, 6)).Masked(); block.CIDR.Contains(hole) &&
			except.Bits() > block.CIDR.Bits() {
			block.Except = append(block.Except, except)
		}
	}
	return harness.PolicyPeer{IPBlock: block}
}

func (l generator) port() harness.PolicyPort {
	port := harness.PolicyPort{Protocol: pick(l, "", "TCP", "UDP", "SCTP"), Port: pick[any](l, nil, "web", "admin", 80, 81, 65535)}
	if number, numeric := port.Port.(int); numeric && l.IntN(2) == 0 {
		port.EndPort = max(number, pick(l, probedPorts...))
	}
	return port
}

func (l generator) policy(name string) harness.PolicySpec {
	return harness.PolicySpec{
		Namespace: pick(l, namespaceNames...), Name: name, PodSelector: *l.selector(),
		PolicyTypes: pick(l, nil, nil, []string{"Ingress"}, []string{"Egress"}, []string{"Ingress", "Egress"}),
		Ingress: some(l, 2, func() harness.PolicyRule {
			return harness.PolicyRule{From: some(l, 3, l.peer), Ports: some(l, 3, l.port)}
		}),
		Egress: some(l, 2, func() harness.PolicyRule {
			return harness.PolicyRule{To: some(l, 3, l.peer), Ports: some(l, 3, l.port)}
		}),
	}
}

// crowded returns rules with so many different peers and ports that the agent merges their sets, and looks the ports up in a map.
func (l generator) crowded() (ingress, egress []harness.PolicyRule) {
	protocol := pick(l, protocols...)
	for i := range 16 {
		port := harness.PolicyPort{Protocol: protocol, Port: pick[any](l, 76, 77, 78, 79, 80, 81, 82, 65534, 65535, "web")}
		if number, numeric := port.Port.(int); numeric && i%4 == 0 {
			port.EndPort = min(number+2, 65535)
		}
		peers, ports := append(some(l, pick(l, 0, 1, 12), l.peer), l.peer()), []harness.PolicyPort{port}
		ingress = append(ingress, harness.PolicyRule{From: peers, Ports: ports})
		egress = append(egress, harness.PolicyRule{To: peers, Ports: ports})
	}
	return ingress, egress
}

// A randomCluster is two nodes whose pods, labels and policies change from case to case under the same agents.
type randomCluster struct {
	*harness.Cluster
	generator
	oracle
	ends      []*harness.KubePod // the outside first
	sockets   map[*harness.KubePod]rawSockets
	sentinels [2]harness.KubePod
}

func TestVerdictsOnRawFirstPacketsAgreeWithTheOracle(t *testing.T) {
	g := &randomCluster{Cluster: harness.NewCluster(t, harness.DualRange), sockets: map[*harness.KubePod]rawSockets{}}
	g.Rand, g.namespaces = rand.New(rand.NewPCG(*harness.PolicySeed, 0)), map[string]harness.Labels{}
	g.prepare()
	allowed, denied := 0, 0
	for number := range *harness.PolicyCases {
		g.shuffle(number)
		g.awaitAgents(number)
		passed, dropped := g.probe(number)
		allowed, denied = allowed+passed, denied+dropped
	}
	t.Logf("seed %d, %d cases: %d packets passed and %d were dropped", *harness.PolicySeed, *harness.PolicyCases, allowed, denied)
	if denied < allowed/10 || allowed < denied/10 {
		t.Fatal("the cases are too one-sided to prove much")
	}
}

func (g *randomCluster) prepare() {
	outside := &harness.KubePod{Pod: g.TheSwitch()}
	outside.Addrs = []netip.Addr{netip.MustParseAddr(harness.OutsideAddr), netip.MustParseAddr(harness.Switch6)}
	g.ends, g.sockets[outside] = []*harness.KubePod{outside}, openRaw(outside.Pod)
	for _, name := range append(namespaceNames, "sentinel") {
		g.SetNamespace(name, harness.Labels{})
	}
	for i, m := range g.Join(2) {
		g.sentinels[i] = m.RunPod(harness.KubePod{Namespace: "sentinel", Name: m.Name})
		for _, block := range g.Blocks()[m.Name] {
			via := m.Addr
			if block.Addr().Is6() {
				via = fmt.Sprint("fd00:30::", m.Index)
			}
			harness.SwitchSh(g.T, "ip route add %s via %s proto 99", block, via)
		}
	}
	g.T.Cleanup(func() {
		harness.SwitchSh(g.T, "ip route flush proto 99; ip -6 route flush proto 99")
		for _, sockets := range g.sockets {
			sockets.close()
		}
	})
}

func (g *randomCluster) shuffle(number int) {
	const pods = 7
	if len(g.ends) > pods { // one makes way for a pod with other ports, and in time its address is reused
		at := 1 + g.IntN(pods)
		old := g.ends[at]
		g.sockets[old].close()
		delete(g.sockets, old)
		old.Node.Call("DEL", harness.Conf(), old.Pod).OK()
		old.Unmount()
		g.DeletePod(*old)
		g.ends = slices.Delete(g.ends, at, at+1)
	}
	for len(g.ends) <= pods {
		p := harness.KubePod{Namespace: pick(g.generator, namespaceNames...), Name: fmt.Sprint("p", number, "-", len(g.ends))}
		for _, name := range []string{"web", "admin"} {
			p.Ports = append(p.Ports, harness.ContainerPort{
				Name: name, Number: pick(g.generator, probedPorts...), Protocol: pick(g.generator, "TCP", "TCP", "UDP", "SCTP"),
			})
		}
		started := pick(g.generator, g.Members...).RunPod(p)
		g.ends, g.sockets[&started] = append(g.ends, &started), openRaw(started.Pod)
	}
	g.addrs = nil
	for _, p := range g.ends {
		g.addrs = append(g.addrs, p.Addrs...)
		if p.Name != "" {
			p.Labels = g.labels()
			g.Relabel(harness.PodsPath(p.Namespace)+"/"+p.Name, p.Labels)
		}
	}
	for _, name := range namespaceNames {
		g.namespaces[name] = g.labels()
		g.SetNamespace(name, g.namespaces[name])
	}
	for _, p := range g.policies {
		g.Do("DELETE", harness.PoliciesPath(p.Namespace)+"/"+p.Name, "")
	}
	g.policies = nil
	for i := range g.IntN(8) {
		p := g.policy(fmt.Sprint("n", i))
		if number%3 == 0 {
			p.Ingress, p.Egress = g.crowded()
		}
		g.policies = append(g.policies, p)
		g.Do("POST", harness.PoliciesPath(p.Namespace), "%s", harness.PolicyManifest(p.Namespace, p.Name, harness.ToJSON(p)))
	}
}

// awaitAgents changes a pod, a namespace and a policy last. Each kind's changes arrive
// in order, so once a packet passes that needs all three, everything is in force.
func (g *randomCluster) awaitAgents(number int) {
	mark := harness.Labels{"case": fmt.Sprint(number)}
	for _, p := range g.sentinels {
		g.Relabel(harness.PodsPath("sentinel")+"/"+p.Name, mark)
	}
	g.SetNamespace("sentinel", mark)
	port := 1000 + number%20000
	g.ApplyPolicy("sentinel", "gate", harness.ToJSON(harness.PolicySpec{Ingress: []harness.PolicyRule{{
		From: []harness.PolicyPeer{
			{PodSelector: &harness.LabelSelector{MatchLabels: mark}, NamespaceSelector: &harness.LabelSelector{MatchLabels: mark}},
		},
		Ports: []harness.PolicyPort{{Protocol: "UDP", Port: port}},
	}}}))
	for i, to := range g.sentinels {
		g.Members[i].AwaitPolicies(len(g.policies) + 1)
		to.Node.Eventually("the gate opens", func() bool {
			_, err := g.sentinels[1-i].Exchange(to.Pod, port, fmt.Sprintf("%s#%d", to.Addrs[0], port), 10*time.Millisecond)
			return err == nil
		})
	}
}

func (g *randomCluster) flows() (flows []flow) {
	for _, from := range g.ends {
		for _, to := range g.ends {
			for family := 0; family < 2 && from != to; family++ {
				for _, protocol := range protocols {
					for _, port := range probedPorts {
						flows = append(flows, flow{from, to, from.Addrs[family], to.Addrs[family], protocol, port})
					}
				}
			}
		}
	}
	return flows
}

// probe sends one packet for each flow, and never repeats it.
func (g *randomCluster) probe(number int) (passed, dropped int) {
	flows, want, arrived := g.flows(), map[int]bool{}, map[int]bool{}
	for i, f := range flows {
		leaves, byEgress := g.judge("Egress", f)
		enters, byIngress := g.judge("Ingress", f)
		if leaves && enters {
			want[i] = true
		}
		f.from.Node.Must(g.sockets[f.from].send(f, uint32(number+1)<<16|uint32(i)))
		if i%7 == number%7 {
			g.Members[i%2].Enter()
			e, err := api.Explain(reference(f.from, f.fromAddr), reference(f.to, f.toAddr), fmt.Sprint(f.port, "/", f.protocol))
			harness.Equal(g.T, fmt.Sprint("the explanation of ", e.From, e.To, f.protocol, f.port, " under ", harness.ToJSON(g.policies)),
				fmt.Sprint(e.Allowed, e.Egress.Allowed, e.Egress.Policies, e.Ingress.Allowed, e.Ingress.Policies, err),
				fmt.Sprint(want[i], leaves, byEgress, enters, byIngress, nil))
		}
	}
	for deadline, complete := time.Now().Add(10*time.Second), false; !complete && time.Now().Before(deadline); {
		complete = len(arrived) >= len(want) // and one more look, for those that should not come
		time.Sleep(10 * time.Millisecond)
		for _, sockets := range g.sockets {
			sockets.receive(func(tag uint32) {
				if int(tag>>16) == number+1 {
					arrived[int(tag&0xffff)] = true
				}
			})
		}
	}
	for i, f := range flows {
		if arrived[i] != want[i] {
			g.T.Fatalf("seed %d, case %d: %s %s %v -> %s %s %v %v, %d/%s: arrived is %t, but the oracle says %t\n"+
				"namespaces %v\npolicies in %v\n%s", *harness.PolicySeed, number,
				f.from, f.fromAddr, f.from.Labels, f.to, f.toAddr, f.to.Labels, f.to.Ports, f.port,
				f.protocol, arrived[i], want[i], g.namespaces, g.policies, harness.ToJSON(g.policies))
		}
	}
	return len(want), len(flows) - len(want)
}

// reference is how weave explain is told of this end: by name where that means the same address.
func reference(p *harness.KubePod, addr netip.Addr) string {
	if p.Name != "" && addr.Is4() {
		return p.String()
	}
	return addr.String()
}
