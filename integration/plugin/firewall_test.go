package plugin

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

const (
	portmap = `{"type": "portmap", "capabilities": {"portMappings": true}}`
	mapping = `CAP_ARGS={"portMappings": [{"hostPort": 8053, "containerPort": 53, "protocol": "udp"}]}`
)

func TestPodsGetPastDockersDropPolicy(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		outside := n.Outside()
		n.Sh(`for t in iptables ip6tables; do $t -P FORWARD DROP; $t -N DOCKER-USER; $t -A FORWARD -j DOCKER-USER; done
			iptables -A DOCKER-USER -d 198.51.100.1 -j DROP`)
		outside.Sh("ip link set lo up; ip address add 198.51.100.1/32 dev lo; ip address add 198.51.100.2/32 dev lo")
		foreign := n.Rules()
		n.WriteConflist("1.0.0", `{"type": "weave-net", `+harness.DualStack+`}`, portmap)
		server, client := n.NewPod(), n.Attach(harness.Conf(harness.DualStack))
		n.CNITool("add", server, mapping).OK()

		client.ReachPod(server)
		harness.Equal(t, "the source outside", client.Reach(outside, "198.51.100.2"), harness.Node4)
		harness.Equal(t, "the source outside", client.Reach(outside, harness.Outside6), harness.Node6)
		harness.Equal(t, "the client of a host port", outside.ReachPort(server, 53, harness.Node4+"#8053"), harness.Outside4)
		harness.Equal(t, "the client of a host port", outside.ReachPort(server, 53, harness.Node6+"#8053"), harness.Outside6)
		server.ReachPort(server, 53, harness.Node4+"#8053") // hairpin
		client.CannotReach(outside, "198.51.100.1")
		harness.Mentions(t, n.Rules(), strings.Split(foreign, "\n")...)
	})
}

func TestPodsGetPastAFinalReject(t *testing.T) {
	n := harness.NewNode(t)
	outside := n.Outside()
	n.Sh("iptables -A FORWARD -s 198.51.100.1 -j DROP; iptables -A FORWARD -m comment --comment 'the end' -j REJECT")
	n.Attach(harness.Conf()).Reach(outside, harness.Outside4)
	harness.Mentions(t, n.Sh("iptables -S FORWARD 2"), "WEAVE-FWD-")
}

func TestRoutedClientsKeepTheirAddress(t *testing.T) {
	n := harness.NewNode(t)
	outside, p := n.Outside(), n.Attach(harness.Conf())
	outside.Sh("ip route add 10.32.0.0/12 via %s", harness.Node4)
	harness.Equal(t, "the client's address", outside.Reach(p, p.Addrs[0]), harness.Outside4)
	harness.Equal(t, "the source outside", p.Reach(outside, harness.Outside4), harness.Node4)
	harness.Equal(t, "the source once ipMasq is off", n.Attach(harness.Conf(`"ipMasq": false`)).Reach(outside, harness.Outside4),
		"10.32.0.3")
}

func TestTheNextADDRepairsTheFirewall(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		outside, p := n.Outside(), n.NewPod()
		n.Sh("iptables -P FORWARD DROP")
		c := harness.Conf(harness.DualStack)
		added := n.Call("ADD", c, p).OK()
		healthy := n.Rules()
		for _, damage := range []string{
			"for t in filter nat; do iptables -t $t -F; iptables -t $t -X; done",
			"iptables -D FORWARD 1",
			"iptables -t nat -D POSTROUTING 1",
			"ip6tables -t nat -F",
			`iptables -R $(iptables -S | awk '/^-N/ {print $2}') 1 -j DROP`,
		} {
			n.Sh("%s", damage)
			n.Call("CHECK", c.After(added), p).Fails(101, "firewall")
			n.Attach(c)
			n.Call("CHECK", c.After(added), p).OK()
			harness.Equal(t, "the rules after "+damage, n.Rules(), healthy)
			p.Reach(outside, harness.Outside4)
		}
	})
}

// The benchmark has the timing; this holds the reason for it.
func TestAPreparedNodeRunsNoIPTables(t *testing.T) {
	harness.EachBackEnd(t, func(_ *testing.T, n *harness.Node) {
		n.Attach(harness.Conf(harness.DualStack))
		n.AddForeignRules(1000)
		n.HoldXtablesLock()
		for _, program := range []string{"iptables", "ip6tables"} {
			n.WriteScript("/run/trap/"+program, "touch /run/sprung; exit 1")
		}
		p, path := n.NewPod(), "PATH=/run/trap:"+os.Getenv("PATH")
		added := n.Call("ADD", harness.Conf(harness.DualStack), p, path).OK()
		for _, verb := range []string{"CHECK", "STATUS", "DEL"} {
			n.Call(verb, harness.Conf(harness.DualStack).After(added), p, path).OK()
		}
		n.Sh("test ! -e /run/sprung")
	})
}

func TestWithoutIPTablesOnlyMasqueradeIsRefused(t *testing.T) {
	n := harness.NewNode(t)
	before := n.Snapshot()
	restore := n.HideIPTables("nft", "legacy")
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(0, "iptables is not installed", "ipMasq: false")
	n.Call("STATUS", harness.Conf(), nil).Fails(50, "iptables is not installed")
	restore()
	n.WantUnchanged(before)

	n.HideIPTables("nft", "legacy")
	c, p := harness.Conf(`"ipMasq": false`), n.NewPod()
	added := n.Call("ADD", c, p).OK()
	n.Call("CHECK", c.After(added), p).OK()
	n.Attach(c).ReachPod(p)
}

func TestIPTablesIsFoundOutsideTheRuntimesPATH(t *testing.T) {
	for _, path := range []string{"PATH=", "PATH=/usr/local/bin:/usr/bin:/bin"} {
		n := harness.NewNode(t)
		outside := n.Outside()
		n.Sh("iptables -P FORWARD DROP")
		n.Call("STATUS", harness.Conf(), nil, path).OK()
		n.Attach(harness.Conf(), path).Reach(outside, harness.Outside4)
	}
}

func TestRepairsThatGiveUpOnTheLockStillConverge(t *testing.T) {
	t.Parallel()
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		for tier := range 3 {
			squatter, err := net.Listen("unix", fmt.Sprint("@weave-cni/firewall/", tier))
			n.Must(err)
			t.Cleanup(func() { n.Must(squatter.Close()) })
		}
		for _, program := range []string{"iptables", "iptables-restore"} { // slow, as on a busy node
			n.WriteScript("/run/slow/"+program, "sleep 0.2; exec "+n.Sh("command -v %s", program)+` "$@"`)
		}
		pods := n.NewPods(16)
		harness.Parallel(len(pods), len(pods), func(i int) {
			n.Call("ADD", harness.Conf(), pods[i], "PATH=/run/slow:"+os.Getenv("PATH")).OK()
		})
		harness.Equal(t, "the number of our rules", strings.Count(n.Rules(), "--comment"), 8)
	})
}

func TestARepairThatLosesEveryRaceFailsOnlyIfTheRulesDoNotWork(t *testing.T) {
	n := harness.NewNode(t)
	n.UseLegacyIPTables() // where every edit runs a program, which can play the other caller
	restore, path := n.Sh("command -v iptables-legacy-restore"), "PATH=/run/rival:/run/legacy:"+os.Getenv("PATH")

	n.WriteScript("/run/rival/iptables-restore", "cat >/dev/null")
	n.Call("ADD", harness.Conf(), n.NewPod(), path).Fails(0, "another program keeps changing it")

	// The other caller makes the same repair first, and a third adds each jump again.
	n.WriteScript("/run/rival/iptables-restore", `[ "$1" = --version ] && exec `+restore+` "$@"
		sed '/^-A [A-Z]* .*: weave-cni"/p' | `+restore+` "$@"; exit 1`)
	n.Attach(harness.Conf(), path).Reach(n.Outside(), harness.Outside4)
}

func TestRulesGoWhereIPTablesLooksForThem(t *testing.T) {
	n := harness.NewNode(t)
	n.UseLegacyIPTables()
	n.Sh("rm /run/legacy/iptables-restore") // as if only iptables had been switched, by hand
	n.Attach(harness.Conf())
	harness.Mentions(t, n.Sh("iptables-legacy-save"), "WEAVE-FWD", "WEAVE-NAT")
	harness.Omits(t, n.Sh("iptables-nft-save"), "WEAVE")
}

func TestARepairSurvivesAFailedListing(t *testing.T) {
	n := harness.NewNode(t)
	n.UseLegacyIPTables() // on the other back end a repair reads the rules over netlink
	n.WriteScript("/run/flaky/iptables", `case "$*" in *"-S FORWARD"*) mkdir /run/failed 2>/dev/null && exit 4; esac
		exec `+n.Sh("command -v iptables")+` "$@"`)
	n.Attach(harness.Conf(), "PATH=/run/flaky:/run/legacy:"+os.Getenv("PATH"))
	n.Sh("test -d /run/failed")
}

func TestAFrozenRepairDelaysOthersOnlyForAWhile(t *testing.T) {
	n := harness.NewNode(t)
	frozen := n.FreezeAt("firewall.edit", "ADD", harness.Conf(), n.NewPod())
	pods := n.NewPods(8)
	harness.Parallel(len(pods), len(pods), func(i int) { n.Call("ADD", harness.Conf(), pods[i]).OK() })
	healthy := n.Rules()
	frozen.Resume().OK()
	harness.Equal(t, "the rules", n.Rules(), healthy)
	harness.Equal(t, "the number of our rules", strings.Count(healthy, "--comment"), 8)
}
