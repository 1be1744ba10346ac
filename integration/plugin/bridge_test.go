package plugin

import (
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

func TestAHundredADDsAtOnceOnAFreshNode(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		pods := n.NewPods(100)
		harness.Parallel(len(pods), len(pods), func(i int) { n.Call("ADD", harness.Conf(harness.DualStack), pods[i]).OK() })
		n.WantAttached(100, 100)
		n.WantDistinct(pods)
		harness.Equal(t, "the bridges", n.Sh("ip -o link show type bridge | wc -l"), "1")
		harness.Equal(t, "the gateways", n.Sh("echo $(ip -o address show dev weave scope global | awk '{print $4}')"),
			"10.32.0.1/12 fd00:32::1/64")
		harness.Equal(t, "the number of our rules", strings.Count(n.Rules(), "--comment"), 16)
		pods[0].ReachPod(pods[99])
	})
}

func TestTheNextADDRepairsTheBridgeForOlderPodsToo(t *testing.T) {
	for _, damage := range []string{"ip link set weave down", "ip address flush dev weave", "ip link delete weave"} {
		t.Run(damage, func(t *testing.T) {
			n := harness.NewNode(t)
			outside, old := n.Outside(), n.NewPod()
			added := n.Call("ADD", harness.Conf(harness.DualStack), old).OK()
			other := n.Attach(harness.Conf(`"name": "other", "hairpinMode": false, "ipam": {"subnet": "10.1.0.0/24"}`))
			old.Reach(outside, harness.Outside4) // and so cache the gateway's MAC
			mac := n.Link("weave").MAC.String()
			n.Sh("%s", damage)

			n.Attach(harness.Conf(harness.DualStack)).ReachPod(old)
			n.Call("CHECK", harness.Conf(harness.DualStack).After(added), old).OK()
			old.Reach(outside, harness.Outside4)
			old.Reach(outside, harness.Outside6)
			other.Reach(outside, harness.Outside4)
			harness.Equal(t, "the bridge's MAC", n.Link("weave").MAC.String(), mac)
			harness.Equal(t, "hairpin modes", n.Sh("echo $(cat /sys/class/net/weave/brif/*/hairpin_mode | sort)"), "0 1 1")
		})
	}
}

func TestAFullBridgeNamesTheKernelsLimit(t *testing.T) {
	n := harness.NewNode(t)
	n.Attach(harness.Conf())
	n.Sh(`echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; for i in $(seq 511); do
		echo link add a$i numtxqueues 1 numrxqueues 1 master weave type veth peer name b$i numtxqueues 1 numrxqueues 1
		echo link set b$i master weave; done | ip -batch -`)
	p, before := n.NewPod(), n.Snapshot()
	n.Call("ADD", harness.Conf(), p).Fails(0, "1023 ports", "kernel's limit")
	n.Call("STATUS", harness.Conf(), nil).Fails(50, "1023 ports")
	n.WantUnchanged(before)
	n.Sh("ip link set a1 nomaster")
	n.Call("ADD", harness.Conf(), p).OK()
}

func TestTheBridgesMACAndMTUNeverChange(t *testing.T) {
	for _, setUp := range []string{"true", "ip link add name weave type bridge; ip link set weave mtu 1400"} {
		n := harness.NewNode(t)
		n.Sh("%s", setUp)
		identity := func() string { return fmt.Sprint(n.Link("weave").MAC, n.Link("weave").MTU) }
		pods := []*harness.Pod{n.Attach(harness.Conf(`"mtu": 1400`))}
		want := identity()
		// Without an ID, older kernels do not deliver what pods send to the bridge.
		harness.Equal(t, "the bridge's ID", n.Sh("cat /sys/class/net/weave/bridge/bridge_id"),
			fmt.Sprintf("8000.%x", []byte(n.Link("weave").MAC)))
		n.Self().ReachPod(pods[0])
		for _, mtu := range []string{`"mtu": 1300`, `"mtu": 9000`, ""} {
			pods = append(pods, n.Attach(harness.Conf(mtu)))
			harness.Equal(t, "the bridge, with another pod,", identity(), want)
		}
		for _, p := range pods {
			n.Call("DEL", harness.Conf(), p).OK()
			harness.Equal(t, "the bridge, without another pod,", identity(), want)
		}
	}
}

func TestTwoFirstADDsPinOneMACOnAForeignBridge(t *testing.T) {
	n := harness.NewNode(t)
	n.Sh("ip link add name weave type bridge")
	late := n.FreezeAt("bridge.mac", "ADD", harness.Conf(), n.NewPod())
	first := n.Call("ADD", harness.Conf(), n.NewPod()).OK()
	harness.Mentions(t, late.Resume().OK().Stderr.String(), "bridge.mac")
	harness.Equal(t, "the bridge's MAC", n.Link("weave").MAC.String(), first.Interfaces[0].Mac)
	harness.Equal(t, "and in the late result", late.Interfaces[0].Mac, first.Interfaces[0].Mac)
}

func TestAReusedAddressIsReachedAtOnce(t *testing.T) {
	for _, between := range []string{"true", "rm -r " + harness.DataDir} {
		n := harness.NewNode(t)
		c := harness.Conf(`"ipam": {"ranges": [[{"subnet": "10.1.0.0/24", "rangeEnd": "10.1.0.3"}], [{"subnet": "fd00::/126"}]]}`)
		neighbour, old := n.Attach(c), n.Attach(c)
		neighbour.ReachPod(old)
		n.Self().ReachPod(old)
		n.Call("DEL", c, old).OK()
		n.Sh("%s", between)
		successor := n.Attach(c)
		harness.Equal(t, "the new pod's addresses", fmt.Sprint(successor.Addrs), fmt.Sprint(old.Addrs))
		neighbour.ReachPod(successor)
		n.Self().ReachPod(successor)
	}
}

func TestIPv4NeedsNoWritableSysctlsOnceForwardingIsOn(t *testing.T) {
	n, c := harness.NewNode(t), harness.Conf(`"ipam": {"subnet": "10.1.0.0/30"}`)
	n.Sh("echo 1 >/proc/sys/net/ipv4/ip_forward; mount --bind -o ro /proc/sys /proc/sys")
	n.Call("DEL", c, n.Attach(c)).OK()
	n.Self().ReachPod(n.Attach(c))
}

func TestOldPodsSurviveAChangeOfRange(t *testing.T) {
	for _, changed := range []string{"10.9.0.0/24,fd00:9::/64", "10.1.0.0/16,fd00:1::/48"} {
		n := harness.NewNode(t)
		outside, old := n.Outside(), n.Attach(harness.Conf(), "IPALLOC_RANGE=10.1.0.0/24,fd00:1::/64")
		n.Env = append(n.Env, "IPALLOC_RANGE="+changed)
		n.Sh("iptables -t nat -F")
		young := n.NewPod()
		added := n.Call("ADD", harness.Conf(), young).OK()
		harness.Equal(t, "the new ranges", fmt.Sprint(added.IPs[0].Address.Masked(), ",", added.IPs[1].Address.Masked()), changed)
		n.Call("CHECK", harness.Conf().After(added), young).OK()
		young.ReachPod(old)
		for _, p := range []*harness.Pod{old, young} {
			p.Reach(outside, harness.Outside4)
			p.Reach(outside, harness.Outside6)
		}
		n.Call("DEL", harness.Conf(), old).OK()
		n.WantAttached(1, 1)
	}
}

func TestForwardingKeepsTheHostsAdvertisedRoute(t *testing.T) {
	n := harness.NewNode(t)
	router := n.Outside()
	n.Sh("ip -6 route delete default")
	n.Eventually("the host has a route from an advertisement", func() bool {
		advertise(router, "wan")
		return strings.Contains(n.Sh("ip -6 route show default"), "proto ra")
	})
	n.Sh("ip link add br0 type bridge") // an uplink too, for all we know
	n.Attach(harness.Conf(`"bridge": "br0", "ipam": {"subnet": "fd00:9::/64"}`))
	p := n.Attach(harness.Conf(harness.DualStack))
	harness.Equal(t, "accept_ra and forwarding",
		n.Sh("cd /proc/sys/net/ipv6/conf; echo $(cat eth0/accept_ra br0/accept_ra weave/accept_ra all/forwarding)"), "2 2 0 1")
	harness.Mentions(t, n.Sh("ip -6 route show default"), "proto ra")
	p.Reach(router, harness.Outside6)
}

// advertise sends one router advertisement.
func advertise(p *harness.Pod, link string) {
	p.Do(func() {
		iface, err := net.InterfaceByName(link)
		p.Node.Must(err)
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
		p.Node.Must(err)
		defer unix.Close(fd)
		p.Node.Must(unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255))
		const routerAdvertisement, lifetime = 134, 1800
		message := [16]byte{routerAdvertisement}
		binary.BigEndian.PutUint16(message[6:], lifetime)
		p.Node.Must(unix.Sendto(fd, message[:], 0,
			&unix.SockaddrInet6{Addr: [16]byte(net.IPv6linklocalallnodes), ZoneId: uint32(iface.Index)}))
	})
}
