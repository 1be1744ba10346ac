package plugin

import (
	"testing"

	"weave-cni/integration/harness"
)

const ownRange = `"ipam": {"subnet": "10.89.0.0/24", "dataDir": "/run/user/1000/weave"}`

// runRootless does what a rootless runtime does: as an ordinary user, in user, network and mount namespaces
// of its own, it calls the installed plugin for a container. It returns what the calls print.
func runRootless(n *harness.Node, c harness.Config) (string, error) {
	n.Write("/opt/rootless.json", c.JSON)
	n.WriteScript("/opt/rootless", `set -e; for dir in /run/user /run/netns; do mount -t tmpfs -o mode=755 tmpfs $dir; done
		ip link set lo up; ip netns add box
		export CNI_CONTAINERID=box CNI_NETNS=/run/netns/box CNI_IFNAME=eth0
		call() { CNI_COMMAND=$1 `+harness.BinDir+"/"+c.Plugin+` </opt/rootless.json; }
		call ADD; call STATUS
		if ip link show weave; then ip netns exec box ping -c 1 -W 10 $(ip -n box route show default | cut -d' ' -f3); fi
		call DEL`)
	return n.Try("mkdir -p /run/user; setpriv --reuid 1000 --regid 1000 --clear-groups unshare --map-root-user --net --mount /opt/rootless")
}

func TestARootlessRuntimeWorksBesideRootsInstall(t *testing.T) {
	harness.NeedRealRoot(t)
	for name, setUp := range map[string]string{
		"a host":            "true",
		"readable settings": "chmod -R go+rX /var/lib/weave",
		"a cluster's node": `echo '{"version": 1, "range": "10.89.0.0/16", "cluster": true}' >/var/lib/weave/node.json
			echo 1 cluster >/opt/cni/bin/weave-cni.settings`,
	} {
		t.Run(name, func(t *testing.T) {
			n := harness.NewInstalledNode(t, "--range", "10.1.0.0/24")
			n.Sh("%s", setUp)
			before := n.Snapshot()
			for plugin, words := range map[string]string{"weave-net": "1 received", "weave-ipam": "10.89.0.1"} {
				output, err := runRootless(n, harness.ConfOf(plugin, ownRange))
				harness.Mentions(t, output, "10.89.0.2/24", words)
				n.Must(err)
			}
			output, _ := runRootless(n, harness.Conf(`"ipam": {"dataDir": "/run/user/1000/weave"}`))
			harness.Mentions(t, output, `"code":7`, "user namespace", "ipam.subnet")
			n.WantUnchanged(before)
		})
	}
}

func TestRootCannotGetRoundTheGrantAsIfRootless(t *testing.T) {
	harness.NeedRealRoot(t)
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/26")
	n.Write("/run/conf.json", harness.ConfOf("weave-ipam", `"ipam": {"subnet": "10.41.0.0/24", "dataDir": "/run/own"}`).JSON)
	add := func(as string) string {
		output, _ := n.Try("CNI_COMMAND=ADD CNI_CONTAINERID=c CNI_NETNS=/none CNI_IFNAME=eth0 %s %s/weave-ipam </run/conf.json",
			as, harness.PluginDir())
		return output
	}
	harness.Mentions(t, add("unshare --map-root-user"), "ipam.dataDir")
	n.Sh("chown -R nobody /var/lib/weave; chmod 700 /var/lib/weave")
	harness.Mentions(t, add(""), "other users")
	harness.Mentions(t, add("setpriv --bounding-set -dac_override,-dac_read_search"), "permission denied")
}
