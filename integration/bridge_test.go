package integration

import (
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAHundredADDsAtOnceOnAFreshNode(t *testing.T) {
	eachBackEnd(t, func(t *testing.T, n *node) {
		pods := n.newPods(100)
		parallel(len(pods), len(pods), func(i int) { n.call("ADD", conf(dualStack), pods[i]).ok() })
		n.wantAttached(100, 100)
		n.wantDistinct(pods)
		equal(t, "the bridges", n.sh("ip -o link show type bridge | wc -l"), "1")
		equal(t, "the gateways", n.sh("echo $(ip -o address show dev weave scope global | awk '{print $4}')"), "10.32.0.1/12 fd00:32::1/64")
		equal(t, "the number of our rules", strings.Count(n.rules(), "--comment"), 10)
		pods[0].reachPod(pods[99])
	})
}

func TestTheNextADDRepairsTheBridgeForOlderPodsToo(t *testing.T) {
	for _, damage := range []string{"ip link set weave down", "ip address flush dev weave", "ip link delete weave"} {
		t.Run(damage, func(t *testing.T) {
			n := newNode(t)
			outside, old := n.outside(), n.newPod()
			added := n.call("ADD", conf(dualStack), old).ok()
			other := n.attach(conf(`"name": "other", "hairpinMode": false, "ipam": {"subnet": "10.1.0.0/24"}`))
			old.reach(outside, outside4) // and so cache the gateway's MAC
			mac := n.link("weave").MAC.String()
			n.sh("%s", damage)

			n.attach(conf(dualStack)).reachPod(old)
			n.call("CHECK", conf(dualStack).after(added), old).ok()
			old.reach(outside, outside4)
			old.reach(outside, outside6)
			other.reach(outside, outside4)
			equal(t, "the bridge's MAC", n.link("weave").MAC.String(), mac)
			equal(t, "hairpin modes", n.sh("echo $(cat /sys/class/net/weave/brif/*/hairpin_mode | sort)"), "0 1 1")
		})
	}
}

func TestAFullBridgeNamesTheKernelsLimit(t *testing.T) {
	n := newNode(t)
	n.attach(conf())
	n.sh(`echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; for i in $(seq 511); do
		echo link add a$i numtxqueues 1 numrxqueues 1 master weave type veth peer name b$i numtxqueues 1 numrxqueues 1
		echo link set b$i master weave; done | ip -batch -`)
	p, before := n.newPod(), n.snapshot()
	n.call("ADD", conf(), p).fails(0, "1023 ports", "kernel's limit")
	n.call("STATUS", conf(), nil).fails(50, "1023 ports")
	n.wantUnchanged(before)
	n.sh("ip link set a1 nomaster")
	n.call("ADD", conf(), p).ok()
}

func TestTheBridgesMACAndMTUNeverChange(t *testing.T) {
	for _, setUp := range []string{"true", "ip link add name weave type bridge; ip link set weave mtu 1400"} {
		n := newNode(t)
		n.sh("%s", setUp)
		identity := func() string { return fmt.Sprint(n.link("weave").MAC, n.link("weave").MTU) }
		pods := []*pod{n.attach(conf(`"mtu": 1400`))}
		want := identity()
		// Without an ID, older kernels do not deliver what pods send to the bridge.
		equal(t, "the bridge's ID", n.sh("cat /sys/class/net/weave/bridge/bridge_id"), fmt.Sprintf("8000.%x", []byte(n.link("weave").MAC)))
		n.self().reachPod(pods[0])
		for _, mtu := range []string{`"mtu": 1300`, `"mtu": 9000`, ""} {
			pods = append(pods, n.attach(conf(mtu)))
			equal(t, "the bridge, with another pod,", identity(), want)
		}
		for _, p := range pods {
			n.call("DEL", conf(), p).ok()
			equal(t, "the bridge, without another pod,", identity(), want)
		}
	}
}

func TestTwoFirstADDsPinOneMACOnAForeignBridge(t *testing.T) {
	n := newNode(t)
	n.sh("ip link add name weave type bridge")
	late := n.freezeAt("bridge.steady", "ADD", conf(), n.newPod())
	first := n.call("ADD", conf(), n.newPod()).ok()
	mentions(t, late.resume().ok().stderr.String(), "bridge.steady")
	equal(t, "the bridge's MAC", n.link("weave").MAC.String(), first.Interfaces[0].Mac)
	equal(t, "and in the late result", late.Interfaces[0].Mac, first.Interfaces[0].Mac)
}

func TestAReusedAddressIsReachedAtOnce(t *testing.T) {
	for _, between := range []string{"true", "rm -r " + dataDir} {
		n := newNode(t)
		c := conf(`"ipam": {"ranges": [[{"subnet": "10.1.0.0/24", "rangeEnd": "10.1.0.3"}], [{"subnet": "fd00::/126"}]]}`)
		neighbour, old := n.attach(c), n.attach(c)
		neighbour.reachPod(old)
		n.self().reachPod(old)
		n.call("DEL", c, old).ok()
		n.sh("%s", between)
		successor := n.attach(c)
		equal(t, "the new pod's addresses", fmt.Sprint(successor.addrs), fmt.Sprint(old.addrs))
		neighbour.reachPod(successor)
		n.self().reachPod(successor)
	}
}

func TestIPv4NeedsNoWritableSysctlsOnceForwardingIsOn(t *testing.T) {
	n, c := newNode(t), conf(`"ipam": {"subnet": "10.1.0.0/30"}`)
	n.sh("echo 1 >/proc/sys/net/ipv4/ip_forward; mount --bind -o ro /proc/sys /proc/sys")
	n.call("DEL", c, n.attach(c)).ok()
	n.self().reachPod(n.attach(c))
}

func TestOldPodsOutliveAChangeOfRange(t *testing.T) {
	for _, changed := range []string{"10.9.0.0/24,fd00:9::/64", "10.1.0.0/16,fd00:1::/48"} {
		n := newNode(t)
		outside, old := n.outside(), n.attach(conf(), "IPALLOC_RANGE=10.1.0.0/24,fd00:1::/64")
		n.env = append(n.env, "IPALLOC_RANGE="+changed)
		n.sh("iptables -t nat -F")
		young := n.newPod()
		added := n.call("ADD", conf(), young).ok()
		equal(t, "the new ranges", fmt.Sprint(added.IPs[0].Address.Masked(), ",", added.IPs[1].Address.Masked()), changed)
		n.call("CHECK", conf().after(added), young).ok()
		young.reachPod(old)
		for _, p := range []*pod{old, young} {
			p.reach(outside, outside4)
			p.reach(outside, outside6)
		}
		n.call("DEL", conf(), old).ok()
		n.wantAttached(1, 1)
	}
}

func TestForwardingKeepsTheHostsAdvertisedRoute(t *testing.T) {
	n := newNode(t)
	router := n.outside()
	n.sh("ip -6 route delete default")
	n.eventually("the host has a route from an advertisement", func() bool {
		router.advertise("wan")
		return strings.Contains(n.sh("ip -6 route show default"), "proto ra")
	})
	n.sh("ip link add br0 type bridge") // an uplink too, for all we know
	n.attach(conf(`"bridge": "br0", "ipam": {"subnet": "fd00:9::/64"}`))
	p := n.attach(conf(dualStack))
	equal(t, "accept_ra and forwarding",
		n.sh("cd /proc/sys/net/ipv6/conf; echo $(cat eth0/accept_ra br0/accept_ra weave/accept_ra all/forwarding)"), "2 2 0 1")
	mentions(t, n.sh("ip -6 route show default"), "proto ra")
	p.reach(router, outside6)
}

// advertise sends one router advertisement.
func (p *pod) advertise(link string) {
	p.do(func() {
		iface, err := net.InterfaceByName(link)
		p.n.must(err)
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
		p.n.must(err)
		defer unix.Close(fd)
		p.n.must(unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255))
		const routerAdvertisement, lifetime = 134, 1800
		message := [16]byte{routerAdvertisement}
		binary.BigEndian.PutUint16(message[6:], lifetime)
		p.n.must(unix.Sendto(fd, message[:], 0, &unix.SockaddrInet6{Addr: [16]byte(net.IPv6linklocalallnodes), ZoneId: uint32(iface.Index)}))
	})
}
