//go:build e2e

package scale

import (
	"fmt"
	"strings"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"weave-cni/integration/harness"
)

// A tenant has a namespace with two pods on the node. Its policies select only the target.
type tenant struct {
	*node
	target, neighbour *pod
}

// A burden is a tenant's policies, and the effect of the last thing in them.
type burden struct {
	policies []*networkingv1.NetworkPolicy
	effect
}

// policy takes "Ingress" or "Egress", and the rules in JSON.
func (t tenant) policy(name, direction, rules string) *networkingv1.NetworkPolicy {
	return newPolicy(t.target.object.Namespace, name,
		`{"podSelector": {"matchLabels": {"role": "target"}}, "policyTypes": [%q], %q: %s}`, direction, strings.ToLower(direction), rules)
}

func (t tenant) onePolicy(direction, rules string, allowed, denied flow) burden {
	return burden{[]*networkingv1.NetworkPolicy{t.policy("large", direction, rules)}, effect{allowed, denied}}
}

func (t tenant) fromNeighbour(port uint16) flow { return flow{t.neighbour.end(), t.target.end(), port} }

func (t tenant) fromOutside(addr string) flow { return flow{t.outsideAt(addr), t.target.end(), 80} }

func (t tenant) toOutside(addr string) flow { return flow{t.target.end(), t.outsideAt(addr), 80} }

// excepts is a list of addresses to keep out, as from a feed.
func (t tenant) excepts() burden {
	excepts := jsonList(20_000, func(i int) string { return fmt.Sprintf(`"11.%d.%d.7/32"`, i/256, i%256) })
	return t.onePolicy("Egress", `[{"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": `+excepts+`}}]}]`,
		t.toOutside("11.78.31.8"), t.toOutside("11.78.31.7"))
}

func (t tenant) ipBlocks() burden {
	peers := jsonList(5000, func(i int) string {
		network := fmt.Sprintf("11.%d.%d", i/128, i%128*2)
		return fmt.Sprintf(`{"ipBlock": {"cidr": "%s.0/24", "except": ["%[1]s.8/29", "%[1]s.64/29"]}}`, network)
	})
	return t.onePolicy("Ingress", `[{"from": `+peers+`}]`, t.fromOutside("11.39.14.63"), t.fromOutside("11.39.14.64"))
}

func (t tenant) ports() burden {
	ports := jsonList(20_000, func(i int) string { return fmt.Sprintf(`{"port": %d}`, 1+2*i) })
	return t.onePolicy("Ingress", `[{"from": [{"podSelector": {}}, {"ipBlock": {"cidr": "192.0.2.0/24"}}], "ports": `+ports+`}]`,
		t.fromNeighbour(39_999), t.fromNeighbour(39_998))
}

// wideRules each select every Pod, in a way of their own.
func (t tenant) wideRules() burden {
	rules := jsonList(100, func(i int) string {
		return fmt.Sprintf(`{"from": [{"namespaceSelector": {},
			"podSelector": {"matchExpressions": [{"key": "k%d", "operator": "DoesNotExist"}]}}]}`, i)
	})
	return t.onePolicy("Ingress", rules, t.fromNeighbour(80), t.fromOutside("11.0.0.1"))
}

func (t tenant) manyPolicies() burden {
	b := burden{effect: effect{t.fromNeighbour(1999), t.fromNeighbour(1998)}}
	for i := range 1000 {
		rules := fmt.Sprintf(`[{"from": [{"podSelector": {"matchLabels": {"client": "c%d"}}}], "ports": [{"port": %d}]}]`, i, 1000+i)
		b.policies = append(b.policies, t.policy(fmt.Sprint("p", i), "Ingress", rules))
	}
	return b
}

// BenchmarkTenant measures what one namespace's policies do to the others on its node. It fails if they are not enforced.
func BenchmarkTenant(b *testing.B) {
	for _, nodes := range []int{500, maxNodes} {
		for _, c := range []struct {
			name   string
			burden func(tenant) burden
		}{
			{"excepts", tenant.excepts}, {"ipBlocks", tenant.ipBlocks}, {"ports", tenant.ports},
			{"wideRules", tenant.wideRules}, {"manyPolicies", tenant.manyPolicies},
		} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, c.name), func(b *testing.B) {
				n := newRealNode(b, sized(nodes))
				n.start()
				others, own := n.runLocalPods(true), namespace(n.namespaces*9/10)
				t := tenant{n, n.runPod(own, harness.Labels{"role": "target"}), n.runPod(own, harness.Labels{"client": "c999"})}
				measureHarm(others, c.burden(t))
			})
		}
	}
}

func measureHarm(others *pair, b burden) {
	const changes = 5
	var policy, add, firstPacket harness.Samples
	others.until("the tenant's pods are admitted", 10*time.Millisecond, b.isAbsent)
	first := others.whileLoading(b, func() {
		others.moveGate()
		policy = append(policy, others.awaitOpen(others.client))
	})
	for _, p := range b.policies {
		others.api.Delete("networkpolicies", p)
	}
	removal := others.until("the tenant's policies are gone", 10*time.Millisecond, b.isAbsent)
	time.Sleep(time.Second)
	second := others.whileLoading(b, func() {
		addTook, packetTook := others.timeNewPod()
		add, firstPacket = append(add, addTook), append(firstPacket, packetTook)
	})
	fmt.Printf("=> in force after %.1f and %.1f s, and gone after %.1f s\n", first.Seconds(), second.Seconds(), removal.Seconds())
	fmt.Printf("=> while it loads, others' slowest policy change of %d: %s\n", len(policy), atMost(policy.Quantile(1), 1000, " ms"))
	fmt.Printf("=> while it loads, others' slowest new pod of %d: %s, after an ADD of up to %.0f ms\n",
		len(firstPacket), atMost(firstPacket.Quantile(1), 1000, " ms"), add.Quantile(1))

	rest := others.usageOver(3 * time.Second)
	fmt.Printf("=> while it stays, others' policy change: %s\n", spread(others.timePolicyChanges(changes), 100))
	fmt.Printf("=> while it stays, others' new pod: %s\n", spread(others.timeNewPods(changes), 100))
	fmt.Printf("=> the agent: %.0fm CPU at rest, and a peak of %.0f MiB\n", rest.millicores, others.mebibytes("VmHWM"))
	others.printEvents()
	harness.Equal(others.T, "whether the tenant's policies are still in force", b.isInForce(), true)
}

// whileLoading writes the policies, and calls sample from that moment until they are in force. It returns how long that took.
func (p *pair) whileLoading(b burden, sample func()) (took time.Duration) {
	for _, policy := range b.policies {
		p.api.Put("networkpolicies", policy.DeepCopy())
	}
	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		took = p.until("the tenant's policies are in force", 10*time.Millisecond, b.isInForce)
	}()
	for {
		sample()
		select {
		case <-loaded:
			if p.T.Failed() {
				p.T.FailNow()
			}
			return took
		case <-time.After(20 * time.Millisecond):
		}
	}
}
