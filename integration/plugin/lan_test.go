package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

const (
	lan4 = `"ipam": {"subnet": "192.168.7.0/24", "rangeStart": "192.168.7.100"}`
	lan6 = `"ipam": {"subnet": "fd00:7::/64", "rangeStart": "fd00:7::100"}`
	// The host's addresses on the LAN.
	joinLAN = "ip address add 192.168.7.10/24 dev br0; ip address add fd00:7::10/64 dev br0 nodad"
)

// addLAN gives the node a bridge, br0, with a port to a router that has the first address of lan4 and of lan6.
func addLAN(n *harness.Node) *harness.Pod {
	router := n.NewPod()
	n.Sh(`ip link add br0 up type bridge; ip link add eth1 master br0 up type veth peer name lan netns %s`, router.Name)
	router.Sh("ip link set lan up; ip address add 192.168.7.1/24 dev lan; ip address add fd00:7::1/64 dev lan nodad")
	n.Eventually("the bridge has a carrier", func() bool { return n.Link("br0").Running })
	return router
}

func TestTheBridgeNeverTakesAnotherMachinesAddress(t *testing.T) {
	const routerOff = "; ip -n $router address flush dev lan"
	for _, c := range []struct{ name, setUp, ipam, words string }{
		{"the default route", joinLAN + "; ip route add default via 192.168.7.1", lan4, "next hop of the route 0.0.0.0/0"},
		{"another table's route", "ip route add 10.9.0.0/16 via 192.168.7.1 dev br0 onlink table 7" + routerOff, lan4, "10.9.0.0/16"},
		{"an IPv6 route", joinLAN + "; ip route add default via fd00:7::1", lan6, "next hop of the route ::/0"},
		{"a route on another link", "ip link set eth1 nomaster; ip route add default via 192.168.7.1 dev eth1 onlink", lan4, "next hop"},
		{"no route, and the router is off", joinLAN + routerOff, lan4, "192.168.7.10/24"},
		{"a link-local next hop", joinLAN + "; ip route add default via fe80::1 dev br0", lan6, "fd00:7::10/64"},
		{"the host has no address", "true", lan4, "answers"},
		{"the host has no IPv6 address", "true", lan6, "answers"},
		{"the cable is out", "ip link set eth1 down", lan4, "no carrier"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t)
			n.Sh("router=%s; %s", addLAN(n).Name, c.setUp)
			n.Eventually("the bridge has settled", func() bool {
				return n.Link("br0").Running == n.Link("eth1").Up || n.Link("eth1").Master == 0
			})
			keys := `"bridge": "br0", ` + c.ipam
			p, before := n.NewPod(), n.Snapshot()
			n.Call("ADD", harness.Conf(keys), p).Fails(7, `"isGateway": false`, c.words)
			n.Call("STATUS", harness.Conf(keys), nil).Fails(50, `"isGateway": false`)
			n.Sh("%s", harness.WithKeys(keys))
			harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), `"isGateway": false`)
			n.WantUnchanged(before)
		})
	}
}

func TestAnotherIPAMPluginsGatewayIsNotTakenFromARouter(t *testing.T) {
	n := harness.NewNode(t)
	router := addLAN(n)
	n.Sh("%s", joinLAN)
	c := harness.Conf(`"bridge": "br0", "ipam": {"type": "host-local", "subnet": "192.168.7.0/24", "rangeStart": "192.168.7.100"}`)
	p, before := n.NewPod(), n.Snapshot()
	n.Call("ADD", c, p).Fails(7, `"isGateway": false`, "192.168.7.1")
	n.WantUnchanged(before)
	n.Attach(c.With(`"isGateway": false`)).Reach(router, "192.168.7.1")
}

func TestABridgeMayBeTheGatewayWhereNoOtherMachineIs(t *testing.T) {
	for _, c := range []struct{ name, setUp, ipam, gateway string }{
		{"for pods alone", "ip link delete eth1", lan4, "192.168.7.1"},
		{"for pods alone, with an address", "ip link delete eth1; " + joinLAN, lan4, "192.168.7.1"},
		{"the host's own address", joinLAN, `"ipam": {"subnet": "192.168.7.0/24", "gateway": "192.168.7.10"}`, "192.168.7.10"},
		{"a subnet that the LAN does not use", joinLAN, `"ipam": {"subnet": "10.1.0.0/24"}`, "10.1.0.1"},
		{"an IPv6 subnet that it does not use", joinLAN, `"ipam": {"subnet": "fd00:1::/64"}`, "fd00:1::1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewNode(t)
			addLAN(n)
			n.Sh("%s", c.setUp)
			n.Attach(harness.Conf(`"bridge": "br0"`, c.ipam)).Reach(n.Self(), c.gateway)
		})
	}
}

// The label of an older pod names a gateway, which a repair would put back.
func TestARepairDoesNotTakeARoutersAddressForOlderPods(t *testing.T) {
	n := harness.NewNode(t)
	addLAN(n)
	n.Sh("ip link set eth1 nomaster")
	n.Attach(harness.Conf(`"bridge": "br0"`, lan4))
	n.Sh("ip address flush dev br0 scope global; ip link set eth1 master br0; %s", joinLAN)
	n.Attach(harness.Conf(`"name": "other", "bridge": "br0", "ipam": {"subnet": "10.1.0.0/24"}`))
	harness.Omits(t, n.Sh("ip address show dev br0"), "192.168.7.1/")
}

func TestTheDoctorFindsARoutersAddressOnTheBridge(t *testing.T) {
	n := harness.NewInstalledNode(t)
	addLAN(n)
	n.Sh("%s; ip route add default via 192.168.7.1; ip address add 192.168.7.1/24 dev br0", joinLAN)
	n.Sh("%s", harness.WithKeys(`"bridge": "br0", `+lan4))
	harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "ip address delete 192.168.7.1/24 dev br0", `"isGateway": false`)
}
