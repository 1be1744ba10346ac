package compat

import (
	"fmt"
	"slices"
	"testing"

	"weave-cni/integration/harness"
)

// These tests start with what the released build stored on a node, and go on with this one.

// Five addresses for pods in each family.
const tinyDualStack = `"ipam": {"ranges": [[{"subnet": "10.32.0.0/29"}], [{"subnet": "fd00::/125"}]]}`

// releasedPods attaches pods with the released plugin, and returns each one's ADD.
func releasedPods(n *harness.Node, c harness.Config, count int) (pods []*harness.Pod, added []*harness.Call) {
	n.Programs = harness.ReleasedDir()
	pods = n.NewPods(count)
	for _, p := range pods {
		added = append(added, n.Call("ADD", c, p, "CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME="+p.Name).OK())
	}
	n.Programs = harness.PluginDir()
	return pods, added
}

func TestReleasedPodsAreCheckedSparedAndDeleted(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		c, outside := harness.Conf(tinyDualStack), n.Outside()
		old, added := releasedPods(n, c, 4)
		wantWhole := func(count int) {
			t.Helper()
			for i, p := range old[:count] {
				n.Call("CHECK", c.After(added[i]), p).OK()
				p.Reach(outside, harness.Outside4)
				n.Self().ReachPod(p)
			}
		}
		wantWhole(4)

		fresh := n.Fill(c, 1, old...)
		rules := n.Rules() // the first ADD has brought them up to date
		fresh[0].ReachPod(old[0])
		old[3].Destroy()
		fresh = append(fresh, n.Fill(c, 1, slices.Concat(old[:3], fresh)...)...) // reclaims the dead one alone
		wantWhole(3)

		n.Call("GC", c.With(harness.ValidOnly(slices.Concat(old[:2], fresh)...)), nil).OK()
		n.WantAttached(4, 4)
		wantWhole(2)

		n.Sh("rm -r %s", harness.DataDir) // only the released labels on the host veths are left to go by
		fresh = append(fresh, n.Fill(c, 1, slices.Concat(old[:2], fresh)...)...)
		wantWhole(2)
		harness.Equal(t, "the rules", n.Rules(), rules)

		for i, p := range old[:2] {
			n.Call("DEL", c.After(added[i]), p).OK()
			harness.Omits(t, p.Sh("ip link"), "eth0")
		}
		n.WantAttached(3, 3)
		n.Fill(c, 2, fresh...)
	})
}

func TestReleasedLeasesOfWeaveIPAMAreCheckedSparedAndDeleted(t *testing.T) {
	n, c := harness.NewNode(t), harness.ConfOf("weave-ipam", tinyDualStack)
	old, added := releasedPods(n, c, 4)
	n.Fill(c, 1)
	n.Call("GC", c.With(harness.ValidOnly(old...)), nil).OK()
	n.WantAttached(0, 4)
	for i, p := range old {
		n.Call("CHECK", c.After(added[i]), p).OK()
		n.Call("DEL", c, p).OK()
	}
	n.WantAttached(0, 0)
}

func TestAReleasedInstallIsUpgradedAndUninstalled(t *testing.T) {
	t.Parallel()
	for _, upgrade := range []bool{true, false} {
		t.Run(fmt.Sprint("upgrade=", upgrade), func(t *testing.T) {
			n := harness.NewBlankNode(t)
			outside := n.Outside()
			n.Sh("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
			// So that the tables are there before.
			n.Sh("for t in iptables ip6tables; do $t -N OTHER; $t -t nat -N OTHER; $t -t mangle -N OTHER; done")
			n.Write(harness.ConfDir+"/05-flannel.conf", harness.Flannel)
			files, kernel := n.Files(), n.Snapshot()

			n.Programs = harness.ReleasedDir()
			n.Weave("install", "--exclusive", "--range", "10.1.0.0/24,fd00::/120").Exits(0)
			old, leaked := n.StartPod("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web"), n.StartPod()
			leaked.Vanish()
			harness.Equal(t, "the plugin", n.Sh("readlink %s/weave-net", harness.BinDir), "weave-plugin-released")

			n.Programs = harness.PluginDir()
			if upgrade {
				n.Weave("install").Exits(0)
				n.Sh("cmp %s/weave %s/weave-net", harness.PluginDir(), harness.BinDir)
				harness.Omits(t, n.Files(), "weave-plugin-released")
				n.Weave("doctor", "--fix").Exits(0, "fixed")
				n.WantHealthy()
				n.WantAttached(1, 1)
			}
			n.Weave("ps").Exits(0, "shop/web", "10.1.0.2,fd00::2", "attached")
			fresh := n.StartPod()
			harness.Mentions(t, fmt.Sprint(fresh.Addrs), "10.1.0.", "fd00::")
			fresh.ReachPod(old)
			old.Reach(outside, harness.Outside4)
			n.CNITool("check", old).OK()

			n.Weave("uninstall").Exits(1, "pods are attached")
			n.CNITool("del", old).OK()
			n.CNITool("del", fresh).OK()
			n.Weave("uninstall").Exits(0, "restored")
			harness.Equal(t, "the files", n.Files(), files)
			n.WantUnchanged(kernel)
		})
	}
}

func TestTheCompanionsAndDirectoriesOfTwoReleasedInstallsStayOurs(t *testing.T) {
	t.Parallel()
	n := newReleasedNode(t)
	n.Weave("install").Exits(0)
	n.Weave("install", "--bin-dir", "/opt/lib/cni").Exits(0)
	next := n.NextRelease("next")
	n.RunTool(next+"/weave", nil, "install").Exits(0)
	n.Sh("for dir in %s /opt/lib/cni; do cmp %s/portmap $dir/portmap; cmp %[2]s/weave $dir/weave-net; done", harness.BinDir, next)
	n.RunTool(next+"/weave", nil, "uninstall").Exits(0)
	harness.Equal(t, "the files", n.Files(), "")
}
