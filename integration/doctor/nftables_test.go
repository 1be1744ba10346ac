package doctor

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func TestTheDoctorFindsNativeRulesThatCameAfterOurs(t *testing.T) {
	for damage, cause := range map[string]string{
		"insert rule ip filter FORWARD reject":                                              "-A FORWARD -j REJECT comes before our jump",
		"add chain ip filter forward { type filter hook forward priority 0; policy drop; }": "ip filter",
	} {
		n := harness.NewInstalledNode(t)
		outside, p := n.Outside(), n.StartPod()
		n.Sh("nft '%s'", damage)
		p.CannotReach(outside, harness.Outside4)
		findings := n.Diagnose(1)
		harness.Mentions(t, fmt.Sprint(findings), cause)
		n.Sh("%s", harness.Harmless(t, findings[0].Remedy))
		n.WantHealthy()
		p.Reach(outside, harness.Outside4)
	}
}

func TestTheDoctorFindsASavedFirewallThatWillNotLoad(t *testing.T) {
	n := harness.NewInstalledNode(t)
	// As nft 1.1.3 saves our IPv6 chain, when it has listed the IPv4 one first.
	n.Sh("rm -f /etc/nftables.conf")
	n.Write("/etc/nftables.conf", `table ip6 nat {
		chain WEAVE-NAT-5B2A33EAAF6A {
			ip6 saddr fd00::/64 ip6 daddr != fd00::/64 oifname != "weave"  counter packets 0 bytes 0 xt target "MASQUERADE"
		}
	}
	`)
	n.Sh("if nft -c -f /etc/nftables.conf; then exit 1; fi")
	findings := n.Diagnose(0)
	harness.Mentions(t, fmt.Sprint(findings), "boots without its firewall", "/etc/nftables.conf")
	n.Sh("%s", harness.Harmless(t, findings[0].Remedy))
	n.Sh("nft -c -f /etc/nftables.conf")
	n.WantHealthy()
}
