package plugin

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"

	"weave-cni/integration/harness"
)

func TestWeaveIPAMAnswersAsHostLocalDoes(t *testing.T) {
	n := harness.NewNode(t)
	n.Write("/run/resolv.conf", "# comment\nnameserver 192.0.2.53\nsearch a b\noptions ndots:2\ndomain c\n")
	for i, keys := range []string{
		`"ipam": {"subnet": "10.1.0.0/24"}`,
		`"ipam": {"subnet": "10.2.0.0/24", "rangeStart": "10.2.0.9", "gateway": "10.2.0.10", "resolvConf": "/run/resolv.conf",
			"routes": [{"dst": "0.0.0.0/0"}, {"dst": "192.0.2.0/24", "gw": "10.2.0.5"}]}`,
		`"ipam": {"ranges": [[{"subnet": "10.3.0.0/30"}, {"subnet": "10.4.0.0/24"}], [{"subnet": "fd00::/64"}]]}`,
		`"ipam": {"subnet": "fd00:1::/64"}, "runtimeConfig": {"ipRanges": [[{"subnet": "10.5.0.0/24"}]]}`,
	} {
		for _, version := range []string{"0.2.0", "0.3.1", "1.1.0"} {
			p := n.NewPod()
			var answers [2]any
			for j, plugin := range []string{"host-local", "weave-ipam"} {
				c := harness.ConfOf(plugin, fmt.Sprintf(`"cniVersion": %q, "name": "net%d"`, version, i), keys)
				n.Must(json.Unmarshal(n.Call("ADD", c, p).OK().Stdout.Bytes(), &answers[j]))
			}
			harness.Equal(t, "the answer to "+keys, fmt.Sprint(answers[1]), fmt.Sprint(answers[0]))
		}
	}
}

func TestWeaveIPAMServesOtherPlugins(t *testing.T) {
	const keys = `"ipam": {"type": "weave-ipam", "ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00::/64"}]]}`
	for _, plugin := range []string{`"type": "bridge", "isGateway": true`, `"type": "macvlan", "master": "eth0"`} {
		n := harness.NewNode(t)
		n.Outside()
		n.WriteConflist("1.1.0", "{"+plugin+", "+keys+"}")
		a, b := n.NewPod(), n.NewPod()
		n.CNITool("add", a).OK()
		n.CNITool("add", b).OK()
		a.ReachPod(b)
		for _, verb := range []string{"check", "status", "del", "del"} {
			n.CNITool(verb, a).OK()
		}
		n.WantAttached(0, 1)
		n.CNITool("gc", a).OK()
		n.WantAttached(0, 0)
	}
}

func TestWeaveIPAMHasAllTheVerbs(t *testing.T) {
	n, c := harness.NewNode(t), harness.ConfOf("weave-ipam")
	p, stale := n.NewPod(), n.Attach(c)
	added := n.Call("ADD", c, p).OK()
	harness.Equal(t, "a repeated ADD", n.Call("ADD", c, p).OK().Stdout.String(), added.Stdout.String())
	harness.Equal(t, "a second interface", n.Call("ADD", c, p, "CNI_IFNAME=net1", "CNI_NETNS=/none").OK().Address(), "10.32.0.4/12")
	n.Call("GC", c.With(harness.ValidOnly(p)), nil).OK()
	n.Call("CHECK", c.After(added), p).OK()
	n.Call("CHECK", c, stale).Fails(101, "no lease")
	n.WantAttached(0, 1)
	n.Call("DEL", c, p).OK()
	n.WantAttached(0, 0)
}

func TestNamingWeaveIPAMRunsNoProgram(t *testing.T) {
	n := harness.NewNode(t)
	n.Attach(harness.Conf(`"ipam": {"type": "weave-ipam"}`), "CNI_PATH=/none")
	n.WantAttached(1, 1)
}

// spy installs an IPAM plugin that logs each verb, with the host veths that then exist, and runs body.
func spy(n *harness.Node, body string) (harness.Config, func() string) {
	n.WriteScript("/run/plugins/spy", `echo "$CNI_COMMAND:$(ip -o link | grep -c vethwepl)" >>/run/spy.log; `+body)
	n.Env = append(n.Env, "CNI_PATH=/run/plugins:"+harness.PluginDir())
	return harness.Conf(`"ipam": {"type": "spy", "subnet": "10.1.0.0/24"}`), func() string { return n.Sh("echo $(cat /run/spy.log)") }
}

func TestAnotherIPAMPluginGetsEveryVerb(t *testing.T) {
	n := harness.NewNode(t)
	outside := n.Outside()
	c, log := spy(n, "exec "+filepath.Join(harness.PluginDir(), "host-local"))
	p := n.NewPod()
	added := n.Call("ADD", c, p, "CNI_ARGS=IP=10.1.0.7").OK()
	harness.Equal(t, "the address", added.Address(), "10.1.0.7/24")
	harness.Equal(t, "the source outside", p.Reach(outside, harness.Outside4), harness.Node4)
	stale := n.Attach(c.With(`"cniVersion": "0.2.0"`))
	stale.ReachPod(p)
	n.Call("CHECK", c.After(added), p).OK()
	n.Call("STATUS", c, nil).OK()
	n.Call("GC", c.With(harness.ValidOnly(p)), nil).OK()
	n.Call("DEL", c, p).OK()
	harness.Equal(t, "the calls", log(), "ADD:1 ADD:2 CHECK:2 STATUS:2 GC:1 DEL:0")
	n.Sh("test ! -e %s; ! ls /var/lib/cni/networks/weave | grep 10.1", harness.DataDir)
}

func TestAnotherIPAMPluginsFailureIsPassedOn(t *testing.T) {
	n := harness.NewNode(t)
	c, log := spy(n, `echo '{"code": 11, "msg": "pool not found", "details": "ask again"}'; exit 1`)
	p, before := n.NewPod(), n.Snapshot()
	n.Call("ADD", c, p).Fails(11, "pool not found; ask again")
	harness.Equal(t, "the calls", log(), "ADD:1 DEL:0")
	n.WantUnchanged(before)
	n.Call("STATUS", c, nil).Fails(50, "ask again")
	harness.Omits(t, n.Call("DEL", c, p).Fails(11, "ask again").Msg, "not found")
}

func TestAnotherIPAMPluginCannotCauseADuplicate(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(`"ipam": {"type": "static", "addresses": [{"address": "10.1.0.5/24"}]}`)
	first := n.Attach(c)
	first.Reach(n.Self(), "10.1.0.1")
	n.Call("ADD", c, n.NewPod()).Fails(100, "10.1.0.5", first.ID)
	n.WantAttached(1, 0)
}

func TestAnIPAMPluginCanUseTheLinkOnSomeoneElsesNetwork(t *testing.T) {
	n := harness.NewNode(t)
	n.Sh("ip link add lan up type bridge")
	c, _ := spy(n,
		`ip -n "${CNI_NETNS##*/}" link show eth0 | grep -q LOWER_UP && echo '{"ips": [{"address": "10.1.0.5/32", "gateway": "10.9.9.9"}]}'`)
	harness.Mentions(t, n.Attach(c.With(`"bridge": "lan", "isGateway": false`)).Sh("ip route"), "default via 10.9.9.9 dev eth0 onlink")
}
