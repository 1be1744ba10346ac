package integration

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
)

const (
	portmap = `{"type": "portmap", "capabilities": {"portMappings": true}}`
	mapping = `CAP_ARGS={"portMappings": [{"hostPort": 8053, "containerPort": 53, "protocol": "udp"}]}`
)

func TestPodsGetPastDockersDropPolicy(t *testing.T) {
	eachBackEnd(t, func(t *testing.T, n *node) {
		outside := n.outside()
		n.sh(`for t in iptables ip6tables; do $t -P FORWARD DROP; $t -N DOCKER-USER; $t -A FORWARD -j DOCKER-USER; done
			iptables -A DOCKER-USER -d 198.51.100.1 -j DROP`)
		outside.sh("ip link set lo up; ip address add 198.51.100.1/32 dev lo; ip address add 198.51.100.2/32 dev lo")
		foreign := n.rules()
		n.conflist("1.0.0", `{"type": "weave-net", `+dualStack+`}`, portmap)
		server, client := n.newPod(), n.attach(conf(dualStack))
		n.cnitool("add", server, mapping).ok()

		client.reachPod(server)
		equal(t, "the source outside", client.reach(outside, "198.51.100.2"), node4)
		equal(t, "the source outside", client.reach(outside, outside6), node6)
		equal(t, "the client of a host port", outside.reachPort(server, 53, node4+"#8053"), outside4)
		equal(t, "the client of a host port", outside.reachPort(server, 53, node6+"#8053"), outside6)
		server.reachPort(server, 53, node4+"#8053") // hairpin
		client.cannotReach(outside, "198.51.100.1")
		mentions(t, n.rules(), strings.Split(foreign, "\n")...)
	})
}

func TestPodsGetPastAFinalReject(t *testing.T) {
	n := newNode(t)
	outside := n.outside()
	n.sh("iptables -A FORWARD -s 198.51.100.1 -j DROP; iptables -A FORWARD -m comment --comment 'the end' -j REJECT")
	n.attach(conf()).reach(outside, outside4)
	mentions(t, n.sh("iptables -S FORWARD 2"), "WEAVE-FWD-")
}

func TestRoutedClientsKeepTheirAddress(t *testing.T) {
	n := newNode(t)
	outside, p := n.outside(), n.attach(conf())
	outside.sh("ip route add 10.32.0.0/12 via %s", node4)
	equal(t, "the client's address", outside.reach(p, p.addrs[0]), outside4)
	equal(t, "the source outside", p.reach(outside, outside4), node4)
	equal(t, "the source once ipMasq is off", n.attach(conf(`"ipMasq": false`)).reach(outside, outside4), "10.32.0.3")
}

func TestTheNextADDRepairsTheFirewall(t *testing.T) {
	eachBackEnd(t, func(t *testing.T, n *node) {
		outside, p := n.outside(), n.newPod()
		n.sh("iptables -P FORWARD DROP")
		c := conf(dualStack)
		added := n.call("ADD", c, p).ok()
		healthy := n.rules()
		for _, damage := range []string{
			"for t in filter nat; do iptables -t $t -F; iptables -t $t -X; done",
			"iptables -D FORWARD 1",
			"iptables -t nat -D POSTROUTING 1",
			"ip6tables -t nat -F",
			`iptables -R $(iptables -S | awk '/^-N/ {print $2}') 1 -j DROP`,
		} {
			n.sh("%s", damage)
			n.call("CHECK", c.after(added), p).fails(101, "firewall")
			n.attach(c)
			n.call("CHECK", c.after(added), p).ok()
			equal(t, "the rules after "+damage, n.rules(), healthy)
			p.reach(outside, outside4)
		}
	})
}

// The benchmark has the timing; this holds the reason for it.
func TestAPreparedNodeRunsNoIPTables(t *testing.T) {
	eachBackEnd(t, func(_ *testing.T, n *node) {
		n.attach(conf(dualStack))
		n.addForeignRules(1000)
		n.holdXtablesLock()
		for _, program := range []string{"iptables", "ip6tables"} {
			n.script("/run/trap/"+program, "touch /run/sprung; exit 1")
		}
		p, path := n.newPod(), "PATH=/run/trap:"+os.Getenv("PATH")
		added := n.call("ADD", conf(dualStack), p, path).ok()
		for _, verb := range []string{"CHECK", "STATUS", "DEL"} {
			n.call(verb, conf(dualStack).after(added), p, path).ok()
		}
		n.sh("test ! -e /run/sprung")
	})
}

func TestWithoutIPTablesOnlyMasqueradeIsRefused(t *testing.T) {
	n := newNode(t)
	before := n.snapshot()
	n.call("ADD", conf(), n.newPod(), "PATH=/none").fails(0, "iptables is not installed", "ipMasq: false")
	n.call("STATUS", conf(), nil, "PATH=/none").fails(50, "iptables is not installed")
	n.wantUnchanged(before)
	c, p := conf(`"ipMasq": false`), n.newPod()
	added := n.call("ADD", c, p, "PATH=/none").ok()
	n.call("CHECK", c.after(added), p, "PATH=/none").ok()
	n.attach(c, "PATH=/none").reachPod(p)
	n.attach(conf(), "PATH=") // with no PATH at all, it is found in the usual places
}

func TestRepairsThatGiveUpOnTheLockStillConverge(t *testing.T) {
	t.Parallel()
	eachBackEnd(t, func(t *testing.T, n *node) {
		for tier := range 3 {
			squatter, err := net.Listen("unix", fmt.Sprint("@weave-cni/firewall/", tier))
			n.must(err)
			t.Cleanup(func() { n.must(squatter.Close()) })
		}
		for _, program := range []string{"iptables", "iptables-restore"} { // slow, as on a busy node
			n.script("/run/slow/"+program, "sleep 0.2; exec "+n.sh("command -v %s", program)+` "$@"`)
		}
		pods := n.newPods(16)
		parallel(len(pods), len(pods), func(i int) { n.call("ADD", conf(), pods[i], "PATH=/run/slow:"+os.Getenv("PATH")).ok() })
		equal(t, "the number of our rules", strings.Count(n.rules(), "--comment"), 5)
	})
}

func TestRulesGoWhereIPTablesLooksForThem(t *testing.T) {
	n := newNode(t)
	n.useLegacyIPTables()
	n.sh("rm /run/legacy/iptables-restore") // as if only iptables had been switched, by hand
	n.attach(conf())
	mentions(t, n.sh("iptables-legacy-save"), "WEAVE-FWD", "WEAVE-NAT")
	omits(t, n.sh("iptables-nft-save"), "WEAVE")
}

func TestARepairOutlastsAFailedListing(t *testing.T) {
	n := newNode(t)
	n.script("/run/flaky/iptables", `case "$*" in *"-S FORWARD"*) mkdir /run/failed 2>/dev/null && exit 4; esac
		exec `+n.sh("command -v iptables")+` "$@"`)
	n.attach(conf(), "PATH=/run/flaky:"+os.Getenv("PATH"))
	n.sh("test -d /run/failed")
}

func TestAFrozenRepairDelaysOthersOnlyForAWhile(t *testing.T) {
	n := newNode(t)
	frozen := n.freezeAt("firewall.edit", "ADD", conf(), n.newPod())
	pods := n.newPods(8)
	parallel(len(pods), len(pods), func(i int) { n.call("ADD", conf(), pods[i]).ok() })
	healthy := n.rules()
	frozen.resume().ok()
	equal(t, "the rules", n.rules(), healthy)
	equal(t, "the number of our rules", strings.Count(healthy, "--comment"), 5)
}
