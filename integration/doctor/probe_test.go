package doctor

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

const dualStack = "10.1.0.0/24,fd00::/64"

// nftTable returns a script that adds the table inet fw, with these chains.
func nftTable(chains ...string) string {
	return fmt.Sprintf("nft -f - <<'END'\ntable inet fw {\n%s\n}\nEND", strings.Join(chains, "\n"))
}

func baseChain(hook, policy string, rules ...string) string {
	return fmt.Sprintf("chain %s {\ntype filter hook %[1]s priority 0; policy %s;\n%s\n}", hook, policy, strings.Join(rules, "\n"))
}

// followRemedies runs the doctor's remedies until it finds nothing. One firewall can hide another.
func followRemedies(n *harness.Node, findings []harness.Finding) {
	n.T.Helper()
	for round := 0; len(findings) > 0; round++ {
		if round == 3 {
			n.T.Fatalf("the remedies leave %+v", findings)
		}
		for _, f := range findings {
			n.Sh("%s", harness.Harmless(n.T, f.Remedy))
		}
		findings = n.Weave("doctor", "--json").Findings()
	}
}

// A firewalled node has two pods, and a firewall that keeps them from something.
type firewalled struct {
	name, script string
	status       int
	words        []string
}

func (f firewalled) check(t *testing.T, n *harness.Node) {
	n.Weave("install", "--range", dualStack).Exits(0)
	outside, a, b := n.Outside(), n.StartPod(), n.StartPod()
	n.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1\n%s", f.script)
	before, tables := n.Snapshot(), n.Sh("nft list tables")
	findings := n.Diagnose(f.status)
	harness.Mentions(t, fmt.Sprint(findings), f.words...)
	n.WantUnchanged(before)
	harness.Equal(t, "the tables", n.Sh("nft list tables"), tables)

	followRemedies(n, findings)
	a.ReachPod(b)
	for _, gateway := range []string{"10.1.0.1", "fd00::1"} {
		a.Reach(n.Self(), gateway)
	}
	a.Reach(outside, harness.Outside4)
	a.Reach(outside, harness.Outside6)
}

func TestTheDoctorNamesTheIPTablesRuleThatStopsPods(t *testing.T) {
	const cloudImage = `iptables -A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT; iptables -A INPUT -p icmp -j ACCEPT
		iptables -A INPUT -p udp --dport 137 -j DROP; iptables -A INPUT -p tcp --dport 22 -j ACCEPT
		iptables -A INPUT -j REJECT --reject-with icmp-host-prohibited`
	for _, f := range []firewalled{
		{"INPUT ends in REJECT", cloudImage, 0,
			[]string{"services on their node", "-A INPUT -j REJECT --reject-with icmp-host-prohibited"}},
		{"INPUT's policy", "iptables -P INPUT DROP", 0, []string{"-P INPUT DROP"}},
		{"a chain below INPUT", "iptables -N SITE; iptables -A INPUT -j SITE; iptables -A SITE -s 10.0.0.0/8 -j REJECT", 0,
			[]string{"-A SITE -s 10.0.0.0/8 -j REJECT", "-I INPUT -i weave"}},
		{"OUTPUT", "iptables -A OUTPUT -d 10.0.0.0/8 -j DROP", 0, []string{"-A OUTPUT -d 10.0.0.0/8 -j DROP"}},
		{"neighbour discovery", "ip6tables -A INPUT -i weave -j DROP", 1, []string{"no route to host", "-A INPUT -i weave -j DROP"}},
		{"FORWARD, for the uplink", "iptables -I FORWARD -o eth0 -j REJECT", 1, []string{"to the outside", "-A FORWARD -o eth0 -j REJECT"}},
		{"the table raw", "iptables -t raw -A PREROUTING -d 10.1.0.1 -j DROP", 0,
			[]string{"-t raw -I PREROUTING", "-d 10.1.0.1/32 -j DROP"}},
	} {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			harness.EachBackEndOn(t, harness.NewBlankNode, f.check)
		})
	}
}

func TestTheDoctorNamesTheNFTablesRuleThatStopsPods(t *testing.T) {
	const established, icmp = "ct state established,related accept", "meta l4proto { icmp, icmpv6 } accept"
	for _, f := range []firewalled{
		{"input's policy", nftTable(baseChain("input", "drop", established, icmp)), 0,
			[]string{"the policy of the chain input of the nftables table inet fw"}},
		{"a zone that rejects", nftTable("chain zone {\nreject with icmpx admin-prohibited\n}",
			baseChain("input", "accept", icmp, "jump zone")),
			0, []string{"the rule reject with icmpx admin-prohibited, in the chain zone", "insert rule inet fw input"}},
		{"forward's policy", nftTable(baseChain("forward", "drop")), 1, []string{"to each other", "the policy of the chain forward"}},
		{"only the way out is open", nftTable(baseChain("forward", "accept", established, icmp, `oifname "eth0" accept`, "reject")),
			1, []string{"to each other", "the rule reject"}},
		{"only the bridge is open", nftTable(baseChain("forward", "drop", `iifname "weave" oifname "weave" accept`)),
			1, []string{"to the outside"}},
		{"no replies", nftTable(baseChain("forward", "drop", `iifname "weave" accept`)), 1, []string{"replies are dropped"}},
	} {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			f.check(t, harness.NewBlankNode(t))
		})
	}
}

func TestAFirewallThatLetsPodsThroughIsNoFinding(t *testing.T) {
	const established, betweenPods = "ct state established,related accept", `iifname "weave" oifname "weave" accept`
	for name, rules := range map[string][]string{
		"by address": {established, "ip saddr 10.1.0.0/24 accept", "ip6 saddr fd00::/64 accept"},
		"by link":    {betweenPods, `iifname "weave" oifname "eth0" accept`, `iifname "eth0" ` + established},
		"by port":    {betweenPods, established, "tcp dport { 80, 443 } accept"},
		"but not to the addresses for documentation": {"ip daddr 198.51.100.0/24 drop", "accept"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t, "--range", dualStack)
			n.Outside()
			n.Sh("%s", nftTable(baseChain("forward", "drop", rules...)))
			n.WantHealthy()
		})
	}
}

func TestTheProbeSendsNothingToAnotherMachine(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	router := n.Outside()
	router.Sh(`nft "add table inet t; add chain inet t c { type filter hook prerouting priority 0; }
		add rule inet t c meta l4proto tcp counter"`)
	n.Sh("%s", nftTable(baseChain("forward", "accept", "ip daddr 198.51.100.0/24 drop"))) // so that it tries the router too
	harness.Equal(t, "the ways out", strings.Count(n.Weave("doctor").Exits(0).Stdout, "a second pod, the way out by eth0"), 2)
	harness.Mentions(t, router.Sh("nft list ruleset"), "counter packets 0 ")
}

func TestTheProbeMakesDoWithOneAddress(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", "10.1.0.0/29")
	n.Outside()
	n.AttachAll(harness.Conf(), 4)
	n.Weave("doctor").Exits(0, "reached 10.1.0.1, the way out by eth0; a second one could not be attached")
	n.WantAttached(4, 4)
}
