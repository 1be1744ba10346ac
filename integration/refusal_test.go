package integration

import (
	"fmt"
	"strings"
	"testing"
)

func TestAFailedADDLeavesNothingBehind(t *testing.T) {
	n := newNode(t)
	fail := func() {
		p := n.newPod()
		before := n.snapshot()
		n.call("ADD", conf(`"ipam": {"subnet": "10.1.0.0/24", "routes": [{"dst": "192.0.2.0/24", "gw": "198.51.100.1"}]}`), p).
			fails(7, "ipam.routes", "192.0.2.0/24 via 198.51.100.1")
		omits(t, p.sh("ip link"), "eth0")
		p.sh("ip link add eth0 type bridge")
		n.call("ADD", conf(tinyRange), p).fails(100, `"eth0"`, "in the container")
		n.call("DEL", conf(tinyRange), p).ok()
		mentions(t, p.sh("ip link"), "eth0")
		n.wantUnchanged(before)
	}
	fail() // on a bare node, not even the bridge is made
	n.attachAll(conf(tinyRange), 5)
	fail()

	p, before := n.newPod(), n.snapshot()
	n.call("ADD", conf(`"ipam": {"ranges": [[{"subnet": "fd00::/64"}], [{"subnet": "10.32.0.0/29"}]]}`), p).fails(11, "10.32.0.0/29", "5 of 5")
	omits(t, p.sh("ip link"), "eth0")
	n.wantUnchanged(before)
}

func TestARepeatedADDFailsAndHarmsNothing(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	before := n.snapshot()
	n.call("ADD", conf(), p).fails(100, "eth0")
	n.call("ADD", conf(), n.newPod(), "CNI_CONTAINERID="+p.id).fails(100, "another network namespace")
	// The runtime follows a failed ADD on another network with a DEL there.
	n.call("ADD", conf(`"name": "other"`), p).fails(100)
	n.call("DEL", conf(`"name": "other"`), p).ok()
	n.wantUnchanged(before)
	n.self().reachPod(p)
}

func TestADDLeavesALeaseOfWeaveIPAMAlone(t *testing.T) {
	n := newNode(t)
	p := n.newPod()
	n.call("ADD", confOf("weave-ipam"), p).ok()
	n.call("ADD", conf(), p).fails(100, "delete it first")
	n.wantAttached(0, 1)
}

func TestANameClashNeverHarmsTheOtherPod(t *testing.T) {
	n := newNode(t)
	first, second := n.newPod(), n.newPod()
	first.id, second.id = "c58571", "c102278" // found by search: their names are equal
	port := n.call("ADD", conf(), first).ok().port()
	before := n.snapshot()
	n.call("ADD", conf(), second).fails(100, port, "new ID")
	n.call("DEL", conf(), second).ok()
	n.wantUnchanged(before)
	n.self().reachPod(first)
}

func TestTheHostsNamespaceIsRefusedUntouched(t *testing.T) {
	n := newNode(t)
	before := n.snapshot()
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n.call("ADD", confOf(plugin), n.newPod(), "CNI_NETNS=/proc/self/ns/net").fails(8, "CNI_NETNS", "host's own")
	}
	n.sh("mkfifo /run/fifo")
	for _, path := range []string{"/run/missing", "/run/fifo", "/proc/self/ns/mnt"} {
		n.call("ADD", conf(), n.newPod(), "CNI_NETNS="+path).fails(8, path)
	}
	n.sh("test ! -e %s", dataDir)
	n.wantUnchanged(before)
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	n := newNode(t)
	n.sh("ip link add taken type veth")
	p, before := n.newPod(), n.snapshot()
	for _, c := range []struct {
		key, env string
		code     int
		words    string
	}{
		{`"mtu": "1400"`, "", 6, `mtu "1400": must be a number`},
		{`"mtu": -1`, "", 7, "mtu -1"},
		{`"mtu": 1000, ` + dualStack, "", 7, "mtu 1000"},
		{`"ipMasq": "no"`, "", 6, `ipMasq "no"`},
		{`"bridge": "a b"`, "", 7, `bridge "a b"`},
		{`"bridge": "taken"`, "", 7, `bridge "taken"`},
		{`"ipam": {"subnet": "10.0.0.0"}`, "", 7, `ipam.subnet "10.0.0.0"`},
		{`"ipam": {"type": "absent"}`, "", 7, `ipam.type "absent"`},
		{`"ipam": {"type": "weave-net"}`, "", 7, `ipam.type "weave-net"`},
		{`"cniVersion": "2.0.0"`, "", 1, `cniVersion "2.0.0"`},
		{`"name": "../x"`, "", 7, `name "../x"`},
		{`,`, "", 6, "line 1, column"},
		{`"name": "` + strings.Repeat("n", 256) + `"`, "", 7, "limit of 255"},
		{`"x": "` + strings.Repeat("x", 1<<20) + `"`, "", 7, "1 MiB"},
		{`"ipam": {"routes": [` + strings.Repeat(`{"dst": "10.0.0.0/8"},`, 1024) + `{}]}`, "", 7, "limit of 1024"},
		{`"ipam": {"ranges": [` + strings.Repeat(`[],`, 64) + `[]]}`, "", 7, "limit of 64"},
		{"", "CNI_CONTAINERID=" + strings.Repeat("c", 256), 4, "limit of 255"},
		{"", "CNI_CONTAINERID=../../etc", 4, "CNI_CONTAINERID"},
		{"", "CNI_IFNAME=eth%d", 4, "CNI_IFNAME"},
		{"", "CNI_NETNS=", 4, "CNI_NETNS"},
		{"", "CNI_ARGS=IP=banana", 4, `IP="banana"`},
		{"", "CNI_COMMAND=add", 4, "CNI_COMMAND"},
	} {
		n.call("ADD", conf(c.key), p, strings.Fields(c.env)...).fails(c.code, c.words)
	}
	n.sh("test ! -e %s", dataDir)
	n.wantUnchanged(before)
}

func TestEndlessInputIsRefused(t *testing.T) {
	output, _ := newNode(t).try("CNI_COMMAND=ADD %s/weave-net </dev/zero", pluginDir())
	mentions(t, output, "1 MiB")
}

func TestTheLongestNamesWorkForEveryVerb(t *testing.T) {
	n := newNode(t)
	c, pods := conf(fmt.Sprintf(`"name": %q`, strings.Repeat("n", 255)), dualStack), n.newPods(3)
	var added *outcome
	for i, p := range pods {
		p.id = strings.Repeat("c", 254) + fmt.Sprint(i)
		added = n.call("ADD", c, p).ok()
	}
	n.sh("rm -r %s", dataDir)
	n.call("CHECK", c.after(added), pods[2]).ok()
	n.call("GC", c.with(validOnly(pods[1:]...)), nil).ok()
	n.call("DEL", c, pods[1]).ok()
	n.wantAttached(1, 1)
	n.self().reachPod(pods[2])
}

func TestTextFromTheCallerStaysText(t *testing.T) {
	n := newNode(t)
	const hostile = "../../x -j DROP \x1b[2J\n"
	n.attach(conf(`"name": "marker-net"`), "CNI_CONTAINERID=marker-id", "CNI_ARGS=K8S_POD_NAMESPACE=marker;K8S_POD_NAME="+hostile+"y")
	omits(t, n.sh("find /run /var/lib")+n.rules(), "marker")
	equal(t, "the pod's name", n.leases()[0].Pod, "marker/../../x -j DROP ?[2J?y")
	for _, env := range []string{"CNI_CONTAINERID=", "CNI_IFNAME=", "CNI_NETNS=", "CNI_ARGS=", "IPALLOC_RANGE=", "CNI_COMMAND="} {
		refused := n.call("ADD", conf(), n.newPod(), env+hostile).fails(0)
		omits(t, refused.Msg+refused.stderr.String(), "\x1b")
	}
	omits(t, n.call("ADD", conf(`"ipam": {"resolvConf": "/\u001b[2J"}`), n.newPod()).fails(7).Msg, "\x1b")
}

func TestARangeThatCoversAHostNetworkIsRefused(t *testing.T) {
	n := newNode(t)
	n.outside()
	before := n.snapshot()
	for subnet, route := range map[string]string{"192.0.2.0/24": "192.0.2.0/24", "192.0.0.0/16": "192.0.2.0/24", "2001:db8::/48": "2001:db8::/64"} {
		n.call("ADD", conf(), n.newPod(), "IPALLOC_RANGE="+subnet).fails(7, route+" dev eth0", "IPALLOC_RANGE")
		n.call("STATUS", conf(), nil, "IPALLOC_RANGE="+subnet).fails(50, route)
	}
	n.wantUnchanged(before)

	// Not a wider route, one through a gateway, or one that comes later.
	n.sh("ip route add 10.0.0.0/8 dev eth0; ip route add 10.33.0.0/16 via %s", outside4)
	n.attach(conf())
	n.sh("ip address add 10.40.0.1/24 dev eth0")
	n.attach(conf())
}

func TestAStateDirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	n := newNode(t)
	p := n.attach(conf())
	equal(t, "what others may touch", n.sh("find %s -perm /077", dataDir), "")
	n.sh("chmod 777 %s", dataDir)
	n.call("ADD", conf(), n.newPod()).fails(5, dataDir, "other users", "chmod")
	n.call("STATUS", conf(), nil).fails(50, dataDir)
	n.call("DEL", conf(), p).ok()
	equal(t, "the number of ports", len(n.ports()), 0)
	n.sh(`chmod 700 %s; mkdir -m 777 /var/lib/weave; echo '{"version": 1}' >/var/lib/weave/node.json`, dataDir)
	n.call("ADD", conf(), n.newPod()).fails(7, "/var/lib/weave", "other users")
}
