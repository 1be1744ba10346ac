//go:build e2e

package integration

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
)

const (
	denyAll     = `{"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}`
	fromFriends = `{"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"role": "friend"}}}]}]}`
	silence     = 300 * time.Millisecond
)

func role(name, value string) kubePod {
	return kubePod{Namespace: "default", Name: name, Labels: labels{"role": value}}
}

// A scene is a server that only its friend may reach, and a stranger, all on one node.
type scene struct {
	*member
	server, friend, stranger kubePod
}

func newScene(t *testing.T, env ...string) scene {
	m := newCluster(t, env...).join(1)[0]
	s := scene{m, m.run(role("server", "server")), m.run(role("friend", "friend")), m.run(role("stranger", "none"))}
	m.c.applyPolicy("default", "friends", fromFriends)
	m.awaitPolicies(1)
	return s
}

func (p *pod) cannotReachPod(other *pod) {
	p.n.t.Helper()
	for _, addr := range other.addrs {
		listener := other.listenUDP(0)
		p.shout(listener.LocalAddr().(*net.UDPAddr).Port, addr.String())
		equal(p.n.t, "what arrived from "+p.name, fmt.Sprint(drain(listener, silence)), "[]")
	}
}

func TestPolicyGivesEachPodItsOwnNumberForAName(t *testing.T) {
	c := newCluster(t)
	nodes := c.join(2)
	client := nodes[0].run(role("client", "client"))
	servers := map[int]kubePod{}
	for i, number := range []int{8000, 9000} {
		p := role(fmt.Sprint("server", i), "server")
		p.Ports = []containerPort{{Name: "dns", Number: number, Protocol: "UDP"}}
		servers[number] = nodes[1].run(p)
	}
	for _, spec := range []string{
		`{"podSelector": {}, "ingress": [{"ports": [{"port": "dns", "protocol": "UDP"}]}]}`,
		`{"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": "dns", "protocol": "UDP"}]}]}`,
	} {
		c.applyPolicy("default", "named", spec)
		nodes[0].awaitPolicies(1)
		nodes[1].awaitPolicies(1)
		for own, server := range servers {
			for number := range servers {
				_, err := client.send(server.pod, number, fmt.Sprintf("%s#%d", server.addrs[0], number), silence)
				equal(t, fmt.Sprint("whether ", number, " passes to the pod with ", own), err == nil, number == own)
			}
		}
		c.do("DELETE", policiesPath("default")+"/named", "")
		nodes[0].awaitPolicies(0)
		nodes[1].awaitPolicies(0)
	}
}

func TestPolicyLeavesANewPodNoWindow(t *testing.T) {
	c := newCluster(t, dualRange)
	c.setNamespace("red", labels{})
	m := c.join(1)[0]
	other := m.run(kubePod{Namespace: "red", Name: "other"})
	start := func(name string) *pod {
		return m.attach(conf(), c.createPod(kubePod{Namespace: "default", Name: name, Node: m.name}).args(""))
	}

	m.signalAgent(unix.SIGSTOP)
	start("with-no-policy").reachPod(other.pod)
	omits(t, m.sh("nft list tables"), "weave-policy")
	m.signalAgent(unix.SIGCONT)

	c.applyPolicy("default", "deny", denyAll)
	m.awaitPolicies(1)
	listener := other.listenUDP(9)
	for i := range 10 { // at once, and all through its admission
		p := start(fmt.Sprint("racing", i))
		for range 100 {
			p.shout(9, other.addrs[0].String(), other.addrs[1].String())
		}
	}
	m.stopAgent()
	late := start("while-it-is-down")
	late.shout(9, other.addrs[0].String(), other.addrs[1].String(), "255.255.255.255")
	other.cannotReachPod(late)
	m.startAgent().awaitPolicies(1)
	m.self().reachPod(late)
	late.reach(m.self(), m.addr)
	other.cannotReachPod(late)
	equal(t, "what they got out", len(drain(listener, time.Second)), 0)

	// A pod that no policy selects is admitted by its lease, before its status has an address.
	m.attach(conf(), c.createPod(kubePod{Namespace: "red", Name: "free", Node: m.name}).args("")).awaitReach(other.pod)
}

func TestPolicyLetsOnlyJoinedGroupsReachAnIsolatedPod(t *testing.T) {
	s := newScene(t, dualRange)
	listener, open := s.server.listenUDP(9), s.friend.listenUDP(9)
	solicited := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(solicited[13:], s.server.addrs[1].AsSlice()[13:])
	// To a group on the link, a pod speaks from its link-local address unless it is told otherwise.
	shout := func(from netip.Addr, port int, groups ...netip.Addr) {
		s.stranger.do(func() {
			link, err := net.InterfaceByName("eth0")
			s.must(err)
			conn, err := net.ListenUDP("udp6", &net.UDPAddr{IP: from.AsSlice()})
			s.must(err)
			defer conn.Close()
			for _, g := range groups {
				_, err := conn.WriteToUDPAddrPort([]byte(g.String()), netip.AddrPortFrom(g.WithZone(strconv.Itoa(link.Index)), uint16(port)))
				s.must(err)
			}
		})
	}
	for _, from := range []netip.Addr{s.stranger.addrs[1], netip.IPv6Unspecified()} {
		shout(from, 9, netip.IPv6LinkLocalAllNodes(), netip.AddrFrom16(solicited))
	}
	equal(t, "what the isolated pod heard", fmt.Sprint(drain(listener, silence)), "[]")
	equal(t, "what another did", fmt.Sprint(drain(open, silence)), "[ff02::1]")

	var member *net.UDPConn
	mDNS := netip.MustParseAddrPort("[ff02::fb]:5353")
	s.server.do(func() {
		link, err := net.InterfaceByName("eth0")
		s.must(err)
		member, err = net.ListenMulticastUDP("udp6", link, net.UDPAddrFromAddrPort(mDNS))
		s.must(err)
	})
	defer member.Close()
	shout(netip.IPv6Unspecified(), int(mDNS.Port()), mDNS.Addr())
	equal(t, "what it heard of a group that it joined", fmt.Sprint(drain(member, time.Second)), "[ff02::fb]")
}

func TestPolicyOutranksAnotherProgramsAccept(t *testing.T) {
	s := newScene(t)
	s.sh("iptables -I FORWARD -j ACCEPT; iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to %s", s.server.addrs[0])
	s.stranger.cannotReachPod(s.server.pod)
	if _, err := s.stranger.send(s.server.pod, 53, "10.96.0.10#53", silence); err == nil {
		t.Fatal("a stranger gets through by way of a Service")
	}
	s.friend.reachPort(s.server.pod, 53, "10.96.0.10#53")
	s.server.reachPod(s.stranger.pod) // and its answer passes
}

func TestPolicyDropsForgedAndTaggedFrames(t *testing.T) {
	s := newScene(t, dualRange)
	listener, server := s.server.listenUDP(9), s.server.addrs[0]
	everyone, ip, vlan0 := []byte{255, 255, 255, 255, 255, 255}, []byte{8, 0}, []byte{0x81, 0, 0, 0, 8, 0}
	s.friend.inject(slices.Concat(s.server.mac(), s.friend.mac(), ip, udpPacket(s.friend.addrs[0], server, "honest")))
	for _, to := range [][]byte{s.server.mac(), s.link("weave").MAC, everyone} {
		for _, frame := range map[string][]byte{
			"another's address": slices.Concat(s.stranger.mac(), ip, udpPacket(s.friend.addrs[0], server, "address")),
			"and its MAC":       slices.Concat(s.friend.mac(), ip, udpPacket(s.friend.addrs[0], server, "MAC")),
			"the node's":        slices.Concat(s.stranger.mac(), ip, udpPacket(s.report().Ranges[0].Gateway, server, "node")),
			"VLAN 0":            slices.Concat(s.stranger.mac(), vlan0, udpPacket(s.stranger.addrs[0], server, "tag")),
			"two tags":          slices.Concat(s.stranger.mac(), []byte{0x88, 0xa8, 0, 0}, vlan0, udpPacket(s.stranger.addrs[0], server, "tags")),
			"its own":           slices.Concat(s.stranger.mac(), ip, udpPacket(s.stranger.addrs[0], server, "own")),
		} {
			s.stranger.inject(slices.Concat(to, frame))
		}
	}
	s.stranger.shout(9, "255.255.255.255", "10.47.255.255", "224.0.0.1")
	equal(t, "what arrived", fmt.Sprint(drain(listener, time.Second)), "[honest]")

	// Nor can it draw off the friend's traffic, or speak from that one's IPv6 address.
	s.stranger.inject(slices.Concat(everyone, s.friend.mac(), ip, udpPacket(s.stranger.addrs[0], server, "")))
	omits(t, s.sh("bridge fdb | grep %s", s.friend.mac()), s.portOf(s.stranger.pod))
	s.friend.reachPod(s.server.pod)
	s.stranger.sh("sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv6.conf.eth0.ndisc_notify=1; ip address add %s dev eth0; ip address add %s dev eth0 nodad; ip link set eth0 address %s",
		s.friend.addrs[0], s.friend.addrs[1], s.stranger.mac())
	s.stranger.sh("ip neighbour replace %s lladdr %s dev eth0; ping -c 1 -W 0.2 -I %s %[1]s && exit 1; true", s.server.addrs[1], s.server.mac(), s.friend.addrs[1])
	for _, addr := range s.friend.addrs {
		mentions(t, s.server.sh("ip neighbour show %s", addr), s.friend.mac().String())
	}

	member := s.server.joinGroup()
	s.run(role("speaker", "none")).shout(groupPort, group)
	equal(t, "the multicast that arrived", len(drain(member, time.Second)), 1)
}

func (n *node) portOf(p *pod) string {
	links := n.links()
	return links[slices.IndexFunc(links, p.owns)].Name
}

func TestPolicyConvergesAfterABrokenWatchAndAFlush(t *testing.T) {
	s := newScene(t)
	mend := s.cutOff("reject with tcp reset")
	s.c.relabel(podsPath("default")+"/friend", labels{})
	s.c.relabel(podsPath("default")+"/stranger", labels{"role": "friend"})
	s.sh("ss -K dport = :6443 >/dev/null 2>&1 || true") // or its next packet ends the connection
	s.awaitProblem("cannot reach the Kubernetes API")
	s.friend.reachPod(s.server.pod)
	mend()
	s.stranger.awaitReach(s.server.pod)
	s.friend.cannotReachPod(s.server.pod)

	rules := func() string { return s.sh("nft -s list ruleset | grep -v '^#' | sort") }
	whole := rules()
	for _, command := range []string{
		"flush ruleset", "flush table inet weave-policy", "delete table bridge weave-policy", "flush map inet weave-policy ingress4",
		"insert rule inet weave-policy ingress accept", "add table inet weave-policy '{ flags dormant; }'",
	} {
		s.sh("nft %s", command)
		s.eventually("it has mended: "+command, func() bool { return rules() == whole })
		s.friend.cannotReachPod(s.server.pod)
	}
}

func TestPolicyHoldsThroughRestarts(t *testing.T) {
	s := newScene(t)
	listener, from, to := s.server.listenUDP(9), s.stranger.listenUDP(0), &net.UDPAddr{IP: s.server.addrs[0].AsSlice(), Port: 9}
	done := make(chan struct{})
	go func() {
		for err := error(nil); err == nil; time.Sleep(100 * time.Microsecond) {
			_, err = from.WriteTo([]byte("stranger"), to)
		}
		close(done)
	}()
	losses, refusals := s.friend.pingAll(s.server.pod), s.friend.dialAll(s.server.pod)
	for range 5 {
		s.stopAgent()
		s.startAgent().awaitPolicies(1)
	}
	equal(t, "the friend's lost pings", losses(), 0)
	equal(t, "its new connections that failed", refusals(), 0)
	s.must(from.Close())
	<-done
	equal(t, "what the stranger got through", len(drain(listener, silence)), 0)

	s.stopAgent()
	s.startAgent("EXPECT_NPC=0").awaitReady()
	s.stranger.reachPod(s.server.pod)
	s.weave("explain", "default/stranger", "default/server", "80").exits(0, "EXPECT_NPC=0")
}

func TestPolicySaysWhatItDeniesAndWhy(t *testing.T) {
	s := newScene(t)
	s.weave("explain", "default/stranger", "default/server", "53/udp").exits(1,
		"denied: default/stranger (", "port 53/UDP", "egress   allowed: no policy isolates default/stranger", "ingress  denied: no rule matches in default/friends")
	s.weave("explain", s.friend.addrs[0].String(), "default/server", "80", "--json").exits(0, `"allowed": true`, `"default/friends"`)
	s.weave("explain", s.addr, "default/server", "80").exits(0, "its own node")
	s.weave("explain", "default/friend", "10.96.0.10", "80").exits(0, "for a Service, ask about a pod")
	s.weave("explain", "default/nobody", "default/server", "80").exits(2, "default/nobody")
	s.weave("explain", "default/friend", "default/server", "80/ICMP").exits(2, "TCP, UDP or SCTP")
	s.weave("explain", "default/friend", "default/server").exits(2, "FROM TO PORT")

	s.stranger.shout(53, s.server.addrs[0].String())
	s.eventually("it is counted", func() bool {
		return strings.Contains(s.metrics(), `weavenpc_blocked_connections_total{dport="53",protocol="udp"} 1`)
	})
	s.eventually("and logged", func() bool {
		return strings.Contains(s.log(), fmt.Sprintf("to %s:53 blocked by Weave NPC direction=ingress from=default/stranger to=default/server", s.server.addrs[0]))
	})
	const scan = 5000
	for port := range scan {
		s.stranger.shout(1000+port, s.server.addrs[0].String())
	}
	counts := regexp.MustCompile(`(?m)^weavenpc_blocked_connections_total\S* (\d+)$`)
	s.eventually("a port scan is counted", func() bool {
		total := 0
		for _, match := range counts.FindAllStringSubmatch(s.metrics(), -1) {
			count, _ := strconv.Atoi(match[1])
			total += count
		}
		return total == scan+1
	})
	if series, lines := len(counts.FindAllString(s.metrics(), -1)), strings.Count(s.log(), "blocked by"); series > 110 || lines > 500 {
		t.Fatalf("it made %d series and %d lines", series, lines)
	}
}

func TestPolicyOfOtherNodesPodsMakesNoRulesHere(t *testing.T) {
	s := newScene(t)
	other := s.c.join(1)[0]
	other.run(role("far", "friend")).awaitReach(s.server.pod)
	mentions(t, s.sh("nft list table inet weave-policy"), "default/friends")
	omits(t, other.sh("nft list table inet weave-policy"), "default/friends")
	// A network on another bridge is none of its business.
	side := conf(`"name": "side", "bridge": "side", "ipam": {"subnet": "10.1.0.0/24"}`)
	s.attach(side).awaitReach(s.attach(side))
	s.wantHealthy()
}
