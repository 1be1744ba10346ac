package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

const newLinksDoNotForward = `sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.default.forwarding=0
	sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.forwarding=0`

func TestPodsGetOutWhereNewLinksDoNotForward(t *testing.T) {
	n, c := harness.NewInstalledNode(t), harness.Conf(harness.DualStack)
	outside, p := n.Outside(), n.NewPod()
	n.Sh(newLinksDoNotForward)
	added := n.Call("ADD", c, p).OK()
	p.Reach(outside, harness.Outside4)
	p.Reach(outside, harness.Outside6)
	n.WantHealthy()

	for _, repair := range []func(){func() { n.Attach(c) }, func() { n.Weave("doctor", "--fix").Exits(0, "fixed") }} {
		n.Sh("sysctl -qw net.ipv4.conf.weave.forwarding=0")
		n.Call("CHECK", c.After(added), p).Fails(101, "net.ipv4.conf.weave.forwarding")
		harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "net.ipv4.conf.weave.forwarding")
		repair()
		p.Reach(outside, harness.Outside4)
	}
}

func TestTheDoctorNamesAnUplinkThatDoesNotForward(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", "10.1.0.0/24,fd00:1::/64")
	n.Sh(newLinksDoNotForward)
	outside, p := n.Outside(), n.StartPod()
	p.Reach(outside, harness.Outside6) // IPv6 goes by conf.all alone
	p.CannotReach(outside, harness.Outside4)
	findings := n.Diagnose(1)
	harness.Mentions(t, findings[0].Cause, "net.ipv4.conf.eth0.forwarding")
	harness.Mentions(t, findings[0].Remedy, "sysctl -w net.ipv4.conf.eth0.forwarding=1")
	n.Sh("sysctl -w net.ipv4.conf.eth0.forwarding=1")
	p.Reach(outside, harness.Outside4)
	n.WantHealthy()
}
