package plugin

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestAFailedADDLeavesNothingBehind(t *testing.T) {
	n := harness.NewNode(t)
	fail := func() {
		p := n.NewPod()
		before := n.Snapshot()
		n.Call("ADD", harness.Conf(`"ipam": {"subnet": "10.1.0.0/24", "routes": [{"dst": "192.0.2.0/24", "gw": "198.51.100.1"}]}`), p).
			Fails(7, "ipam.routes", "192.0.2.0/24 via 198.51.100.1")
		harness.Omits(t, p.Sh("ip link"), "eth0")
		p.Sh("ip link add eth0 type bridge")
		n.Call("ADD", harness.Conf(harness.TinyRange), p).Fails(100, `"eth0"`, "in the container")
		n.Call("DEL", harness.Conf(harness.TinyRange), p).OK()
		harness.Mentions(t, p.Sh("ip link"), "eth0")
		n.WantUnchanged(before)
	}
	fail() // on a bare node, not even the bridge is made
	n.AttachAll(harness.Conf(harness.TinyRange), 5)
	fail()

	p, before := n.NewPod(), n.Snapshot()
	n.Call("ADD", harness.Conf(`"ipam": {"ranges": [[{"subnet": "fd00::/64"}], [{"subnet": "10.32.0.0/29"}]]}`), p).
		Fails(11, "10.32.0.0/29", "5 of 5")
	harness.Omits(t, p.Sh("ip link"), "eth0")
	n.WantUnchanged(before)
}

func TestARepeatedADDFailsAndHarmsNothing(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	before := n.Snapshot()
	n.Call("ADD", harness.Conf(), p).Fails(100, "eth0")
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_CONTAINERID="+p.ID).Fails(100, "another network namespace")
	// The runtime follows a failed ADD on another network with a DEL there.
	n.Call("ADD", harness.Conf(`"name": "other"`), p).Fails(100)
	n.Call("DEL", harness.Conf(`"name": "other"`), p).OK()
	n.WantUnchanged(before)
	n.Self().ReachPod(p)
}

func TestADDLeavesALeaseOfWeaveIPAMAlone(t *testing.T) {
	n := harness.NewNode(t)
	p := n.NewPod()
	n.Call("ADD", harness.ConfOf("weave-ipam"), p).OK()
	n.Call("ADD", harness.Conf(), p).Fails(100, "delete it first")
	n.WantAttached(0, 1)
}

func TestANameClashNeverHarmsTheOtherPod(t *testing.T) {
	n := harness.NewNode(t)
	first, second := n.NewPod(), n.NewPod()
	first.ID, second.ID = "c58571", "c102278" // found by search: their names are equal
	hostVeth := n.Call("ADD", harness.Conf(), first).OK().HostVeth()
	before := n.Snapshot()
	n.Call("ADD", harness.Conf(), second).Fails(100, hostVeth, "new ID")
	n.Call("DEL", harness.Conf(), second).OK()
	n.WantUnchanged(before)
	n.Self().ReachPod(first)
}

func TestTheHostsNamespaceIsRefusedUntouched(t *testing.T) {
	n := harness.NewNode(t)
	before := n.Snapshot()
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n.Call("ADD", harness.ConfOf(plugin), n.NewPod(), "CNI_NETNS=/proc/self/ns/net").Fails(8, "CNI_NETNS", "host's own")
	}
	n.Sh("mkfifo /run/fifo")
	for _, path := range []string{"/run/missing", "/run/fifo", "/proc/self/ns/mnt"} {
		n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_NETNS="+path).Fails(8, path)
	}
	n.Sh("test ! -e %s", harness.DataDir)
	n.WantUnchanged(before)
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	n := harness.NewNode(t)
	n.Sh("ip link add taken type veth")
	p, before := n.NewPod(), n.Snapshot()
	for _, c := range []struct {
		key, env string
		code     int
		words    string
	}{
		{`"mtu": "1400"`, "", 6, `mtu "1400": must be a number`},
		{`"mtu": -1`, "", 7, "mtu -1"},
		{`"mtu": 1000, ` + harness.DualStack, "", 7, "mtu 1000"},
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
		n.Call("ADD", harness.Conf(c.key), p, strings.Fields(c.env)...).Fails(c.code, c.words)
	}
	n.Sh("test ! -e %s", harness.DataDir)
	n.WantUnchanged(before)
}

func TestEndlessInputIsRefused(t *testing.T) {
	output, _ := harness.NewNode(t).Try("CNI_COMMAND=ADD %s/weave-net </dev/zero", harness.PluginDir())
	harness.Mentions(t, output, "1 MiB")
}

func TestTheLongestNamesWorkForEveryVerb(t *testing.T) {
	n := harness.NewNode(t)
	c, pods := harness.Conf(fmt.Sprintf(`"name": %q`, strings.Repeat("n", 255)), harness.DualStack), n.NewPods(3)
	var added *harness.Call
	for i, p := range pods {
		p.ID = strings.Repeat("c", 254) + fmt.Sprint(i)
		added = n.Call("ADD", c, p).OK()
	}
	n.Sh("rm -r %s", harness.DataDir)
	n.Call("CHECK", c.After(added), pods[2]).OK()
	n.Call("GC", c.With(harness.ValidOnly(pods[1:]...)), nil).OK()
	n.Call("DEL", c, pods[1]).OK()
	n.WantAttached(1, 1)
	n.Self().ReachPod(pods[2])
}

func TestTextFromTheCallerStaysText(t *testing.T) {
	n := harness.NewNode(t)
	const hostile = "../../x -j DROP \x1b[2J\n"
	n.Attach(harness.Conf(`"name": "marker-net"`), "CNI_CONTAINERID=marker-id",
		"CNI_ARGS=K8S_POD_NAMESPACE=marker;K8S_POD_NAME="+hostile+"y")
	harness.Omits(t, n.Sh("find /run /var/lib")+n.Rules(), "marker")
	harness.Equal(t, "the pod's name", n.Leases()[0].Pod, "marker/../../x -j DROP ?[2J?y")
	for _, env := range []string{"CNI_CONTAINERID=", "CNI_IFNAME=", "CNI_NETNS=", "CNI_ARGS=", "IPALLOC_RANGE=", "CNI_COMMAND="} {
		refused := n.Call("ADD", harness.Conf(), n.NewPod(), env+hostile).Fails(0)
		harness.Omits(t, refused.Msg+refused.Stderr.String(), "\x1b")
	}
	harness.Omits(t, n.Call("ADD", harness.Conf(`"ipam": {"resolvConf": "/\u001b[2J"}`), n.NewPod()).Fails(7).Msg, "\x1b")
}

func TestARangeThatCoversAHostNetworkIsRefused(t *testing.T) {
	n := harness.NewNode(t)
	n.Outside()
	before := n.Snapshot()
	for subnet, route := range map[string]string{"192.0.2.0/24": "192.0.2.0/24", "192.0.0.0/16": "192.0.2.0/24",
		"2001:db8::/48": "2001:db8::/64"} {
		n.Call("ADD", harness.Conf(), n.NewPod(), "IPALLOC_RANGE="+subnet).Fails(7, route+" dev eth0", "IPALLOC_RANGE")
		n.Call("STATUS", harness.Conf(), nil, "IPALLOC_RANGE="+subnet).Fails(50, route)
	}
	n.WantUnchanged(before)

	// Not a wider route, one through a gateway, or one that comes later.
	n.Sh("ip route add 10.0.0.0/8 dev eth0; ip route add 10.33.0.0/16 via %s", harness.Outside4)
	n.Attach(harness.Conf())
	n.Sh("ip address add 10.40.0.1/24 dev eth0")
	n.Attach(harness.Conf())
}

func TestAStateDirectoryThatOthersCanWriteIsRefused(t *testing.T) {
	n := harness.NewNode(t)
	p := n.Attach(harness.Conf())
	harness.Equal(t, "what others may touch", n.Sh("find %s -perm /077", harness.DataDir), "")
	n.Sh("chmod 777 %s", harness.DataDir)
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(5, harness.DataDir, "other users", "chmod")
	n.Call("STATUS", harness.Conf(), nil).Fails(50, harness.DataDir)
	n.Call("DEL", harness.Conf(), p).OK()
	harness.Equal(t, "the number of host veths", len(n.HostVeths()), 0)
	n.Sh(`chmod 700 %s; mkdir -m 777 /var/lib/weave; echo '{"version": 1}' >/var/lib/weave/node.json`, harness.DataDir)
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(7, "/var/lib/weave", "other users")
}
