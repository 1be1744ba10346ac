package plugin

import (
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestCHECKNamesWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ damage, words string }{
		{"ip link delete HOSTVETH", "host link is missing"},
		{"ip link set HOSTVETH down", `"HOSTVETH" is down`},
		{"ip link set HOSTVETH nomaster", `not on the bridge "weave"`},
		{"ip link set weave down", `bridge "weave" is down`},
		{"ip link delete weave", `bridge "weave" is missing`},
		{"ip address delete 10.32.0.1/12 dev weave", "gateway address 10.32.0.1/12"},
		{"ip address delete fd00:32::1/64 dev weave", "gateway address fd00:32::1/64"},
		{"echo 0 >/proc/sys/net/ipv4/ip_forward", "net.ipv4.ip_forward"},
		{"ip -n POD link set eth0 down", `"eth0" is down`},
		{"ip -n POD link set eth0 down; ip -n POD link set eth0 name old", `"eth0" is missing`},
		{"ip -n POD link set eth0 down; ip -n POD link set eth0 name old; ip -n POD link add eth0 type veth", "is not the peer"},
		{"ip -n POD address delete fd00:32::2/64 dev eth0", "lacks the address fd00:32::2/64"},
		{"ip -n POD route delete default", "lacks the route 0.0.0.0/0 via 10.32.0.1"},
		{"ip -n POD route replace default via 10.32.0.9", "lacks the route 0.0.0.0/0 via 10.32.0.1"},
		{"ip -n POD route delete 10.32.0.0/12", "lacks the route 10.32.0.0/12"},
		{"ip6tables -t nat -F", "ip6tables -t nat chain WEAVE-NAT-"},
		{"iptables -F FORWARD", "jump to it from FORWARD"},
	} {
		t.Run(c.damage, func(t *testing.T) {
			n := harness.NewNode(t)
			n.WriteConflist("1.0.0", `{"type": "weave-net", `+harness.DualStack+`}`)
			p := n.NewPod()
			fill := strings.NewReplacer("HOSTVETH", n.CNITool("add", p).OK().HostVeth(), "POD", p.Name).Replace
			n.CNITool("check", p).OK()
			n.Sh("%s", fill(c.damage))
			n.CNITool("check", p).Fails(0, fill(c.words))
		})
	}
}

func TestCHECKNoticesALeaseThatIsNotThePods(t *testing.T) {
	n := harness.NewNode(t)
	p := n.NewPod()
	added := n.Call("ADD", harness.Conf(), p).OK()
	n.Call("CHECK", harness.Conf(), p).Fails(7, "prevResult")
	n.Call("CHECK", harness.Config{Plugin: "weave-net",
		JSON: strings.ReplaceAll(harness.Conf().After(added).JSON, "10.32.0.2", "10.32.0.9")}, p).Fails(101, "the lease is for [10.32.0.2]")
	n.Sh("ip link property del dev %s altname weave-10.32.0.2; rm -r %s", added.HostVeth(), harness.DataDir)
	n.Call("CHECK", harness.Conf().After(added), p).Fails(101, "no lease")
}

func TestCHECKToleratesLaterPlugins(t *testing.T) {
	for _, later := range []string{`{"type": "tuning", "mac": "c2:00:00:00:00:01", "mtu": 1400, "promisc": true}`, `{"type": "sbr"}`} {
		n := harness.NewNode(t)
		p := n.NewPod()
		n.WriteConflist("1.0.0", `{"type": "weave-net"}`, later)
		added := n.CNITool("add", p).OK()
		p.Sh("ip address add 198.51.100.1/24 dev eth0; ip route add 203.0.113.0/24 dev eth0")
		n.Call("CHECK", harness.Conf().After(added), p, "CNI_CONTAINERID="+n.Leases()[0].ContainerID).OK()
		n.CNITool("del", p).OK()
		n.WantAttached(0, 0)
	}
}

func TestSTATUSFailsWhileADDWould(t *testing.T) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n, c := harness.NewNode(t), harness.ConfOf(plugin, harness.TinyRange)
		before := n.Snapshot()
		n.Call("STATUS", c, nil).OK()
		n.WantUnchanged(before)
		pods := n.AttachAll(c, 5)
		n.Call("STATUS", c, nil).Fails(50, "5 of 5")
		n.Call("DEL", c, pods[0]).OK()
		n.Call("STATUS", c, nil).OK()
		n.Call("STATUS", c.With(`"cniVersion": "1.0.0"`), nil).Fails(1, "1.1.0")
	}
}
