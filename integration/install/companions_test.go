package install

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func TestAnUpgradeReplacesOurCompanionsAndLeavesOthers(t *testing.T) {
	n := harness.NewInstalledNode(t)
	next := n.NextRelease("next")
	theirs := n.Sh("echo theirs >>%s/portmap; cksum %[1]s/portmap", harness.BinDir)
	n.RunTool(next+"/weave", nil, "install").Exits(0, "wrote "+harness.BinDir+"/loopback")
	n.Sh("cmp %s/loopback %s/loopback", next, harness.BinDir)
	harness.Equal(t, "their portmap", n.Sh("cksum %s/portmap", harness.BinDir), theirs)
	n.StartAndStopAPod()
	n.Weave("uninstall").Exits(0)
	harness.Equal(t, "what is left", n.Sh("ls %s", harness.BinDir), "portmap")
}

func TestAnInstalledCopyDoesNotTakeItsNeighboursForAnUpgrade(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh("mkdir -p %s; cp %s/portmap %[1]s", runtimeBin, n.NextRelease("distribution"))
	n.Weave("install", "--bin-dir", runtimeBin).Exits(0)
	n.RunTool(n.Sh("echo %s/weave-plugin-*", runtimeBin), nil, "install").Exits(0, "nothing to change")
}

func TestCompanionsStayOursWhereverAnUpgradeIsKilled(t *testing.T) {
	for step, killed := 1, true; killed; step++ {
		n := harness.NewInstalledNode(t)
		second, third := n.NextRelease("second"), n.NextRelease("third")
		killed = n.RunTool(second+"/weave", []string{fmt.Sprint("WEAVE_FAILPOINT=kill:", step)}, "install").Status != 0
		n.RunTool(third+"/weave", nil, "install").Exits(0)
		n.Sh("for name in loopback portmap; do cmp %s/$name %s/$name; done", third, harness.BinDir)
		n.Weave("uninstall").Exits(0)
		harness.Equal(t, fmt.Sprint("the files after a kill at step ", step), n.Files(), "")
	}
}
