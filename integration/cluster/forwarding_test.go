//go:build e2e

package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestPodsCrossNodesWhoseNewLinksDoNotForward(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	for range 2 {
		m := c.PlugIn()
		m.Sh(`sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.default.forwarding=0
			sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.forwarding=0`)
		m.Register().StartAgent()
	}
	c.AwaitMesh(c.Members...)
	a, b := c.Members[0].AddPod(), c.Members[1].AddPod()
	a.ReachPod(b)
	a.Reach(c.TheSwitch(), harness.OutsideAddr)
}
