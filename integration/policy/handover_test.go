//go:build e2e

package policy

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

func TestTheNextHolderOfAnAddressInheritsNothing(t *testing.T) {
	for _, name := range []string{"successor", "friend"} { // as a StatefulSet reuses names
		t.Run(name, func(t *testing.T) {
			s := newScene(t, harness.DualRange)
			s.friend.ReachPod(s.server.Pod)
			both := fmt.Sprintf("IP=%s,%s", s.friend.Addrs[0], s.friend.Addrs[1])
			listener := establish(s.friend.Pod, s.server.Pod)

			s.StopAgent()
			s.Call("DEL", harness.Conf(), s.friend.Pod).OK()
			successor := harness.PodWithRole(name, "none")
			successor.NodeName, successor.UID = s.Name, "not-in-the-api-yet"
			successor.Pod = s.Attach(harness.Conf(), successor.Args(both))
			harness.Equal(t, "what got through with no agent", talk(successor.Pod, s.server.Pod, listener), 0)
			s.StartAgent().AwaitReady()
			harness.Equal(t, "and with no Pod", talk(successor.Pod, s.server.Pod, listener), 0)
			s.Eventually("it is held", func() bool { return len(s.Report().Policy.Held) == 1 })

			s.HaltAgent(unix.SIGSTOP) // so that the next ADD is over before its host veth is admitted
			s.Call("DEL", harness.Conf(), successor.Pod).OK()
			s.Cluster.DeletePod(s.friend)
			successor = s.Cluster.CreatePod(successor)
			successor.Pod = s.Attach(harness.Conf(), successor.Args(both))
			for _, addr := range successor.Addrs { // a cache that has given up on the last holder would take no news
				s.server.Sh("ip neighbour replace %s lladdr 02:00:00:00:00:01 dev eth0 nud stale", addr)
			}
			s.ResumeAgent()
			s.Eventually("its neighbours know its MAC, unasked", func() bool {
				return strings.Count(s.server.Sh("ip neighbour"), successor.MAC().String()) >= 2
			})
			s.Self().ReachPod(successor.Pod)
			harness.Equal(t, "what its successor got through", talk(successor.Pod, s.server.Pod, listener), 0)
		})
	}
}

// talk sends port 9 of the server the same flow each time, and returns how many packets arrive.
func talk(p *harness.Pod, server *harness.Pod, listener *net.UDPConn) int {
	conn := p.ListenUDP(5000)
	defer conn.Close()
	_, err := conn.WriteTo([]byte("hello"), &net.UDPAddr{IP: server.Addrs[0].AsSlice(), Port: 9})
	p.Node.Must(err)
	return len(harness.Drain(listener, harness.QuietPeriod))
}

// establish leaves that flow tracked as answered, for longer than any test takes.
func establish(p *harness.Pod, server *harness.Pod) (listener *net.UDPConn) {
	server.Node.Sh("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600")
	p.AwaitReach(server)
	listener = server.ListenUDP(9)
	harness.Equal(p.Node.T, "what the first holder got through", talk(p, server, listener), 1)
	_, err := listener.WriteTo([]byte("answer"), &net.UDPAddr{IP: p.Addrs[0].AsSlice(), Port: 5000})
	p.Node.Must(err)
	return listener
}

func TestAgentFinishesAnEarlierAgentsConntrackFlush(t *testing.T) {
	s := newScene(t)
	listener, addr := establish(s.friend.Pod, s.server.Pod), s.friend.Addrs[0]
	s.StopAgent()
	s.Sh("nft delete element bridge weave-policy admitted4 '{ %s . %s }'", hostVethOf(s.Node, s.friend.Pod), addr)
	s.Call("DEL", harness.Conf(), s.friend.Pod).OK()
	s.Cluster.DeletePod(s.friend)
	successor := s.Cluster.CreatePod(*harness.OnNode(s.Name, harness.PodWithRole("successor", "none")))
	successor.Pod = s.Attach(harness.Conf(), successor.Args("IP="+addr.String()))
	s.StartAgent().AwaitPolicies(1)
	harness.Equal(t, "what its successor got through", talk(successor.Pod, s.server.Pod, listener), 0)
}

func TestAgentFlushesConntrackForAnotherNodesDeletedPod(t *testing.T) {
	c := harness.NewCluster(t)
	nodes := c.Join(2)
	server, friend := nodes[0].RunPod(harness.PodWithRole("server", "server")), nodes[1].RunPod(harness.PodWithRole("friend", "friend"))
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	nodes[0].AwaitPolicies(1)
	listener, addr := establish(friend.Pod, server.Pod), friend.Addrs[0]
	tracked := func() bool {
		nodes[0].Enter()
		flows, err := netlink.ConntrackTableList(netlink.ConntrackTable, netlink.FAMILY_V4)
		nodes[0].Must(err)
		return slices.ContainsFunc(flows, func(f *netlink.ConntrackFlow) bool { return f.Forward.SrcPort == 5000 })
	}
	harness.Equal(t, "whether the server's node tracks it", tracked(), true)

	nodes[1].Call("DEL", harness.Conf(), friend.Pod).OK()
	c.DeletePod(friend)
	nodes[0].Eventually("its conntrack entry is flushed", func() bool { return !tracked() })
	successor := c.CreatePod(*harness.OnNode(nodes[1].Name, harness.PodWithRole("successor", "none")))
	successor.Pod = nodes[1].Attach(harness.Conf(), successor.Args("IP="+addr.String()))
	nodes[1].Self().AwaitReach(successor.Pod)
	harness.Equal(t, "what its successor got through", talk(successor.Pod, server.Pod, listener), 0)
}
