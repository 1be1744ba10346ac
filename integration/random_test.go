//go:build e2e

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"weave-cni/internal/api"
)

var (
	policyCases = flag.Int("policy.cases", 40, "random cases to compare with the oracle")
	policySeed  = flag.Uint64("policy.seed", 1, "their seed")
)

var (
	namespaceNames = []string{"red", "green", "blue"}
	protocols      = []string{"TCP", "UDP", "SCTP"}
	probedPorts    = []int{80, 81, 82, 65535}
)

// A lottery draws from few values, so that selectors often match and often do not.
type lottery struct {
	*rand.Rand
	addrs []netip.Addr
}

func pick[T any](l lottery, from ...T) T { return from[l.IntN(len(from))] }

func some[T any](l lottery, most int, draw func() T) (drawn []T) {
	for range l.IntN(most + 1) {
		drawn = append(drawn, draw())
	}
	return drawn
}

func (l lottery) value() string { return pick(l, "a", "b", "") }

func (l lottery) labels() labels {
	drawn := labels{}
	for range l.IntN(4) {
		drawn[pick(l, "app", "tier")] = l.value()
	}
	return drawn
}

func (l lottery) selector() *labelSelector {
	s := &labelSelector{}
	if l.IntN(4) == 0 {
		s.MatchLabels = l.labels()
	}
	s.MatchExpressions = some(l, pick(l, 0, 1, 2), func() expression {
		e := expression{Key: pick(l, "app", "tier"), Operator: pick(l, "In", "NotIn", "Exists", "DoesNotExist")}
		if e.Operator == "In" || e.Operator == "NotIn" {
			e.Values = append(some(l, 1, l.value), l.value())
		}
		return e
	})
	return s
}

func (l lottery) peer() policyPeer {
	switch l.IntN(5) {
	case 0:
		return policyPeer{PodSelector: l.selector()}
	case 1:
		return policyPeer{NamespaceSelector: l.selector()}
	case 2:
		return policyPeer{PodSelector: l.selector(), NamespaceSelector: l.selector()}
	}
	addr := pick(l, l.addrs...)
	block := &ipBlock{CIDR: netip.PrefixFrom(addr, pick(l, 0, 8, addr.BitLen()-6, addr.BitLen()-1, addr.BitLen())).Masked()}
	for range l.IntN(6) {
		hole := pick(l, l.addrs...)
		if except := netip.PrefixFrom(hole, hole.BitLen()-pick(l, 0, 1, 6)).Masked(); block.CIDR.Contains(hole) && except.Bits() > block.CIDR.Bits() {
			block.Except = append(block.Except, except)
		}
	}
	return policyPeer{IPBlock: block}
}

func (l lottery) port() policyPort {
	port := policyPort{Protocol: pick(l, "", "TCP", "UDP", "SCTP"), Port: pick[any](l, nil, "web", "admin", 80, 81, 65535)}
	if number, numeric := port.Port.(int); numeric && l.IntN(2) == 0 {
		port.EndPort = max(number, pick(l, probedPorts...))
	}
	return port
}

func (l lottery) policy(name string) policySpec {
	return policySpec{
		namespace: pick(l, namespaceNames...), name: name, PodSelector: *l.selector(),
		PolicyTypes: pick(l, nil, nil, []string{"Ingress"}, []string{"Egress"}, []string{"Ingress", "Egress"}),
		Ingress:     some(l, 2, func() policyRule { return policyRule{From: some(l, 3, l.peer), Ports: some(l, 3, l.port)} }),
		Egress:      some(l, 2, func() policyRule { return policyRule{To: some(l, 3, l.peer), Ports: some(l, 3, l.port)} }),
	}
}

// A trialGround is two nodes whose pods, labels and policies change from case to case under the same agents.
type trialGround struct {
	*cluster
	lottery
	oracle
	ends      []*kubePod // the outside first
	sockets   map[*kubePod]rawSockets
	sentinels [2]kubePod
}

func TestPolicyAgreesWithTheOracle(t *testing.T) {
	g := &trialGround{cluster: newCluster(t, dualRange), sockets: map[*kubePod]rawSockets{}}
	g.Rand, g.namespaces = rand.New(rand.NewPCG(*policySeed, 0)), map[string]labels{}
	g.prepare()
	allowed, denied := 0, 0
	for number := range *policyCases {
		g.shuffle(number)
		g.awaitAgents(number)
		passed, dropped := g.probe(number)
		allowed, denied = allowed+passed, denied+dropped
	}
	if t.Logf("seed %d, %d cases: %d packets passed and %d were dropped", *policySeed, *policyCases, allowed, denied); denied < allowed/10 || allowed < denied/10 {
		t.Fatal("the cases are too one-sided to prove much")
	}
}

func (g *trialGround) prepare() {
	outside := &kubePod{pod: g.theSwitch()}
	outside.addrs = []netip.Addr{netip.MustParseAddr(outsideAddr), netip.MustParseAddr(switch6)}
	g.ends, g.sockets[outside] = []*kubePod{outside}, outside.openRaw()
	for _, name := range append(namespaceNames, "sentinel") {
		g.setNamespace(name, labels{})
	}
	for i, m := range g.join(2) {
		g.sentinels[i] = m.run(kubePod{Namespace: "sentinel", Name: m.name})
		for _, block := range g.blocks()[m.name] {
			switchSh(g.t, "ip route add %s via %s proto 99", block, map[bool]string{false: m.addr, true: fmt.Sprint("fd00:30::", m.index)}[block.Addr().Is6()])
		}
	}
	g.t.Cleanup(func() {
		switchSh(g.t, "ip route flush proto 99; ip -6 route flush proto 99")
		for _, sockets := range g.sockets {
			sockets.close()
		}
	})
}

func (g *trialGround) shuffle(number int) {
	const pods = 7
	if len(g.ends) > pods { // one makes way for a pod with other ports, and in time its address is reused
		at := 1 + g.IntN(pods)
		old := g.ends[at]
		g.sockets[old].close()
		delete(g.sockets, old)
		old.n.call("DEL", conf(), old.pod).ok()
		old.unmount()
		g.deletePod(*old)
		g.ends = slices.Delete(g.ends, at, at+1)
	}
	for len(g.ends) <= pods {
		p := kubePod{Namespace: pick(g.lottery, namespaceNames...), Name: fmt.Sprint("p", number, "-", len(g.ends))}
		for _, name := range []string{"web", "admin"} {
			p.Ports = append(p.Ports, containerPort{Name: name, Number: pick(g.lottery, probedPorts...), Protocol: pick(g.lottery, "TCP", "TCP", "UDP", "SCTP")})
		}
		started := pick(g.lottery, g.members...).run(p)
		g.ends, g.sockets[&started] = append(g.ends, &started), started.openRaw()
	}
	g.addrs = nil
	for _, p := range g.ends {
		if g.addrs = append(g.addrs, p.addrs...); p.Name != "" {
			p.Labels = g.labels()
			g.relabel(podsPath(p.Namespace)+"/"+p.Name, p.Labels)
		}
	}
	for _, name := range namespaceNames {
		g.namespaces[name] = g.labels()
		g.setNamespace(name, g.namespaces[name])
	}
	for _, p := range g.policies {
		g.do("DELETE", policiesPath(p.namespace)+"/"+p.name, "")
	}
	g.policies = nil
	for i := range g.IntN(8) {
		p := g.policy(fmt.Sprint("n", i))
		g.policies = append(g.policies, p)
		g.do("POST", policiesPath(p.namespace), "%s", policyManifest(p.namespace, p.name, toJSON(p)))
	}
}

// awaitAgents changes a pod, a namespace and a policy last. Each kind's changes arrive
// in order, so once a packet passes that needs all three, everything is in force.
func (g *trialGround) awaitAgents(number int) {
	mark := labels{"case": fmt.Sprint(number)}
	for _, p := range g.sentinels {
		g.relabel(podsPath("sentinel")+"/"+p.Name, mark)
	}
	g.setNamespace("sentinel", mark)
	port := 1000 + number%20000
	g.applyPolicy("sentinel", "gate", toJSON(policySpec{Ingress: []policyRule{{
		From:  []policyPeer{{PodSelector: &labelSelector{MatchLabels: mark}, NamespaceSelector: &labelSelector{MatchLabels: mark}}},
		Ports: []policyPort{{Protocol: "UDP", Port: port}},
	}}}))
	for i, to := range g.sentinels {
		g.members[i].awaitPolicies(len(g.policies) + 1)
		to.n.eventually("the gate opens", func() bool {
			_, err := g.sentinels[1-i].send(to.pod, port, fmt.Sprintf("%s#%d", to.addrs[0], port), 10*time.Millisecond)
			return err == nil
		})
	}
}

func (g *trialGround) flows() (flows []flow) {
	for _, from := range g.ends {
		for _, to := range g.ends {
			for family := 0; family < 2 && from != to; family++ {
				for _, protocol := range protocols {
					for _, port := range probedPorts {
						flows = append(flows, flow{from, to, from.addrs[family], to.addrs[family], protocol, port})
					}
				}
			}
		}
	}
	return flows
}

// probe sends one packet for each flow, and never repeats it.
func (g *trialGround) probe(number int) (passed, dropped int) {
	flows, want, arrived := g.flows(), map[int]bool{}, map[int]bool{}
	for i, f := range flows {
		leaves, byEgress := g.judge("Egress", f)
		enters, byIngress := g.judge("Ingress", f)
		if leaves && enters {
			want[i] = true
		}
		f.from.n.must(g.sockets[f.from].send(f, uint32(number+1)<<16|uint32(i)))
		if i%7 == number%7 {
			g.members[i%2].enter()
			e, err := api.Explain(f.from.reference(f.fromAddr), f.to.reference(f.toAddr), fmt.Sprint(f.port, "/", f.protocol))
			equal(g.t, fmt.Sprint("the explanation of ", e.From, e.To, f.protocol, f.port, " under ", toJSON(g.policies)),
				fmt.Sprint(e.Allowed, e.Egress.Allowed, e.Egress.Policies, e.Ingress.Allowed, e.Ingress.Policies, err), fmt.Sprint(want[i], leaves, byEgress, enters, byIngress, nil))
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
			g.t.Fatalf("seed %d, case %d: %s %s %v -> %s %s %v %v, %d/%s: arrived is %t, but the oracle says %t\nnamespaces %v\npolicies in %v\n%s", *policySeed, number,
				f.from, f.fromAddr, f.from.Labels, f.to, f.toAddr, f.to.Labels, f.to.Ports, f.port, f.protocol, arrived[i], want[i], g.namespaces, g.policies, toJSON(g.policies))
		}
	}
	return len(want), len(flows) - len(want)
}

// reference is how weave explain is told of this end: by name where that means the same address.
func (p kubePod) reference(addr netip.Addr) string {
	if p.Name != "" && addr.Is4() {
		return p.String()
	}
	return addr.String()
}
