package plugin

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// nativeRulesets are hosts' own nftables rules in the tables that iptables uses too. Each is loaded for both families.
var nativeRulesets = map[string]string{
	"a conntrack rule": `filter { chain FORWARD { type filter hook forward priority 0; policy drop;
		ct state established,related accept; }; }`,
	"a final drop": `filter { chain FORWARD { type filter hook forward priority 0; ct state invalid drop; log counter drop; }; }`,
	"a final reject": `filter { chain FORWARD { type filter hook forward priority 0;
		meta l4proto udp reject; meta l4proto tcp reject with tcp reset; reject comment "the end"; }; }`,
	"a lower-case chain": `filter { chain forward { type filter hook forward priority 0; policy drop; }; }`,
	"another priority":   `filter { chain FORWARD { type filter hook forward priority 10; policy drop; }; }`,
	"a FORWARD on no hook": `filter { chain FORWARD { ct state invalid drop; }
		chain main { type filter hook forward priority 0; policy drop; }; }`,
	"NAT rules":                `nat { chain POSTROUTING { type nat hook postrouting priority 100; oifname "vpn" masquerade; accept; }; }`,
	"a lower-case NAT chain":   `nat { chain postrouting { type nat hook postrouting priority 100; oifname "vpn" masquerade; }; }`,
	"another NAT priority":     `nat { chain POSTROUTING { type nat hook postrouting priority 0; }; }`,
	"a POSTROUTING on no hook": `nat { chain POSTROUTING { oifname "vpn" masquerade; }; }`,
	"mangle rules": `mangle { chain FORWARD { type filter hook forward priority 0;
		tcp flags syn tcp option maxseg size set 1300; }; }`,
}

func wantOut(p, outside *harness.Pod) {
	p.Node.T.Helper()
	for _, addr := range p.Addrs {
		router, node := harness.Outside4, harness.Node4
		if addr.Is6() {
			router, node = harness.Outside6, harness.Node6
		}
		harness.Equal(p.Node.T, "the source outside", p.Reach(outside, router), node)
	}
}

func ruleset(n *harness.Node) string { return n.Sh("nft --stateless list ruleset 2>/dev/null") }

func TestAHostsOwnNFTablesRulesStopNoPod(t *testing.T) {
	for name, table := range nativeRulesets {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t, "--range", "10.1.0.0/24,fd00::/64")
			outside := n.Outside()
			n.Write("/run/host.nft", fmt.Sprintf("table ip %[1]s\ntable ip6 %[1]s\n", table))
			n.Sh("nft -f /run/host.nft")
			own := ruleset(n)

			p := n.StartPod()
			wantOut(p, outside)
			n.CNITool("check", p).OK()
			n.WantHealthy()

			healthy := ruleset(n)
			n.Sh("nft flush ruleset; nft -f /run/host.nft") // as a restart of nftables.service does
			n.CNITool("check", p).Fails(0, "firewall")
			n.Weave("doctor", "--fix").Exits(0, "fixed")
			harness.Equal(t, "the repaired rules", ruleset(n), healthy)
			wantOut(p, outside)

			n.Sh("%s", harness.EditConflist(`"weave-net"`, `"weave-net", "ipMasq": false`))
			n.StartPod()
			harness.Omits(t, ruleset(n), "WEAVE-NAT")

			n.Weave("uninstall", "--force").Exits(0)
			harness.Omits(t, strings.ToLower(ruleset(n)), "weave")
			harness.Mentions(t, ruleset(n), strings.Split(own, "\n")...)
		})
	}
}

func TestAHostsOwnNFTablesRulesMatchFirst(t *testing.T) {
	n := harness.NewNode(t)
	outside := n.Outside()
	outside.Sh("ip link set lo up; for i in 1 2 3; do ip address add 198.51.100.$i/32 dev lo; done")
	n.Sh(`nft 'table ip filter { chain FORWARD { type filter hook forward priority 0;
		ip daddr { 198.51.100.1, 203.0.113.1 } drop; fib daddr type local drop; ip daddr 198.51.100.2 reject; drop; }; }'`)
	p := n.Attach(harness.Conf())
	p.CannotReach(outside, "198.51.100.1")
	p.CannotReach(outside, "198.51.100.2")
	p.Reach(outside, "198.51.100.3")
}

// One run of nft can translate NAT targets for only one family. It saves the other's as nothing, or as xt targets that it cannot load.
const (
	saveAtOnce   = `nft list ruleset | sed 's/xt target "[A-Z]*"//' >/run/saved`
	saveByFamily = "(nft list ruleset ip; nft list ruleset ip6) >/run/saved"
)

func TestAFirewallSavedByNFTLoadsAndWorks(t *testing.T) {
	for name, c := range map[string]struct{ ranges, reload string }{
		"IPv4, after a flush":             {"10.1.0.0/24", "nft list ruleset >/run/saved; nft flush ruleset"},
		"IPv6, after a flush":             {"fd00::/64", "nft list ruleset >/run/saved; nft flush ruleset"},
		"both families, after a flush":    {"10.1.0.0/24,fd00::/64", saveByFamily + "; nft flush ruleset"},
		"both families, on top of itself": {"10.1.0.0/24,fd00::/64", saveAtOnce},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t, "--range", c.ranges)
			outside := n.Outside()
			n.Sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
			server := n.StartPod(mapping)
			wantTraffic := func(client *harness.Pod) {
				t.Helper()
				wantOut(client, outside)
				for _, addr := range server.Addrs {
					outside.ReachPort(server, 53, map[bool]string{true: harness.Node4, false: harness.Node6}[addr.Is4()]+"#8053")
				}
			}
			ours := strings.Count(ruleset(n), "WEAVE-")
			for range 2 {
				n.Sh("%s; nft -f /run/saved", c.reload)
				wantTraffic(server)
				n.Weave("doctor").Exits(0)
				wantTraffic(n.StartPod())
				harness.Equal(t, "the number of our chains and jumps", strings.Count(ruleset(n), "WEAVE-"), ours)
			}
		})
	}
}

func TestAFirewallSavedByNFTLoadsAtBoot(t *testing.T) {
	for _, save := range []string{saveAtOnce, saveByFamily} {
		c, before := harness.Conf(harness.DualStack), harness.NewNode(t)
		before.Sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
		before.Attach(c)
		saved, rules := before.Sh("%s 2>/dev/null; cat /run/saved", "("+save+")"), before.Rules()

		n := harness.NewNode(t)
		n.Write("/run/saved", saved+"\n")
		n.Sh("nft -f /run/saved")
		outside := n.Outside()
		wantOut(n.Attach(c), outside)
		harness.Equal(t, "the rules that iptables lists", n.Rules(), rules)
	}
}

func TestChainsThatNFTHasLoadedAreStillOurs(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(harness.DualStack)
	p := n.NewPod()
	added := n.Call("ADD", c, p).OK()
	n.Sh("%s; nft flush ruleset; nft -f /run/saved", saveByFamily)
	n.Call("CHECK", c.After(added), p).OK()
	n.Attach(c.With(`"ipMasq": false`))
	harness.Omits(t, ruleset(n), "WEAVE-NAT")
	harness.Omits(t, ruleset(n), "WEAVE-INV")

	n.Sh("nft flush ruleset; sed -i /masquerade/s/masquerade// /run/saved; nft -f /run/saved")
	n.Call("CHECK", c.After(added), p).Fails(101, "-t nat chain WEAVE-NAT-", "has lost its rules")
}
