//go:build e2e

package policy

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

// A scene is a server that only its friend may reach, and an outsider, all on one node.
type scene struct {
	*harness.Member
	server, friend, outsider harness.KubePod
}

func newScene(t *testing.T, env ...string) scene {
	return sceneOn(harness.NewCluster(t, env...).Join(1)[0])
}

func sceneOn(m *harness.Member) scene {
	s := scene{
		m, m.RunPod(harness.PodWithRole("server", "server")), m.RunPod(harness.PodWithRole("friend", "friend")),
		m.RunPod(harness.PodWithRole("outsider", "none")),
	}
	m.Cluster.ApplyPolicy("default", "friends", harness.FromFriends)
	m.AwaitPolicies(1)
	return s
}

func TestANamedPortHasEachPodsOwnNumber(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(2)
	client := nodes[0].RunPod(harness.PodWithRole("client", "client"))
	servers := map[int]harness.KubePod{}
	for i, number := range []int{8000, 9000} {
		p := harness.PodWithRole(fmt.Sprint("server", i), "server")
		p.Ports = []harness.ContainerPort{{Name: "dns", Number: number, Protocol: "UDP"}}
		servers[number] = nodes[1].RunPod(p)
	}
	for _, spec := range []string{
		`{"podSelector": {}, "ingress": [{"ports": [{"port": "dns", "protocol": "UDP"}]}]}`,
		`{"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": "dns", "protocol": "UDP"}]}]}`,
	} {
		c.ApplyPolicy("default", "named", spec)
		nodes[0].AwaitPolicies(1)
		nodes[1].AwaitPolicies(1)
		for own, server := range servers {
			for number := range servers {
				_, err := client.Exchange(server.Pod, number, fmt.Sprintf("%s#%d", server.Addrs[0], number), harness.QuietPeriod)
				harness.Equal(t, fmt.Sprint("whether ", number, " passes to the pod with ", own), err == nil, number == own)
			}
		}
		c.Do("DELETE", harness.PoliciesPath("default")+"/named", "")
		nodes[0].AwaitPolicies(0)
		nodes[1].AwaitPolicies(0)
	}
}

func TestANewPodIsIsolatedFromItsFirstPacket(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	c.SetNamespace("red", harness.Labels{})
	m := c.Join(1)[0]
	other := m.RunPod(harness.KubePod{Namespace: "red", Name: "other"})
	start := func(name string) *harness.Pod {
		return m.Attach(harness.Conf(), c.CreatePod(harness.KubePod{Namespace: "default", Name: name, NodeName: m.Name}).Args(""))
	}

	m.HaltAgent(unix.SIGSTOP)
	start("with-no-policy").ReachPod(other.Pod)
	harness.Omits(t, m.Sh("nft list tables"), "weave-policy")
	m.ResumeAgent()

	c.ApplyPolicy("default", "deny", harness.DenyAll)
	m.AwaitPolicies(1)
	listener := other.ListenUDP(9)
	for i := range 10 { // at once, and all through its admission
		p := start(fmt.Sprint("racing", i))
		for range 100 {
			p.SendOnce(9, other.Addrs[0].String(), other.Addrs[1].String())
		}
	}
	m.StopAgent()
	late := start("while-it-is-down")
	late.SendOnce(9, other.Addrs[0].String(), other.Addrs[1].String(), "255.255.255.255")
	other.CannotReachPod(late)
	m.StartAgent().AwaitPolicies(1)
	m.Self().ReachPod(late)
	late.Reach(m.Self(), m.Addr)
	other.CannotReachPod(late)
	harness.Equal(t, "what they got out", len(harness.Drain(listener, time.Second)), 0)

	// A pod that no policy selects is admitted by its lease, before its status has an address.
	m.Attach(harness.Conf(), c.CreatePod(harness.KubePod{Namespace: "red", Name: "free", NodeName: m.Name}).Args("")).AwaitReach(other.Pod)
}

func TestOnlyJoinedGroupsReachAnIsolatedPod(t *testing.T) {
	s := newScene(t, harness.DualRange)
	listener, open := s.server.ListenUDP(9), s.friend.ListenUDP(9)
	solicited := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(solicited[13:], s.server.Addrs[1].AsSlice()[13:])
	// To a group on the link, a pod speaks from its link-local address unless it is told otherwise.
	shout := func(from netip.Addr, port int, groups ...netip.Addr) {
		s.outsider.Do(func() {
			link, err := net.InterfaceByName("eth0")
			s.Must(err)
			conn, err := net.ListenUDP("udp6", &net.UDPAddr{IP: from.AsSlice()})
			s.Must(err)
			defer conn.Close()
			for _, g := range groups {
				_, err := conn.WriteToUDPAddrPort([]byte(g.String()),
					netip.AddrPortFrom(g.WithZone(strconv.Itoa(link.Index)), uint16(port)))
				s.Must(err)
			}
		})
	}
	for _, from := range []netip.Addr{s.outsider.Addrs[1], netip.IPv6Unspecified()} {
		shout(from, 9, netip.IPv6LinkLocalAllNodes(), netip.AddrFrom16(solicited))
	}
	harness.Equal(t, "what the isolated pod heard", fmt.Sprint(harness.Drain(listener, harness.QuietPeriod)), "[]")
	harness.Equal(t, "what another did", fmt.Sprint(harness.Drain(open, harness.QuietPeriod)), "[ff02::1]")

	var member *net.UDPConn
	mDNS := netip.MustParseAddrPort("[ff02::fb]:5353")
	s.server.Do(func() {
		link, err := net.InterfaceByName("eth0")
		s.Must(err)
		member, err = net.ListenMulticastUDP("udp6", link, net.UDPAddrFromAddrPort(mDNS))
		s.Must(err)
	})
	defer member.Close()
	shout(netip.IPv6Unspecified(), int(mDNS.Port()), mDNS.Addr())
	harness.Equal(t, "what it heard of a group that it joined", fmt.Sprint(harness.Drain(member, time.Second)), "[ff02::fb]")
}

func TestADenialOutranksAnotherProgramsAccept(t *testing.T) {
	s := newScene(t)
	s.Sh("iptables -I FORWARD -j ACCEPT; iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to %s", s.server.Addrs[0])
	s.outsider.CannotReachPod(s.server.Pod)
	if _, err := s.outsider.Exchange(s.server.Pod, 53, "10.96.0.10#53", harness.QuietPeriod); err == nil {
		t.Fatal("an outsider gets through by way of a Service")
	}
	s.friend.ReachPort(s.server.Pod, 53, "10.96.0.10#53")
	s.server.ReachPod(s.outsider.Pod) // and its answer passes
}

func TestForgedAndTaggedFramesAreDropped(t *testing.T) {
	s := newScene(t, harness.DualRange)
	listener, server := s.server.ListenUDP(9), s.server.Addrs[0]
	everyone, ip, vlan0 := []byte{255, 255, 255, 255, 255, 255}, []byte{8, 0}, []byte{0x81, 0, 0, 0, 8, 0}
	s.friend.Inject(slices.Concat(s.server.MAC(), s.friend.MAC(), ip, harness.UDPPacket(s.friend.Addrs[0], server, "honest")))
	for _, to := range [][]byte{s.server.MAC(), s.Link("weave").MAC, everyone} {
		for _, frame := range map[string][]byte{
			"another's address": slices.Concat(s.outsider.MAC(), ip, harness.UDPPacket(s.friend.Addrs[0], server, "address")),
			"and its MAC":       slices.Concat(s.friend.MAC(), ip, harness.UDPPacket(s.friend.Addrs[0], server, "MAC")),
			"the node's":        slices.Concat(s.outsider.MAC(), ip, harness.UDPPacket(s.Report().Ranges[0].Gateway, server, "node")),
			"VLAN 0":            slices.Concat(s.outsider.MAC(), vlan0, harness.UDPPacket(s.outsider.Addrs[0], server, "tag")),
			"two tags": slices.Concat(s.outsider.MAC(), []byte{0x88, 0xa8, 0, 0}, vlan0,
				harness.UDPPacket(s.outsider.Addrs[0], server, "tags")),
			"its own": slices.Concat(s.outsider.MAC(), ip, harness.UDPPacket(s.outsider.Addrs[0], server, "own")),
		} {
			s.outsider.Inject(slices.Concat(to, frame))
		}
	}
	s.outsider.SendOnce(9, "255.255.255.255", "10.47.255.255", "224.0.0.1")
	harness.Equal(t, "what arrived", fmt.Sprint(harness.Drain(listener, time.Second)), "[honest]")

	// Nor can it draw off the friend's traffic, or speak from that one's IPv6 address.
	s.outsider.Inject(slices.Concat(everyone, s.friend.MAC(), ip, harness.UDPPacket(s.outsider.Addrs[0], server, "")))
	harness.Omits(t, s.Sh("bridge fdb | grep %s", s.friend.MAC()), hostVethOf(s.Node, s.outsider.Pod))
	s.friend.ReachPod(s.server.Pod)
	s.outsider.Sh(
		`sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv6.conf.eth0.ndisc_notify=1
		ip address add %s dev eth0; ip address add %s dev eth0 nodad; ip link set eth0 address %s`,
		s.friend.Addrs[0], s.friend.Addrs[1], s.outsider.MAC())
	s.outsider.Sh("ip neighbour replace %s lladdr %s dev eth0; ping -c 1 -W 0.2 -I %s %[1]s && exit 1; true",
		s.server.Addrs[1], s.server.MAC(), s.friend.Addrs[1])
	for _, addr := range s.friend.Addrs {
		harness.Mentions(t, s.server.Sh("ip neighbour show %s", addr), s.friend.MAC().String())
	}

	member := s.server.JoinGroup()
	s.RunPod(harness.PodWithRole("speaker", "none")).SendOnce(harness.MulticastPort, harness.MulticastGroup)
	harness.Equal(t, "the multicast that arrived", len(harness.Drain(member, time.Second)), 1)
}

func hostVethOf(n *harness.Node, p *harness.Pod) string {
	links := n.Links()
	return links[slices.IndexFunc(links, p.Owns)].Name
}

func TestRulesConvergeAfterABrokenWatchAndAFlush(t *testing.T) {
	s := newScene(t)
	floodFilter := func() string { return s.Sh("nft -st list table bridge weave-tunnel") }
	usualFilter, reconnect := floodFilter(), s.CutOff("reject with tcp reset")
	s.Cluster.Relabel(harness.PodsPath("default")+"/friend", harness.Labels{})
	s.Cluster.Relabel(harness.PodsPath("default")+"/outsider", harness.Labels{"role": "friend"})
	s.Sh("ss -K dport = :6443 >/dev/null 2>&1 || true") // or its next packet ends the connection
	s.AwaitProblem("cannot reach the Kubernetes API")
	s.friend.ReachPod(s.server.Pod)
	s.Weave("explain", "default/friend", "default/server", "80").Exits(0, "may be out of date", "cannot reach the Kubernetes API")
	reconnect()
	s.outsider.AwaitReach(s.server.Pod)
	s.friend.CannotReachPod(s.server.Pod)
	// Each watch comes back in its own time, and multicast is flooded until the last has.
	s.Eventually("it has recovered", func() bool { return len(s.Report().Problems) == 0 && floodFilter() == usualFilter })

	rules := func() string { return s.Sh("nft -s list ruleset | grep -v '^#' | sort") }
	whole := rules()
	for _, command := range []string{
		"flush ruleset", "flush table inet weave-policy", "delete table bridge weave-policy", "flush map inet weave-policy ingress4",
		"insert rule inet weave-policy ingress accept", "add table inet weave-policy '{ flags dormant; }'",
	} {
		s.Sh("nft %s", command)
		s.Eventually("it has repaired: "+command, func() bool { return rules() == whole })
		s.friend.CannotReachPod(s.server.Pod)
	}
	harness.Mentions(t, s.Log(), "WARN something changed the nftables table weave-policy")
}

func TestRulesHoldThroughRestarts(t *testing.T) {
	s := newScene(t)
	listener, from, to := s.server.ListenUDP(9), s.outsider.ListenUDP(0), &net.UDPAddr{IP: s.server.Addrs[0].AsSlice(), Port: 9}
	done := make(chan struct{})
	go func() {
		for err := error(nil); err == nil; time.Sleep(100 * time.Microsecond) {
			_, err = from.WriteTo([]byte("outsider"), to)
		}
		close(done)
	}()
	losses, refusals := s.friend.PingAll(s.server.Pod), s.friend.DialAll(s.server.Pod)
	tables := func() string { return s.Sh("nft -a list ruleset 2>/dev/null | grep '^table.*weave'") }
	before := tables()
	for range 5 {
		s.StopAgent()
		s.StartAgent().AwaitPolicies(1)
	}
	harness.Equal(t, "the tables, whose replacement would drop a rare packet,", tables(), before)
	harness.Equal(t, "the friend's lost pings", losses(), 0)
	harness.Equal(t, "its new connections that failed", refusals(), 0)
	s.Must(from.Close())
	<-done
	harness.Equal(t, "what the outsider got through", len(harness.Drain(listener, harness.QuietPeriod)), 0)

	s.StopAgent()
	s.StartAgent("EXPECT_NPC=0").AwaitReady()
	s.outsider.ReachPod(s.server.Pod)
	s.Weave("explain", "default/outsider", "default/server", "80").Exits(0, "EXPECT_NPC=0")
}

func TestAgentSaysWhatItDeniesAndWhy(t *testing.T) {
	s := newScene(t)
	s.Weave("explain", "default/outsider", "default/server", "53/udp").Exits(1,
		"denied: default/outsider (", "port 53/UDP", "egress   allowed: no policy isolates default/outsider",
		"ingress  denied: no rule matches in default/friends")
	s.Weave("explain", s.friend.Addrs[0].String(), "default/server", "80", "--json").Exits(0, `"allowed": true`, `"default/friends"`)
	s.Weave("explain", s.Addr, "default/server", "80").Exits(0, "its own node")
	s.Weave("explain", "default/friend", "10.96.0.10", "80").Exits(1, "in the Service range, but no Service has it")
	service := s.Cluster.CreateService("server", s.Name, s.server.Addrs, 8053)
	s.Weave("explain", "default/friend", service.Addrs[0], "53").Exits(0, "Service default/server", "endpoint default/server", "port 8053")
	s.Weave("explain", "default/outsider", "svc/default/server", "udp").Exits(1, "port 53/UDP", "no rule matches in default/friends")
	s.Weave("explain", "default/friend", "default/server", "80").Exits(0, "a Service has that name too")
	s.Weave("explain", "default/friend", service.Addrs[0], "80").Exits(2, "it has 53/UDP (udp), 53/TCP (tcp)")
	s.Weave("explain", "default/nobody", "default/server", "80").Exits(2, "default/nobody")
	s.Weave("explain", "default/friend", "default/server", "80/ICMP").Exits(2, "TCP, UDP or SCTP")
	s.Weave("explain", "default/friend", "default/server").Exits(2, "FROM TO PORT")

	s.outsider.SendOnce(53, s.server.Addrs[0].String())
	s.Eventually("it is counted", func() bool {
		return strings.Contains(s.Metrics(), `weavenpc_blocked_connections_total{dport="53",protocol="udp"} 1`)
	})
	s.Eventually("and logged", func() bool {
		return strings.Contains(s.Log(),
			fmt.Sprintf("to %s:53 blocked by Weave NPC direction=ingress from=default/outsider to=default/server", s.server.Addrs[0]))
	})
	const scan = 5000
	for port := range scan {
		s.outsider.SendOnce(1000+port, s.server.Addrs[0].String())
	}
	counts := regexp.MustCompile(`(?m)^weavenpc_blocked_connections_total\S* (\d+)$`)
	s.Eventually("a port scan is counted", func() bool {
		total := 0
		for _, match := range counts.FindAllStringSubmatch(s.Metrics(), -1) {
			count, _ := strconv.Atoi(match[1])
			total += count
		}
		return total == scan+1
	})
	if series, lines := len(counts.FindAllString(s.Metrics(), -1)), strings.Count(s.Log(), "blocked by"); series > 110 || lines > 500 {
		t.Fatalf("it made %d series and %d lines", series, lines)
	}
}

func TestOtherNodesPodsMakeNoRulesHere(t *testing.T) {
	s := newScene(t)
	other := s.Cluster.Join(1)[0]
	other.RunPod(harness.PodWithRole("far", "friend")).AwaitReach(s.server.Pod)
	harness.Mentions(t, s.Sh("nft list table inet weave-policy"), "default/friends")
	harness.Omits(t, other.Sh("nft list table inet weave-policy"), "default/friends")
	// A network on another bridge is none of its business.
	side := harness.Conf(`"name": "side", "bridge": "side", "ipam": {"subnet": "10.1.0.0/24"}`)
	s.Attach(side).AwaitReach(s.Attach(side))
	s.WantHealthy()
}

func TestTheFirstPolicyComesAndGoesWithoutLosingOthersPackets(t *testing.T) {
	c := harness.NewCluster(t)
	c.SetNamespace("red", harness.Labels{})
	m := c.Join(1)[0]
	client, server := m.RunPod(harness.PodWithRole("client", "none")), m.RunPod(harness.PodWithRole("server", "none"))
	client.AwaitReach(server.Pod)
	var stops []func() (int, int)
	for range 4 {
		stops = append(stops, client.SendBursts(server.Pod))
	}
	for range 40 {
		c.ApplyPolicy("red", "deny", harness.DenyAll)
		m.AwaitPolicies(1)
		c.Do("DELETE", harness.PoliciesPath("red")+"/deny", "")
		m.AwaitPolicies(0)
	}
	for _, stop := range stops {
		_, lost := stop()
		harness.Equal(t, "the bursts with a loss", lost, 0)
	}
}
