//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

func TestPodsShareOneFlatNetwork(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	for i := range 3 {
		m := c.PlugIn()
		if i == 1 {
			m.UseLegacyIPTables()
		}
		m.Sh(`iptables -P FORWARD DROP; ip6tables -P FORWARD DROP
			nft 'add table inet wire; add chain inet wire out { type filter hook output priority 0; }
				add rule inet wire out udp dport 6784 @th,224,16 0x0806 counter comment "ARP"'`)
		m.Register().StartAgent()
	}
	c.AwaitMesh(c.Members...)
	var pods []*harness.Pod
	for _, m := range c.Members {
		pods = append(pods, m.AddPod(), m.AddPod())
		m.AwaitCondition("False WeaveIsUp")
	}
	for _, from := range pods {
		for _, to := range pods {
			for i, addr := range to.Addrs {
				harness.Equal(t, "the source that a pod sees", from.Reach(to, addr), from.Addrs[i].String())
			}
		}
		harness.Equal(t, "the source that the outside sees", from.Reach(c.TheSwitch(), harness.OutsideAddr)[:9], "172.30.0.")
		harness.Equal(t, "the source that it sees over IPv6", from.Reach(c.TheSwitch(), harness.Switch6)[:9], "fd00:30::")
	}
	for _, m := range c.Members {
		for _, to := range pods {
			for i, addr := range to.Addrs {
				harness.Equal(t, "the source of a node", m.Self().Reach(to, addr), m.Report().Ranges[i].Gateway.String())
			}
		}
		m.WantHealthy()
	}
	// A frame for a MAC that no bridge port has, which a plain bridge would flood.
	pods[0].Inject(slices.Concat([]byte{2, 9, 9, 9, 9, 9}, pods[0].MAC(), []byte{8, 0},
		harness.UDPPacket(pods[0].Addrs[0], pods[2].Addrs[0], "")))
	var listeners []harness.Receiver
	for _, p := range pods[1:] {
		group := netip.AddrPortFrom(netip.MustParseAddr(harness.MulticastGroup), harness.MulticastPort)
		listeners = append(listeners, harness.Receiver{UDPConn: p.JoinGroup(), Group: group}) // which sends IGMP
	}
	time.Sleep(100 * time.Millisecond)
	for _, m := range c.Members {
		harness.Equal(t, "what "+m.Name+" has flooded", m.Statistic("weave-flood", "tx_packets"), "0")
		harness.Mentions(t, m.Sh("nft list table inet wire"), `counter packets 0 bytes 0 comment "ARP"`)
	}
	for _, r := range listeners {
		pods[0].AwaitDelivery(r)
	}
	pods[0].SendOnce(harness.MulticastPort, harness.MulticastGroup, "255.255.255.255", "10.47.255.255")
	for _, r := range listeners {
		heard := slices.DeleteFunc(harness.Drain(r.UDPConn, 200*time.Millisecond), func(text string) bool {
			return strings.HasPrefix(text, harness.Greeting)
		})
		harness.Equal(t, "what a pod heard", fmt.Sprint(slices.Sorted(slices.Values(heard))), "[10.47.255.255 239.255.0.1 255.255.255.255]")
	}
	harness.Mentions(t, c.API.Kubectl(t, "get addressblocks"), "BLOCK", "NODE", c.Blocks()["node3"][0].String(), "node3")
}

func TestIPv6AloneWorks(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=fd00:32::/64")
	for range 2 {
		m := c.PlugIn()
		m.Addr = fmt.Sprint("fd00:30::", m.Index)
		m.Register().StartAgent()
	}
	c.AwaitMesh(c.Members...)
	a, b := c.Members[0].AddPod(), c.Members[1].AddPod()
	client, server := a.Connect(b, b.Addrs[0])
	a.Node.Must(harness.Stream(client, server, 1<<20))
	harness.Equal(t, "the MTU", a.Sh("cat /sys/class/net/eth0/mtu"), "1430")
	awaitConnection(c.Members[0], "established")
}

func awaitConnection(m *harness.Member, words string) {
	m.T.Helper()
	m.Eventually(m.Name+" says "+words, func() bool { return strings.Contains(m.Weave("status", "connections").Stdout, words) })
}

func TestAgentDetectsTheMTU(t *testing.T) {
	for _, mtus := range [][2]int{{1500, 1500}, {1420, 1420}, {9000, 9000}, {9000, 1420}} {
		t.Run(fmt.Sprint(mtus), func(t *testing.T) {
			c := harness.NewCluster(t, harness.DualRange)
			var pods []*harness.Pod
			for _, mtu := range mtus {
				m := c.PlugIn()
				m.Sh("ip link set eth0 mtu %d", mtu)
				harness.SwitchSh(t, "ip link set %s mtu %d", m.Name, mtu)
				m.Register().StartAgent().AwaitReady()
			}
			want := min(mtus[0], mtus[1]) - 50
			c.AwaitMesh(c.Members...)
			for _, m := range c.Members {
				m.Eventually("the MTU is the cluster's", func() bool { return m.Link("weave").MTU == want })
				pods = append(pods, m.AddPod())
				harness.Equal(t, "a pod's MTU", pods[len(pods)-1].Sh("cat /sys/class/net/eth0/mtu"), fmt.Sprint(want))
			}
			for i, from := range pods {
				for _, addr := range pods[1-i].Addrs {
					harness.Equal(t, "a datagram's size", from.Datagram(pods[1-i], addr, 4096), 4096)
					client, server := from.Connect(pods[1-i], addr)
					from.Node.Must(harness.Stream(client, server, 10<<20))
				}
			}
		})
	}
}

func TestOlderPodsKeepWorkingWhenASmallerNodeJoins(t *testing.T) {
	c := harness.NewCluster(t)
	big := c.PlugIn()
	big.Sh("ip link set eth0 mtu 9000")
	harness.SwitchSh(t, "ip link set %s mtu 9000", big.Name)
	old := big.Register().StartAgent().AwaitReady().AddPod()
	small := c.Join(1)[0].AddPod()
	big.Eventually("the MTU has dropped", func() bool { return big.Link("weave").MTU == 1450 })
	client, server := old.Connect(small, small.Addrs[0])
	big.Must(harness.Stream(client, server, 10<<20))
	big.Must(harness.Stream(server, client, 10<<20))
	harness.Equal(t, "the pods to restart", len(big.Diagnose(0)), 1)
	big.Weave("doctor").Exits(0, "has MTU 8950")
	harness.Mentions(t, big.Metrics(), "\nweave_stale_pods 1\n")
}

func TestTunnelFollowsTheInternalIP(t *testing.T) {
	c := harness.NewCluster(t)
	a, b := c.PlugIn(), c.PlugIn()
	// A second network, which is not that of the default route.
	a.Sh("ip link add eth1 mtu 1400 up type veth peer name eth1 mtu 1400 netns /proc/%d/fd/%d; ip address add 192.168.7.1/24 dev eth1",
		os.Getpid(), b.Net)
	b.Sh("ip link set eth1 up; ip address add 192.168.7.2/24 dev eth1; ip address add 192.168.7.3/24 dev eth1")
	a.Addr, b.Addr = "192.168.7.1", "192.168.7.2"
	c.AwaitMesh(a.Register().StartAgent(), b.Register().StartAgent())
	from, to := a.AddPod(), b.AddPod()
	harness.Equal(t, "the MTU", from.Sh("cat /sys/class/net/eth0/mtu"), "1350")
	before := a.Statistic("eth1", "tx_packets")
	from.ReachPod(to)
	if a.Statistic("eth1", "tx_packets") == before {
		t.Fatal("nothing went by the second network")
	}

	tunnel := b.Link("weave-vxlan").Index
	c.Do("PATCH", "/api/v1/nodes/node2/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": "192.168.7.3"}]`)
	awaitConnection(a, "192.168.7.3:6784      established")
	from.ReachPod(to)
	harness.Omits(t, a.Sh("bridge fdb; nft list ruleset"), "192.168.7.2")
	harness.Equal(t, "the tunnel", b.Link("weave-vxlan").Index, tunnel)
	harness.Equal(t, "its source", b.Link("weave-vxlan").VXLAN.Local.String(), "192.168.7.3")
}

func TestAgentNamesThePeerBehindAFirewall(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(3)
	nodes[1].Sh("iptables -I INPUT -p udp --dport 6784 -j DROP")
	nodes[2].Sh("iptables -I INPUT -p udp --dport 6784 -m length --length 1400: -j DROP")
	awaitConnection(nodes[0], "(node2) mtu=1450 vxlan: no answer through the tunnel: the node is down, or a firewall drops UDP 6784")
	awaitConnection(nodes[0], "(node3) mtu=1450 vxlan: small packets pass, but large ones are dropped")
	nodes[0].Weave("status", "ipam").Exits(0, "(node2)", "128 IPs", "- unreachable!")
	nodes[0].Weave("doctor").Exits(1, "node2: no answer", "node3: small packets")
	harness.Mentions(t, nodes[0].Metrics(), `weave_connections{encryption="",path="vxlan",state="failed",type="fastdp"} 2`,
		"weave_ipam_unreachable_count 2")
	nodes[1].Sh("iptables -D INPUT 1")
	awaitConnection(nodes[0], "172.30.0.2:6784       established")
}

func TestAgentSaysThatTheTunnelsPortIsTaken(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	m.Sh("ip link add other up type vxlan external dstport 6784")
	m.StartAgent().AwaitProblem("something else holds UDP 6784")
	m.Sh("ip link delete other")
	m.AwaitReady()
}

func TestAgentRepairsWhatIsDeleted(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes := c.Join(2)
	m, here, there := nodes[0], nodes[0].AddPod(), nodes[1].AddPod()
	m.Sh("iptables -P FORWARD DROP")
	m.Eventually("it floods no group", func() bool { return m.Metric(unreported) == "0" })
	whole := m.KernelState()
	for _, script := range harness.DamageScripts {
		m.HaltAgent(unix.SIGSTOP)
		m.Sh("%s", script)
		if m.KernelState() == whole {
			t.Fatalf("%s changes nothing that is compared", script)
		}
		m.ResumeAgent()
		m.Eventually("it has repaired: "+script, func() bool { return m.KernelState() == whole })
		here.AwaitReach(there)
	}
	listener := there.JoinGroupOf(here)
	here.SendOnce(harness.MulticastPort, harness.MulticastGroup)
	harness.Equal(t, "the multicast that arrives", len(harness.Drain(listener, time.Second)), 1)
}

func TestTunnelTakesPacketsFromNodesAlone(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(2)
	near, far, victim := nodes[1].AddPod(), nodes[0].AddPod(), nodes[1].AddPod()
	nodes[1].Sh("ip address add 172.30.0.102/24 dev eth0")
	listener := victim.ListenUDP(9)
	tunnel := func(from *harness.Pod, to any, text string) {
		from.SendIntoTunnel(to, harness.VXLANPort, "node2", harness.UDPPacket(far.Addrs[0], victim.Addrs[0], text))
	}
	for _, to := range []any{"172.30.0.2", "172.30.0.102", nodes[1].Report().Ranges[0].Gateway} {
		tunnel(near, to, fmt.Sprint("a pod there, to ", to))
		tunnel(far, to, fmt.Sprint("a pod elsewhere, to ", to))
	}
	tunnel(c.TheSwitch(), "172.30.0.2", "an outsider")
	tunnel(nodes[0].Self(), "172.30.0.2", "a node")
	harness.Equal(t, "what came through", fmt.Sprint(harness.Drain(listener, time.Second)), "[a node]")
	far.ReachPort(victim, harness.VXLANPort, fmt.Sprintf("%s#%d", victim.Addrs[0], harness.VXLANPort)) // pods may use the port themselves
}

func TestAgentTouchesOnlyTheEntriesOfTheNodeThatChanged(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.Join(3)[0]
	changes := m.Monitor(func() {
		c.CreateNode("late", "172.30.0.99")
		c.CreateBlock("late", netip.MustParsePrefix("10.33.0.0/26"))
		m.Eventually("there is a route", func() bool { return m.Sh("ip route show 10.33.0.0/26") != "" })
		c.Do("DELETE", "/api/v1/nodes/late", "")
		m.Eventually("it is gone", func() bool { return m.Sh("ip route show 10.33.0.0/26; bridge fdb | grep 172.30.0.99 || true") == "" })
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
