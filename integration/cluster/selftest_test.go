//go:build e2e

package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestANodeWhoseChainedPluginAlwaysFailsSaysSo(t *testing.T) {
	m := harness.NewCluster(t).Join(1)[0]
	m.WriteScript(harness.BinDir+"/faulty", `[ $CNI_COMMAND = ADD ] || exit 0; echo '{"code": 999, "msg": "out of order"}'; exit 1`)
	m.Sh(`sed -i 's/{"type": "weave-net"}/&, {"type": "faulty"}/' %s`, harness.ConflistPath)
	m.Cluster.CreatePod(harness.KubePod{Namespace: "default", Name: "waiting", NodeName: m.Name})
	for range 3 { // as a runtime does when a later plugin fails
		m.Call("DEL", harness.Conf(), m.AddPod()).OK()
	}
	m.AwaitProblem("no pod can start on this node: /opt/cni/bin/faulty ADD: out of order")
	m.AwaitEvent("AddFailing")
	m.Eventually("the scratch pod is gone", func() bool { return len(m.HostVeths()) == 0 })
	m.Sh("cp /bin/true %s/faulty", harness.BinDir)
	m.AwaitProblem("weave-portmap ADD") // which gets no result
	m.WriteScript(harness.BinDir+"/faulty", `echo '{"cniVersion": "1.0.0"}'`)
	m.AwaitCondition("False WeaveIsUp")
}
