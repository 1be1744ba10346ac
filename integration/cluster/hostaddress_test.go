//go:build e2e

package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestANodeClaimsAnotherBlockIfTheHostHasTheAddressesOfItsOwn(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.Join(1)[0]
	full, gateway := c.Blocks()[m.Name], m.Report().Ranges[0].Gateway
	for _, block := range full {
		for addr := block.Addr(); block.Contains(addr); addr = addr.Next() {
			if addr != gateway {
				m.Sh("ip address add %s/32 dev lo", addr)
			}
		}
	}
	p := m.AddPod()
	m.WantOwnBlock(p)
	for _, block := range full {
		harness.Equal(t, "whether the pod is in "+block.String(), block.Contains(p.Addrs[0]), false)
	}
	m.Self().ReachPod(p)
}
