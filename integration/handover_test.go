//go:build e2e

package integration

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestPolicyGivesNothingToTheNextHolderOfAnAddress(t *testing.T) {
	for _, name := range []string{"heir", "friend"} { // as a StatefulSet reuses names
		t.Run(name, func(t *testing.T) {
			s := newScene(t, dualRange)
			s.friend.reachPod(s.server.pod)
			both := fmt.Sprintf("IP=%s,%s", s.friend.addrs[0], s.friend.addrs[1])
			listener := s.friend.establish(s.server.pod)

			s.stopAgent()
			s.call("DEL", conf(), s.friend.pod).ok()
			heir := role(name, "none")
			heir.Node, heir.UID = s.name, "not-in-the-api-yet"
			heir.pod = s.attach(conf(), heir.args(both))
			equal(t, "what got through with no agent", heir.talk(s.server.pod, listener), 0)
			s.startAgent().awaitReady()
			equal(t, "and with no Pod", heir.talk(s.server.pod, listener), 0)
			s.eventually("it is held", func() bool { return len(s.report().Policy.Held) == 1 })

			s.signalAgent(unix.SIGSTOP) // so that the next ADD is over before its port is admitted
			s.call("DEL", conf(), heir.pod).ok()
			s.c.deletePod(s.friend)
			heir = s.c.createPod(heir)
			heir.pod = s.attach(conf(), heir.args(both))
			for _, addr := range heir.addrs { // a cache that has given up on the last holder would take no news
				s.server.sh("ip neighbour replace %s lladdr 02:00:00:00:00:01 dev eth0 nud stale", addr)
			}
			s.signalAgent(unix.SIGCONT)
			s.eventually("its neighbours know its MAC, unasked", func() bool { return strings.Count(s.server.sh("ip neighbour"), heir.mac().String()) >= 2 })
			s.self().reachPod(heir.pod)
			equal(t, "what its heir got through", heir.talk(s.server.pod, listener), 0)
		})
	}
}

// talk sends port 9 of the server the same flow each time, and returns how many packets arrive.
func (p *pod) talk(server *pod, listener *net.UDPConn) int {
	conn := p.listenUDP(5000)
	defer conn.Close()
	_, err := conn.WriteTo([]byte("hello"), &net.UDPAddr{IP: server.addrs[0].AsSlice(), Port: 9})
	p.n.must(err)
	return len(drain(listener, silence))
}

// establish leaves that flow tracked as answered, for longer than any test takes.
func (p *pod) establish(server *pod) (listener *net.UDPConn) {
	server.n.sh("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600")
	p.awaitReach(server)
	listener = server.listenUDP(9)
	equal(p.n.t, "what the first holder got through", p.talk(server, listener), 1)
	_, err := listener.WriteTo([]byte("answer"), &net.UDPAddr{IP: p.addrs[0].AsSlice(), Port: 5000})
	p.n.must(err)
	return listener
}

func TestPolicyFinishesWhatAnEarlierAgentHadYetToForget(t *testing.T) {
	s := newScene(t)
	listener, addr := s.friend.establish(s.server.pod), s.friend.addrs[0]
	s.stopAgent()
	s.sh("nft delete element bridge weave-policy ports4 '{ %s . %s }'", s.portOf(s.friend.pod), addr)
	s.call("DEL", conf(), s.friend.pod).ok()
	s.c.deletePod(s.friend)
	heir := s.c.createPod(*on(s.name, role("heir", "none")))
	heir.pod = s.attach(conf(), heir.args("IP="+addr.String()))
	s.startAgent().awaitPolicies(1)
	equal(t, "what its heir got through", heir.talk(s.server.pod, listener), 0)
}

func TestPolicyForgetsAnotherNodesPodWithItsConnections(t *testing.T) {
	c := newCluster(t)
	nodes := c.join(2)
	server, friend := nodes[0].run(role("server", "server")), nodes[1].run(role("friend", "friend"))
	c.applyPolicy("default", "friends", fromFriends)
	nodes[0].awaitPolicies(1)
	listener, addr := friend.establish(server.pod), friend.addrs[0]
	tracked := func() bool {
		nodes[0].enter()
		flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, netlink.FAMILY_V4)
		nodes[0].must(err)
		return slices.ContainsFunc(flows, func(f *netlink.ConntrackFlow) bool { return f.Forward.SrcPort == 5000 })
	}
	equal(t, "whether the server's node tracks it", tracked(), true)

	nodes[1].call("DEL", conf(), friend.pod).ok()
	c.deletePod(friend)
	nodes[0].eventually("it is forgotten", func() bool { return !tracked() })
	heir := c.createPod(*on(nodes[1].name, role("heir", "none")))
	heir.pod = nodes[1].attach(conf(), heir.args("IP="+addr.String()))
	nodes[1].self().awaitReach(heir.pod)
	equal(t, "what its heir got through", heir.talk(server.pod, listener), 0)
}
