//go:build e2e

package policy

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func TestTheDoctorsProbePassesUnderPolicyAndStillFindsAFirewall(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	m := c.Join(1)[0]
	m.RunPod(harness.PodWithRole("server", "server"))
	c.ApplyPolicy("default", "deny", harness.DenyAll)
	m.AwaitPolicies(1)
	const reached = "a second pod, the way out by eth0"
	harness.Omits(t, m.Weave("doctor").Exits(0, reached+"; reached fd00:32::", reached+"; detached").Stdout, "symptom")

	m.Sh("nft 'add table inet fw; add chain inet fw forward { type filter hook forward priority 0; policy drop; }'")
	findings := m.Diagnose(1)
	harness.Mentions(t, fmt.Sprint(findings), "table inet fw", `iifname "weave-vxlan"`)
	m.Sh(`nft insert rule inet fw forward iifname weave accept; nft insert rule inet fw forward ct state established accept`)
	findings = m.Diagnose(0)
	harness.Mentions(t, fmt.Sprint(findings), "none of its rules names weave-vxlan")
	m.Sh("%s", harness.Harmless(t, findings[0].Remedy))
	m.WantHealthy()
}
