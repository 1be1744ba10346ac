package integration

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
)

func TestWeaveIPAMAnswersAsHostLocalDoes(t *testing.T) {
	n := newNode(t)
	n.write("/run/resolv.conf", "# comment\nnameserver 192.0.2.53\nsearch a b\noptions ndots:2\ndomain c\n")
	for i, keys := range []string{
		`"ipam": {"subnet": "10.1.0.0/24"}`,
		`"ipam": {"subnet": "10.2.0.0/24", "rangeStart": "10.2.0.9", "gateway": "10.2.0.10", "resolvConf": "/run/resolv.conf",
			"routes": [{"dst": "0.0.0.0/0"}, {"dst": "192.0.2.0/24", "gw": "10.2.0.5"}]}`,
		`"ipam": {"ranges": [[{"subnet": "10.3.0.0/30"}, {"subnet": "10.4.0.0/24"}], [{"subnet": "fd00::/64"}]]}`,
		`"ipam": {"subnet": "fd00:1::/64"}, "runtimeConfig": {"ipRanges": [[{"subnet": "10.5.0.0/24"}]]}`,
	} {
		for _, version := range []string{"0.2.0", "0.3.1", "1.1.0"} {
			p := n.newPod()
			var answers [2]any
			for j, plugin := range []string{"host-local", "weave-ipam"} {
				c := confOf(plugin, fmt.Sprintf(`"cniVersion": %q, "name": "net%d"`, version, i), keys)
				n.must(json.Unmarshal(n.call("ADD", c, p).ok().stdout.Bytes(), &answers[j]))
			}
			equal(t, "the answer to "+keys, fmt.Sprint(answers[1]), fmt.Sprint(answers[0]))
		}
	}
}

func TestWeaveIPAMServesOtherPlugins(t *testing.T) {
	const keys = `"ipam": {"type": "weave-ipam", "ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00::/64"}]]}`
	for _, plugin := range []string{`"type": "bridge", "isGateway": true`, `"type": "macvlan", "master": "eth0"`} {
		n := newNode(t)
		n.outside()
		n.conflist("1.1.0", "{"+plugin+", "+keys+"}")
		a, b := n.newPod(), n.newPod()
		n.cnitool("add", a).ok()
		n.cnitool("add", b).ok()
		a.reachPod(b)
		for _, verb := range []string{"check", "status", "del", "del"} {
			n.cnitool(verb, a).ok()
		}
		n.wantAttached(0, 1)
		n.cnitool("gc", a).ok()
		n.wantAttached(0, 0)
	}
}

func TestWeaveIPAMHasAllTheVerbs(t *testing.T) {
	n, c := newNode(t), confOf("weave-ipam")
	p, stale := n.newPod(), n.attach(c)
	added := n.call("ADD", c, p).ok()
	equal(t, "a repeated ADD", n.call("ADD", c, p).ok().stdout.String(), added.stdout.String())
	equal(t, "a second interface", n.call("ADD", c, p, "CNI_IFNAME=net1", "CNI_NETNS=/none").ok().address(), "10.32.0.4/12")
	n.call("GC", c.with(validOnly(p)), nil).ok()
	n.call("CHECK", c.after(added), p).ok()
	n.call("CHECK", c, stale).fails(101, "no lease")
	n.wantAttached(0, 1)
	n.call("DEL", c, p).ok()
	n.wantAttached(0, 0)
}

func TestNamingWeaveIPAMRunsNoProgram(t *testing.T) {
	n := newNode(t)
	n.attach(conf(`"ipam": {"type": "weave-ipam"}`), "CNI_PATH=/none")
	n.wantAttached(1, 1)
}

// spy installs an IPAM plugin that logs each verb, with the ports that then exist, and runs body.
func (n *node) spy(body string) (config, func() string) {
	n.script("/run/plugins/spy", `echo "$CNI_COMMAND:$(ip -o link | grep -c vethwepl)" >>/run/spy.log; `+body)
	n.env = append(n.env, "CNI_PATH=/run/plugins:"+pluginDir())
	return conf(`"ipam": {"type": "spy", "subnet": "10.1.0.0/24"}`), func() string { return n.sh("echo $(cat /run/spy.log)") }
}

func TestAnotherIPAMPluginGetsEveryVerb(t *testing.T) {
	n := newNode(t)
	outside := n.outside()
	c, log := n.spy("exec " + filepath.Join(pluginDir(), "host-local"))
	p := n.newPod()
	added := n.call("ADD", c, p, "CNI_ARGS=IP=10.1.0.7").ok()
	equal(t, "the address", added.address(), "10.1.0.7/24")
	equal(t, "the source outside", p.reach(outside, outside4), node4)
	stale := n.attach(c.with(`"cniVersion": "0.2.0"`))
	stale.reachPod(p)
	n.call("CHECK", c.after(added), p).ok()
	n.call("STATUS", c, nil).ok()
	n.call("GC", c.with(validOnly(p)), nil).ok()
	n.call("DEL", c, p).ok()
	equal(t, "the calls", log(), "ADD:1 ADD:2 CHECK:2 STATUS:2 GC:1 DEL:0")
	n.sh("test ! -e %s; ! ls /var/lib/cni/networks/weave | grep 10.1", dataDir)
}

func TestAnotherIPAMPluginsFailureIsPassedOn(t *testing.T) {
	n := newNode(t)
	c, log := n.spy(`echo '{"code": 11, "msg": "pool not found", "details": "ask again"}'; exit 1`)
	p, before := n.newPod(), n.snapshot()
	n.call("ADD", c, p).fails(11, "pool not found; ask again")
	equal(t, "the calls", log(), "ADD:1 DEL:0")
	n.wantUnchanged(before)
	n.call("STATUS", c, nil).fails(50, "ask again")
	omits(t, n.call("DEL", c, p).fails(11, "ask again").Msg, "not found")
}

func TestAnotherIPAMPluginCannotCauseADuplicate(t *testing.T) {
	n, c := newNode(t), conf(`"ipam": {"type": "static", "addresses": [{"address": "10.1.0.5/24"}]}`)
	first := n.attach(c)
	first.reach(n.self(), "10.1.0.1")
	n.call("ADD", c, n.newPod()).fails(100, "10.1.0.5", first.id)
	n.wantAttached(1, 0)
}

func TestAnIPAMPluginCanUseTheLinkOnSomeoneElsesNetwork(t *testing.T) {
	n := newNode(t)
	n.sh("ip link add lan up type bridge")
	c, _ := n.spy(`ip -n "${CNI_NETNS##*/}" link show eth0 | grep -q LOWER_UP && echo '{"ips": [{"address": "10.1.0.5/32", "gateway": "10.9.9.9"}]}'`)
	mentions(t, n.attach(c.with(`"bridge": "lan", "isGateway": false`)).sh("ip route"), "default via 10.9.9.9 dev eth0 onlink")
}
