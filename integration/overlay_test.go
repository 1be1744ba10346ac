//go:build e2e

package integration

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/overlay"
)

func TestClusterIsOneFlatNetwork(t *testing.T) {
	c := newCluster(t, dualRange)
	for i := range 3 {
		m := c.plugIn()
		if i == 1 {
			m.useLegacyIPTables()
		}
		m.sh(`iptables -P FORWARD DROP; ip6tables -P FORWARD DROP
			nft 'add table inet wire; add chain inet wire out { type filter hook output priority 0; }
				add rule inet wire out udp dport 6784 @th,224,16 0x0806 counter comment "ARP"'`)
		m.register().startAgent()
	}
	c.awaitMesh(c.members...)
	var pods []*pod
	for _, m := range c.members {
		pods = append(pods, m.add(), m.add())
		m.awaitCondition("False WeaveIsUp")
	}
	for _, from := range pods {
		for _, to := range pods {
			for i, addr := range to.addrs {
				equal(t, "the source that a pod sees", from.reach(to, addr), from.addrs[i].String())
			}
		}
		equal(t, "the source that the outside sees", from.reach(c.theSwitch(), outsideAddr)[:9], "172.30.0.")
		equal(t, "the source that it sees over IPv6", from.reach(c.theSwitch(), switch6)[:9], "fd00:30::")
	}
	for _, m := range c.members {
		for _, to := range pods {
			for i, addr := range to.addrs {
				equal(t, "the source of a node", m.self().reach(to, addr), m.report().Ranges[i].Gateway.String())
			}
		}
		m.wantHealthy()
	}
	// A frame for a MAC that no port has, which a plain bridge would flood.
	pods[0].inject(slices.Concat([]byte{2, 9, 9, 9, 9, 9}, pods[0].mac(), []byte{8, 0}, udpPacket(pods[0].addrs[0], pods[2].addrs[0], "")))
	var listeners []func() []string
	for _, p := range pods[1:] {
		conn := p.joinGroup() // which sends IGMP
		listeners = append(listeners, func() []string { return drain(conn, 200*time.Millisecond) })
	}
	time.Sleep(100 * time.Millisecond)
	for _, m := range c.members {
		equal(t, "what "+m.name+" has flooded", m.statistic("weave-flood", "tx_packets"), "0")
		mentions(t, m.sh("nft list table inet wire"), `counter packets 0 bytes 0 comment "ARP"`)
	}
	pods[0].shout(groupPort, group, "255.255.255.255", "10.47.255.255")
	for _, heard := range listeners {
		equal(t, "what a pod heard", fmt.Sprint(slices.Sorted(slices.Values(heard()))), "[10.47.255.255 239.255.0.1 255.255.255.255]")
	}
	mentions(t, c.api.kubectl(t, "get addressblocks"), "BLOCK", "NODE", c.blocks()["node3"][0].String(), "node3")
}

func TestClusterWorksWithIPv6Alone(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=fd00:32::/64")
	for range 2 {
		m := c.plugIn()
		m.addr = fmt.Sprint("fd00:30::", m.index)
		m.register().startAgent()
	}
	c.awaitMesh(c.members...)
	a, b := c.members[0].add(), c.members[1].add()
	client, server := a.connect(b, b.addrs[0])
	a.n.must(stream(client, server, 1<<20))
	equal(t, "the MTU", a.sh("cat /sys/class/net/eth0/mtu"), "1430")
	c.members[0].awaitConnection("established")
}

func (m *member) awaitConnection(words string) {
	m.t.Helper()
	m.eventually(m.name+" says "+words, func() bool { return strings.Contains(m.weave("status", "connections").stdout, words) })
}

func TestClusterDetectsTheMTU(t *testing.T) {
	for _, mtus := range [][2]int{{1500, 1500}, {1420, 1420}, {9000, 9000}, {9000, 1420}} {
		t.Run(fmt.Sprint(mtus), func(t *testing.T) {
			c := newCluster(t, dualRange)
			var pods []*pod
			for _, mtu := range mtus {
				m := c.plugIn()
				m.sh("ip link set eth0 mtu %d", mtu)
				switchSh(t, "ip link set %s mtu %d", m.name, mtu)
				m.register().startAgent().awaitReady()
			}
			want := min(mtus[0], mtus[1]) - 50
			c.awaitMesh(c.members...)
			for _, m := range c.members {
				m.eventually("the MTU is the cluster's", func() bool { return m.link("weave").MTU == want })
				pods = append(pods, m.add())
				equal(t, "a pod's MTU", pods[len(pods)-1].sh("cat /sys/class/net/eth0/mtu"), fmt.Sprint(want))
			}
			for i, from := range pods {
				for _, addr := range pods[1-i].addrs {
					equal(t, "a datagram's size", from.datagram(pods[1-i], addr, 4096), 4096)
					client, server := from.connect(pods[1-i], addr)
					from.n.must(stream(client, server, 10<<20))
				}
			}
		})
	}
}

func TestClusterKeepsOlderPodsWorkingWhenASmallerNodeJoins(t *testing.T) {
	c := newCluster(t)
	big := c.plugIn()
	big.sh("ip link set eth0 mtu 9000")
	switchSh(t, "ip link set %s mtu 9000", big.name)
	old := big.register().startAgent().awaitReady().add()
	small := c.join(1)[0].add()
	big.eventually("the MTU has dropped", func() bool { return big.link("weave").MTU == 1450 })
	client, server := old.connect(small, small.addrs[0])
	big.must(stream(client, server, 10<<20))
	big.must(stream(server, client, 10<<20))
	big.weave("doctor").exits(0, "has MTU 8950")
}

func TestClusterTunnelFollowsTheInternalIP(t *testing.T) {
	c := newCluster(t)
	a, b := c.plugIn(), c.plugIn()
	// A second network, which is not that of the default route.
	a.sh("ip link add eth1 mtu 1400 up type veth peer name eth1 mtu 1400 netns /proc/%d/fd/%d; ip address add 192.168.7.1/24 dev eth1", os.Getpid(), b.net)
	b.sh("ip link set eth1 up; ip address add 192.168.7.2/24 dev eth1; ip address add 192.168.7.3/24 dev eth1")
	a.addr, b.addr = "192.168.7.1", "192.168.7.2"
	c.awaitMesh(a.register().startAgent(), b.register().startAgent())
	from, to := a.add(), b.add()
	equal(t, "the MTU", from.sh("cat /sys/class/net/eth0/mtu"), "1350")
	before := a.statistic("eth1", "tx_packets")
	from.reachPod(to)
	if a.statistic("eth1", "tx_packets") == before {
		t.Fatal("nothing went by the second network")
	}

	tunnel := b.link("weave-vxlan").Index
	c.do("PATCH", "/api/v1/nodes/node2/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": "192.168.7.3"}]`)
	a.awaitConnection("192.168.7.3:6784      established")
	from.reachPod(to)
	omits(t, a.sh("bridge fdb; nft list ruleset"), "192.168.7.2")
	equal(t, "the tunnel", b.link("weave-vxlan").Index, tunnel)
	equal(t, "its source", b.link("weave-vxlan").VXLAN.Local.String(), "192.168.7.3")
}

func TestClusterNamesThePeerBehindAFirewall(t *testing.T) {
	c := newCluster(t)
	nodes := c.join(3)
	nodes[1].sh("iptables -I INPUT -p udp --dport 6784 -j DROP")
	nodes[2].sh("iptables -I INPUT -p udp --dport 6784 -m length --length 1400: -j DROP")
	nodes[0].awaitConnection("(node2) mtu=1450 no answer through the tunnel: the node is down, or a firewall drops UDP 6784")
	nodes[0].awaitConnection("(node3) mtu=1450 small packets pass, but large ones are dropped")
	nodes[0].weave("status", "ipam").exits(0, "(node2)", "128 IPs", "- unreachable!")
	nodes[0].weave("doctor").exits(1, "node2: no answer", "node3: small packets")
	mentions(t, nodes[0].metrics(), `weave_connections{encryption="",state="failed",type="fastdp"} 2`, "weave_ipam_unreachable_count 2")
	nodes[1].sh("iptables -D INPUT 1")
	nodes[0].awaitConnection("172.30.0.2:6784       established")
}

func TestClusterSaysThatTheTunnelsPortIsTaken(t *testing.T) {
	m := newCluster(t).plugIn().register()
	m.sh("ip link add other up type vxlan external dstport 6784")
	m.startAgent().awaitProblem("something else holds UDP 6784")
	m.sh("ip link delete other")
	m.awaitReady()
}

// damage is what the agent must mend by itself.
var damage = []string{
	"ip link delete weave-vxlan", "ip link delete weave-flood", "ip link delete weave", "ip link set weave down", "ip link set weave-vxlan down",
	"ip link set weave-flood nomaster", "ip address flush weave scope global", "ip address flush weave-vxlan", "ip link set weave-vxlan mtu 1000",
	"ip route flush proto 87", "ip -6 route flush proto 87", "ip route replace $(ip route show dev weave-vxlan | cut -d' ' -f1 | head -n 1) dev eth0",
	"ip neighbour flush dev weave-vxlan nud permanent", "bridge fdb delete $(bridge fdb show dev weave-vxlan | cut -d' ' -f1-3) dev weave-vxlan",
	"bridge fdb delete 00:00:00:00:00:00 dev weave-flood", "bridge link set dev weave-flood flood on",
	"iptables -F; iptables -t nat -F", "nft flush ruleset; iptables -P FORWARD DROP", "nft flush set inet weave-tunnel nodes4", "nft flush chain inet weave-tunnel input",
	"sysctl -qw net.ipv4.ip_forward=0", "rm /run/weave/grant /opt/cni/bin/weave-net /etc/cni/net.d/* /var/lib/weave/node.json",
}

// kernelState is all that the agent owns, without what differs each time that it is made.
func (n *node) kernelState() string {
	return n.sh(`{ ip route; ip -6 route show proto 87; ip neighbour show nud permanent; bridge fdb | grep dst; ip -br address show scope global
		ip -o link | grep -Eo '(weave|vethwepl)[^:@]*|mtu [0-9]+|master \w+' | paste -sd' ' | sed -E 's/ (weave-|vethwepl|weave mtu)/\n\1/g'
		bridge -d link show dev weave-flood | grep -o ' flood \w*'; iptables -S; iptables -t nat -S
		nft -s list table inet weave-tunnel; nft -s list table bridge weave-tunnel; sysctl net.ipv4.ip_forward
		cat /run/weave/grant /var/lib/weave/node.json /etc/cni/net.d/*; ls /opt/cni/bin; } 2>&1 | sort`)
}

func TestClusterMendsWhatIsDeleted(t *testing.T) {
	c := newCluster(t, dualRange)
	nodes := c.join(2)
	m, here, there := nodes[0], nodes[0].add(), nodes[1].add()
	m.sh("iptables -P FORWARD DROP")
	whole := m.kernelState()
	for _, script := range damage {
		m.signalAgent(unix.SIGSTOP)
		if m.sh("%s", script); m.kernelState() == whole {
			t.Fatalf("%s changes nothing that is compared", script)
		}
		m.signalAgent(unix.SIGCONT)
		m.eventually("it has mended: "+script, func() bool { return m.kernelState() == whole })
		here.awaitReach(there)
	}
	listener := there.joinGroup()
	here.shout(groupPort, group)
	equal(t, "the multicast that arrives", len(drain(listener, time.Second)), 1)
}

func (m *member) signalAgent(signal unix.Signal) { m.must(m.agent.Process.Signal(signal)) }

func TestClusterTunnelTakesPacketsFromNodesAlone(t *testing.T) {
	c := newCluster(t)
	nodes := c.join(2)
	near, far, victim := nodes[1].add(), nodes[0].add(), nodes[1].add()
	nodes[1].sh("ip address add 172.30.0.102/24 dev eth0")
	listener := victim.listenUDP(9)
	tunnel := func(from *pod, to any, text string) {
		conn, err := from.dial("udp", to, overlay.Port, patience)
		from.n.must(err)
		defer conn.Close()
		header := slices.Concat([]byte{8, 0, 0, 0, 0, 6784 >> 8, 6784 & 0xff, 0}, overlay.MAC("node2"), overlay.MAC("node1"), []byte{8, 0})
		_, err = conn.Write(append(header, udpPacket(far.addrs[0], victim.addrs[0], text)...))
		from.n.must(err)
	}
	for _, to := range []any{"172.30.0.2", "172.30.0.102", nodes[1].report().Ranges[0].Gateway} {
		tunnel(near, to, fmt.Sprint("a pod there, to ", to))
		tunnel(far, to, fmt.Sprint("a pod elsewhere, to ", to))
	}
	tunnel(c.theSwitch(), "172.30.0.2", "a stranger")
	tunnel(nodes[0].self(), "172.30.0.2", "a node")
	equal(t, "what came through", fmt.Sprint(drain(listener, time.Second)), "[a node]")
	far.reachPort(victim, overlay.Port, fmt.Sprintf("%s#%d", victim.addrs[0], overlay.Port)) // pods may use the port themselves
}

func TestClusterTouchesOnlyTheEntriesOfTheNodeThatChanged(t *testing.T) {
	c := newCluster(t)
	m := c.join(3)[0]
	changes := m.monitor(func() {
		c.createNode("late", "172.30.0.99")
		c.createBlock("late", netip.MustParsePrefix("10.33.0.0/26"))
		m.eventually("there is a route", func() bool { return m.sh("ip route show 10.33.0.0/26") != "" })
		c.do("DELETE", "/api/v1/nodes/late", "")
		m.eventually("it is gone", func() bool { return m.sh("ip route show 10.33.0.0/26; bridge fdb | grep 172.30.0.99 || true") == "" })
	})
	for _, line := range changes {
		if !strings.Contains(line, "10.33.0.") && !strings.Contains(line, "172.30.0.99") {
			t.Errorf("it also did: %s", line)
		}
	}
	if len(changes) < 8 {
		t.Errorf("want a route, a neighbour and two forwarding entries to come and go, have %q", changes)
	}
}

func (c *cluster) createBlock(node string, block netip.Prefix) {
	c.do("POST", blocksPath, `{"apiVersion": "weave-cni.internal/v1", "kind": "AddressBlock", "metadata": {"name": %q},
		"spec": {"cidr": %q, "node": %q, "range": "10.32.0.0/12"}}`, strings.NewReplacer(".", "-", "/", "-").Replace(block.String()), block, node)
}

// monitor returns the changes that the kernel announces for the tunnels while f runs.
func (n *node) monitor(f func()) (lines []string) {
	cmd := n.command("sh", "-c", "exec ip -o monitor route neigh link address >/run/changes")
	n.must(cmd.Start())
	mark := func(addr string) {
		n.eventually("the monitor has caught up", func() bool {
			return n.sh("ip route add %s dev lo; ip route delete %[1]s; grep %[1]s /run/changes || true", addr) != ""
		})
	}
	mark("203.0.113.1")
	f()
	mark("203.0.113.2")
	_, _ = cmd.Process.Kill(), cmd.Wait()
	return slices.DeleteFunc(strings.Split(n.sh("cat /run/changes"), "\n"), func(line string) bool { return !strings.Contains(line, "weave-") })
}
