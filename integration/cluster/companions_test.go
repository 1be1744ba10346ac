//go:build e2e

package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestANewAgentUpgradesOurCompanionsAndLeavesOthers(t *testing.T) {
	m := harness.NewCluster(t).Join(1)[0]
	m.StopAgent()
	theirs := m.Sh("echo theirs >>%s/loopback; cksum %[1]s/loopback", harness.BinDir)
	m.Programs = m.NextRelease("next")
	m.Sh("cp %s/weave-kube %s", harness.PluginDir(), m.Programs)
	m.StartAgent().AwaitReady()
	m.Sh("cmp %s/portmap %s/portmap", m.Programs, harness.BinDir)
	harness.Equal(t, "their loopback", m.Sh("cksum %s/loopback", harness.BinDir), theirs)
}
