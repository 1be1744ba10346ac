//go:build e2e

package cluster

import (
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestAgentsChainsWorkBesideAHostsOwnNFTablesRules(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	a, b := c.PlugIn().Register(), c.PlugIn().Register()
	for _, m := range []*harness.Member{a, b} {
		m.Sh(`for f in ip ip6; do
			nft "table $f filter { chain FORWARD { type filter hook forward priority 10; ct state invalid drop; reject; }; }"
			nft "table $f nat { chain POSTROUTING { type nat hook postrouting priority 100; oifname vpn masquerade; }; }"
		done`)
	}
	c.AwaitMesh(a.StartAgent("NO_MASQ_LOCAL=0"), b.StartAgent())
	client, server := a.StartPod(), b.StartPod()
	client.ReachPod(server)
	ruleset := func(m *harness.Member) string {
		return m.Sh("nft -s list ruleset ip 2>/dev/null; nft -s list ruleset ip6 2>/dev/null")
	}
	inbound := func(m *harness.Member) int { return strings.Count(ruleset(m), "chain WEAVE-IN-") }
	harness.Equal(t, "the inbound chains that NO_MASQ_LOCAL=0 adds", inbound(a)-inbound(b), 2)

	a.StopAgent()
	a.Write("/run/saved", ruleset(a)+"\n")
	a.Sh("nft flush ruleset ip; nft flush ruleset ip6; nft -f /run/saved")
	client.ReachPod(server)
	server.ReachPod(client)

	a.Sh("nft -f /run/saved")
	c.AwaitMesh(a.StartAgent(), b)
	a.Eventually("it has each chain and jump once, and none that is outdated", func() bool {
		return strings.Count(ruleset(a), "WEAVE-") == strings.Count(ruleset(b), "WEAVE-")
	})
	client.ReachPod(server)
	client.Reach(c.TheSwitch(), harness.Switch4)
}
