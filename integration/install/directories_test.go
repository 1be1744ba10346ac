package install

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// runtimeBin is to these nodes what /usr/lib/cni is to Debian.
const runtimeBin = "/opt/lib/cni"

func startContainerdStandIn(n *harness.Node, setUp, binDir, confDir string) {
	n.Write("/etc/containerd/config.toml", fmt.Sprintf("[plugins.cri.cni]\nbin_dir = %q\nconf_dir = %q", binDir, confDir))
	n.StartRuntime("containerd", setUp)
}

func TestWithNoFlagsTheCommandsFollowAStandInRuntime(t *testing.T) {
	for _, confDir := range []string{harness.ConfDir, "/opt/net.d"} {
		n := harness.NewBlankNode(t)
		startContainerdStandIn(n, "", runtimeBin, confDir)
		before := n.Files()
		harness.Equal(t, "the warnings", n.Weave("install").Exits(0).Stderr, "")
		n.Weave("install").Exits(0, "nothing to change")
		n.WantHealthy()
		n.Weave("status").Exits(0, confDir+"/10-weave.conflist")
		p := n.StartPod("CNI_PATH="+runtimeBin, "NETCONFPATH="+confDir)
		n.CNITool("del", p).OK()
		n.StartAndStopAPod() // where ctr and nerdctl look
		n.Weave("uninstall").Exits(0)
		harness.Equal(t, "the files", n.Files(), before)
		n.Sh("test ! -e /opt/lib; test ! -e /opt/cni")
	}
}

func TestWithNoFlagsTheCommandsFollowTheLastInstall(t *testing.T) {
	n := harness.NewInstalledNode(t, "--bin-dir", runtimeBin, "--conf-dir", "/opt/net.d")
	n.RunTool(otherVersion(), nil, "install").Exits(0)
	harness.Mentions(t, n.Sh("readlink %s/weave-net", runtimeBin), "-failpoints")
	n.Sh("test ! -e /opt/cni; test ! -e /etc/cni")
	n.WantHealthy()
	n.Weave("doctor", "--bin-dir", harness.BinDir).Exits(1, "install --bin-dir "+harness.BinDir)
	n.Weave("uninstall").Exits(0)
	harness.Equal(t, "the files", n.Files(), "")
}

func TestTheDirectoriesOfAStandInRuntimeAreNotUsedIfTheyCannotBeRight(t *testing.T) {
	for name, c := range map[string]struct{ setUp, binDir string }{
		"in its own container": {"mkdir /opt/lib; mount -t tmpfs tmpfs /opt/lib; mkdir " + runtimeBin, runtimeBin},
		"read-only":            {"", "/usr/lib/read-only-cni"},
	} {
		t.Run(name, func(t *testing.T) {
			n := harness.NewBlankNode(t)
			startContainerdStandIn(n, c.setUp, c.binDir, harness.ConfDir)
			n.Weave("install").Exits(0, "looks for plugins in ["+c.binDir+"]")
			n.Sh("test ! -e %s", c.binDir)
			n.StartAndStopAPod()
		})
	}
}

func TestAnInstallInOtherDirectoriesStrandsNothing(t *testing.T) {
	other := []string{"--bin-dir", runtimeBin, "--conf-dir", "/opt/net.d"}
	for _, uninstallFlags := range [][]string{nil, other, {"--bin-dir", harness.BinDir, "--conf-dir", harness.ConfDir}} {
		n := harness.NewBlankNode(t)
		n.Write(harness.ConfDir+"/05-flannel.conf", harness.Flannel)
		before := n.Files()
		n.Weave("install", "--exclusive").Exits(0)
		n.RunTool(otherVersion(), nil, append([]string{"install"}, other...)...).Exits(0)
		harness.Mentions(t, n.Sh("readlink %s/weave-net", harness.BinDir), "-failpoints")
		n.StartAndStopAPod()
		n.Weave(append([]string{"uninstall"}, uninstallFlags...)...).Exits(0)
		n.Sh("rm -f /opt/cni/bin/loopback %s/loopback", runtimeBin) // flannel's configuration may keep it
		harness.Equal(t, "the files", n.Files(), before)
	}
}

func TestTheConflistSuitsThePortmapOfEveryDirectory(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.OldPortmap(`"0.4.0", "1.0.0"`)
	startContainerdStandIn(n, "", runtimeBin, harness.ConfDir)
	n.Weave("install").Exits(0)
	n.Weave("install").Exits(0, "nothing to change")
	harness.Omits(t, n.Sh("cat %s", harness.ConflistPath), "1.1.0")
	n.StartAndStopAPod()
}

func TestUninstallKeepsNoCompanionsForANetworkThatHasTheDistributions(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.Sh("mkdir -p %s; cd %s; cp bridge loopback portmap %[1]s", runtimeBin, harness.PluginDir())
	n.Write(harness.ConfDir+"/87-podman.conflist", `{"name": "podman", "plugins": [{"type": "bridge"}, {"type": "portmap"}]}`)
	startContainerdStandIn(n, "", runtimeBin, harness.ConfDir)
	before := n.Files()
	n.Weave("install").Exits(0)
	n.Weave("uninstall").Exits(0)
	harness.Equal(t, "the files", n.Files(), before)
}
