package integration

import (
	"strings"
	"testing"
)

func TestCHECKNamesWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ damage, words string }{
		{"ip link delete PORT", "host link is missing"},
		{"ip link set PORT down", `"PORT" is down`},
		{"ip link set PORT nomaster", `not on the bridge "weave"`},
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
			n := newNode(t)
			n.conflist("1.0.0", `{"type": "weave-net", `+dualStack+`}`)
			p := n.newPod()
			fill := strings.NewReplacer("PORT", n.cnitool("add", p).ok().port(), "POD", p.name).Replace
			n.cnitool("check", p).ok()
			n.sh("%s", fill(c.damage))
			n.cnitool("check", p).fails(0, fill(c.words))
		})
	}
}

func TestCHECKNoticesALeaseThatIsNotThePods(t *testing.T) {
	n := newNode(t)
	p := n.newPod()
	added := n.call("ADD", conf(), p).ok()
	n.call("CHECK", conf(), p).fails(7, "prevResult")
	n.call("CHECK", config{"weave-net", strings.ReplaceAll(conf().after(added).json, "10.32.0.2", "10.32.0.9")}, p).fails(101, "the lease is for [10.32.0.2]")
	n.sh("ip link property del dev %s altname weave-10.32.0.2; rm -r %s", added.port(), dataDir)
	n.call("CHECK", conf().after(added), p).fails(101, "no lease")
}

func TestCHECKToleratesLaterPlugins(t *testing.T) {
	for _, later := range []string{`{"type": "tuning", "mac": "c2:00:00:00:00:01", "mtu": 1400, "promisc": true}`, `{"type": "sbr"}`} {
		n := newNode(t)
		p := n.newPod()
		n.conflist("1.0.0", `{"type": "weave-net"}`, later)
		added := n.cnitool("add", p).ok()
		p.sh("ip address add 198.51.100.1/24 dev eth0; ip route add 203.0.113.0/24 dev eth0")
		n.call("CHECK", conf().after(added), p, "CNI_CONTAINERID="+n.leases()[0].ContainerID).ok()
		n.cnitool("del", p).ok()
		n.wantAttached(0, 0)
	}
}

func TestSTATUSFailsWhileADDWould(t *testing.T) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		n, c := newNode(t), confOf(plugin, tinyRange)
		before := n.snapshot()
		n.call("STATUS", c, nil).ok()
		n.wantUnchanged(before)
		pods := n.attachAll(c, 5)
		n.call("STATUS", c, nil).fails(50, "5 of 5")
		n.call("DEL", c, pods[0]).ok()
		n.call("STATUS", c, nil).ok()
		n.call("STATUS", c.with(`"cniVersion": "1.0.0"`), nil).fails(1, "1.1.0")
	}
}
