package compat

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestReleasedRulesAreHealthyUntilAnADDUpdatesThem(t *testing.T) {
	harness.EachBackEndOn(t, harness.NewBlankNode, func(t *testing.T, n *harness.Node) {
		outside := n.Outside()
		n.Sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
		n.Programs = harness.ReleasedDir()
		n.Weave("install", "--range", "10.1.0.0/24,fd00::/120").Exits(0)
		old := n.StartPod()
		n.Programs = harness.PluginDir()
		n.WantHealthy() // its probe runs the installed plugin, which is still the release's
		n.Weave("install").Exits(0)
		n.CNITool("check", old).OK()
		harness.Omits(t, n.Rules(), "WEAVE-INV-")

		n.StartPod()
		harness.Mentions(t, n.Rules(), "WEAVE-INV-", "replies to pods")
		harness.Omits(t, n.Rules(), "replies and mapped ports")
		n.CNITool("check", old).OK()
		old.Reach(outside, harness.Outside4)
		old.Reach(outside, harness.Outside6)
	})
}
