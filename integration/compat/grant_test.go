package compat

import (
	"testing"

	"weave-cni/integration/harness"
)

// The release gave a pod one route for the rest of the cluster's range.
func TestAReleasedPodInAClustersRangePassesCHECK(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf()
	n.Write("/var/lib/weave/node.json", `{"version": 1, "range": "10.32.0.0/12,fd00:32::/64", "cluster": true}`)
	n.Write(harness.DataDir+"/grant",
		"weave-grant 1\ngateway 10.40.0.1/12\nblock 10.40.0.0/26\ngateway fd00:32::1/64\nblock fd00:32::/122\nend\n")
	old, added := releasedPods(n, c, 1)
	harness.Mentions(t, old[0].Sh("ip route"), "10.32.0.0/12 via 10.40.0.1")
	n.Call("CHECK", c.After(added[0]), old[0]).OK()
	n.Attach(c).ReachPod(old[0])
}
