package integration

import (
	"fmt"
	"slices"
	"testing"
)

// These tests start with what the released build stored on a node, and go on with this one.

// Five addresses for pods in each family.
const tinyDualStack = `"ipam": {"ranges": [[{"subnet": "10.32.0.0/29"}], [{"subnet": "fd00::/125"}]]}`

// releasedPods attaches pods with the released plugin, and returns each one's ADD.
func releasedPods(n *node, c config, count int) (pods []*pod, added []*outcome) {
	n.programs = releasedDir()
	pods = n.newPods(count)
	for _, p := range pods {
		added = append(added, n.call("ADD", c, p, "CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME="+p.name).ok())
	}
	n.programs = pluginDir()
	return pods, added
}

func TestReleasedPodsAreCheckedSparedAndDeleted(t *testing.T) {
	eachBackEnd(t, func(t *testing.T, n *node) {
		c, outside := conf(tinyDualStack), n.outside()
		old, added := releasedPods(n, c, 4)
		rules := n.rules()
		wantWhole := func(count int) {
			t.Helper()
			for i, p := range old[:count] {
				n.call("CHECK", c.after(added[i]), p).ok()
				p.reach(outside, outside4)
				n.self().reachPod(p)
			}
		}
		wantWhole(4)

		fresh := n.fill(c, 1, old...)
		fresh[0].reachPod(old[0])
		old[3].destroy()
		fresh = append(fresh, n.fill(c, 1, slices.Concat(old[:3], fresh)...)...) // reclaims the dead one alone
		wantWhole(3)

		n.call("GC", c.with(validOnly(slices.Concat(old[:2], fresh)...)), nil).ok()
		n.wantAttached(4, 4)
		wantWhole(2)

		n.sh("rm -r %s", dataDir) // only the released labels on the host veths are left to go by
		fresh = append(fresh, n.fill(c, 1, slices.Concat(old[:2], fresh)...)...)
		wantWhole(2)
		equal(t, "the rules", n.rules(), rules)

		for i, p := range old[:2] {
			n.call("DEL", c.after(added[i]), p).ok()
			omits(t, p.sh("ip link"), "eth0")
		}
		n.wantAttached(3, 3)
		n.fill(c, 2, fresh...)
	})
}

func TestReleasedLeasesOfWeaveIPAMAreCheckedSparedAndDeleted(t *testing.T) {
	n, c := newNode(t), confOf("weave-ipam", tinyDualStack)
	old, added := releasedPods(n, c, 4)
	n.fill(c, 1)
	n.call("GC", c.with(validOnly(old...)), nil).ok()
	n.wantAttached(0, 4)
	for i, p := range old {
		n.call("CHECK", c.after(added[i]), p).ok()
		n.call("DEL", c, p).ok()
	}
	n.wantAttached(0, 0)
}

func TestAReleasedInstallIsUpgradedAndUninstalled(t *testing.T) {
	for _, upgrade := range []bool{true, false} {
		t.Run(fmt.Sprint("upgrade=", upgrade), func(t *testing.T) {
			n := newBlankNode(t)
			outside := n.outside()
			n.sh("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
			n.sh("for t in iptables ip6tables; do $t -N OTHER; $t -t nat -N OTHER; done") // so that the tables are there before
			n.write(confDir+"/05-flannel.conf", flannel)
			files, kernel := n.files(), n.snapshot()

			n.programs = releasedDir()
			n.weave("install", "--exclusive", "--range", "10.1.0.0/24,fd00::/120").exits(0)
			old, leaked := n.start("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web"), n.start()
			leaked.vanish()
			equal(t, "the plugin", n.sh("readlink %s/weave-net", binDir), "weave-plugin-released")

			n.programs = pluginDir()
			if upgrade {
				n.weave("install").exits(0)
				n.sh("cmp %s/weave %s/weave-net", pluginDir(), binDir)
				omits(t, n.files(), "weave-plugin-released")
				n.weave("doctor", "--fix").exits(0, "fixed")
				n.wantHealthy()
				n.wantAttached(1, 1)
			}
			n.weave("ps").exits(0, "shop/web", "10.1.0.2,fd00::2", "attached")
			fresh := n.start()
			mentions(t, fmt.Sprint(fresh.addrs), "10.1.0.", "fd00::")
			fresh.reachPod(old)
			old.reach(outside, outside4)
			n.cnitool("check", old).ok()

			n.weave("uninstall").exits(1, "pods are attached")
			n.cnitool("del", old).ok()
			n.cnitool("del", fresh).ok()
			n.weave("uninstall").exits(0, "restored")
			equal(t, "the files", n.files(), files)
			n.wantUnchanged(kernel)
		})
	}
}
