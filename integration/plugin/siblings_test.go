package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// These take configurations that were written for bridge, host-local or whereabouts.

func TestIsDefaultGatewayAddsTheDefaultRoute(t *testing.T) {
	const ranges = `"ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00::/64"}]]`
	for _, c := range []struct{ keys, want string }{
		{`"routes": [{"dst": "10.9.0.0/16"}]`, "[{10.9.0.0/16 10.1.0.1} {0.0.0.0/0 10.1.0.1} {::/0 fd00::1}]"},
		{`"routes": [{"dst": "10.9.0.0/16"}], "type": "host-local"`, "[{10.9.0.0/16 10.1.0.1} {0.0.0.0/0 10.1.0.1} {::/0 fd00::1}]"},
		{`"routes": [{"dst": "0.0.0.0/0"}]`, "[{0.0.0.0/0 10.1.0.1} {::/0 fd00::1}]"},
	} {
		n, conf := harness.NewNode(t), harness.Conf(`"isDefaultGateway": true, "ipam": {`+ranges+", "+c.keys+"}")
		outside, p := n.Outside(), n.NewPod()
		added := n.Call("ADD", conf, p).OK()
		harness.Equal(t, "the routes with "+c.keys, fmt.Sprint(added.Routes), c.want)
		p.Reach(outside, harness.Outside4)
		p.Reach(outside, harness.Outside6)
		n.Call("CHECK", conf.After(added), p).OK()
	}
}

func TestPromiscModeAndWhereaboutsDNSAreHonoured(t *testing.T) {
	n := harness.NewNode(t)
	n.Attach(harness.Conf(`"promiscMode": false`))
	harness.Omits(t, n.Sh("ip link show weave"), "PROMISC")
	added := n.Call("ADD", harness.Conf(`"promiscMode": true, "ipam": {"dns": {"search": ["svc"]}}`), n.NewPod()).OK()
	harness.Mentions(t, n.Sh("ip link show weave"), "PROMISC")
	harness.Equal(t, "the search list", fmt.Sprint(added.DNS.Search), "[svc]")
}

func TestAnUnsupportedKeyStopsOnlyNewPods(t *testing.T) {
	for _, c := range []struct{ plugin, keys, words string }{
		{"weave-net", `"vlan": 100`, "vlan 100"},
		{"weave-net", `"ipam": {"range": "192.0.2.0/24"}`, `ipam.range "192.0.2.0/24"`},
		{"weave-ipam", `"ipam": {"range": "192.0.2.0/24"}`, `ipam.range "192.0.2.0/24"`},
		{"weave-ipam", `"ipam": {"subnet": ""}`, `ipam.subnet ""`},
	} {
		n, conf := harness.NewNode(t), harness.ConfOf(c.plugin, c.keys)
		running, stale := n.NewPod(), n.Attach(harness.ConfOf(c.plugin))
		added := n.Call("ADD", harness.ConfOf(c.plugin), running).OK()
		p, before := n.NewPod(), n.Snapshot()
		n.Call("ADD", conf, p).Fails(7, c.words)
		n.Call("STATUS", conf, nil).Fails(7, c.words)
		n.WantUnchanged(before)

		n.Call("CHECK", conf.After(added), running).OK()
		n.Call("DEL", conf, stale).OK()
		harness.Equal(t, "the leases after DEL", len(n.Leases()), 1)
		n.Call("GC", conf, nil).OK()
		n.WantAttached(0, 0)
	}
}

func TestTheDoctorNamesAnUnsupportedKey(t *testing.T) {
	for keys, words := range map[string]string{`"vlan": 100`: "vlan 100", `"ipam": {"range": "10.1.0.0/24"}`: "ipam.range"} {
		n := harness.NewInstalledNode(t)
		n.Sh("%s", harness.WithKeys(keys))
		findings := n.Diagnose(1)
		harness.Equal(t, fmt.Sprint("the number of findings in ", findings), len(findings), 1)
		harness.Mentions(t, fmt.Sprint(findings), words, harness.ConflistPath)
		n.Weave("status").Exits(0)
	}
	n := harness.NewInstalledNode(t)
	n.Sh("%s", harness.WithKeys(`"vlan": 0, "isDefaultGateway": true, "ipMasqBackend": "iptables"`))
	n.WantHealthy()
}

func TestAPluginLeavesAnotherPluginsKeysAlone(t *testing.T) {
	n := harness.NewNode(t)
	const infiniBand = "00:00:00:00:fe:80:00:00:00:00:00:00:02:00:5e:10:00:00:00:01"
	c := harness.ConfOf("weave-ipam", `"vlan": 100, "macspoofchk": true, "mtu": "auto", "runtimeConfig": {"mac": "`+infiniBand+`"}`)
	n.Attach(c, "CNI_ARGS=MAC="+infiniBand)
	n.Call("STATUS", c, nil).OK()
	n.Attach(harness.Conf(`"ipam": {"type": "static", "addresses": [{"address": "10.1.0.5/24"}], "range": "10.1.0.0/24"}`))
}
