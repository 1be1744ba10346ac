//go:build e2e

package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestAnIPBlockOfTheNodesAdmitsThem(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	for range 3 {
		m := c.PlugIn().Register()
		c.Do("PATCH", "/api/v1/nodes/"+m.Name+"/status",
			`[{"op": "add", "path": "/status/addresses/-", "value": {"type": "InternalIP", "address": "fd00:30::%d"}}]`, m.Index)
		m.StartAgent()
	}
	c.AwaitMesh(c.Members...)
	home, allowed, excepted := c.Members[0], c.Members[1], c.Members[2]
	server, neighbour := home.RunPod(harness.PodWithRole("server", "server")), allowed.RunPod(harness.PodWithRole("neighbour", "none"))
	c.ApplyPolicy("default", "nodes", `{"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{"from": [
		{"ipBlock": {"cidr": "172.30.0.0/24", "except": ["172.30.0.3/32"]}},
		{"ipBlock": {"cidr": "fd00:30::/64", "except": ["fd00:30::3/128"]}}]}]}`)
	home.AwaitPolicies(1)
	allowed.Self().AwaitReach(server.Pod)
	excepted.Self().CannotReachPod(server.Pod)
	neighbour.CannotReachPod(server.Pod)
	// A NodePort, which the node that the client came through masquerades.
	allowed.Sh("iptables -t nat -A PREROUTING -p udp --dport 30053 -j DNAT --to %s:53", server.Addrs[0])
	c.TheSwitch().ReachPort(server.Pod, 53, allowed.Addr+"#30053")

	home.Weave("explain", allowed.Addr, "default/server", "80").Exits(0, "allowed: node node2")
	home.Weave("explain", excepted.Addr, "default/server", "80").Exits(1, "denied: node node3")
	home.Eventually("the log names the Node", func() bool { return strings.Contains(home.Log(), "from=node:node3 to=default/server") })
}

func TestAPodIsKnownToOtherNodesBeforeItsStatusHasItsAddress(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes := c.Join(2)
	server := nodes[0].RunPod(harness.PodWithRole("server", "server"))
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	nodes[0].AwaitPolicies(1)
	start := func(role string) harness.KubePod {
		p := c.CreatePod(*harness.OnNode(nodes[1].Name, harness.PodWithRole(role, role)))
		p.Pod = nodes[1].AddPod(p.Args(""))
		return p
	}
	outsider, friend := start("outsider"), start("friend")
	friend.AwaitReach(server.Pod)
	outsider.CannotReachPod(server.Pod)
	nodes[0].Weave("explain", "default/friend", "default/server", "80").Exits(0)

	wantNoLoss := friend.WatchTraffic(server.Pod)
	c.SetPodIPs("default", "friend", friend.Addrs)
	nodes[0].Eventually("the pod has left the report", func() bool {
		report := string(c.Do("GET", "/apis/weave-cni.internal/v1/addressreports/node2", ""))
		return strings.Contains(report, outsider.UID) && !strings.Contains(report, friend.UID)
	})
	wantNoLoss()
}

func TestTheNodeThatOwnsAnAddressDecidesWhoHoldsIt(t *testing.T) {
	s := newScene(t)
	other := s.Cluster.Join(1)[0]
	far := other.RunPod(harness.PodWithRole("far", "friend"))
	far.AwaitReach(s.server.Pod)
	impostor := func(node, role string, addrs []netip.Addr) {
		name := fmt.Sprint(role, "-on-", node)
		s.Cluster.CreatePod(*harness.OnNode(node, harness.PodWithRole(name, role)))
		s.Cluster.SetPodIPs("default", name, addrs)
	}
	impostor(other.Name, "none", s.server.Addrs)
	impostor(other.Name, "friend", s.outsider.Addrs)
	impostor(s.Name, "none", far.Addrs)
	other.RunPod(harness.PodWithRole("last", "friend")).AwaitReach(s.server.Pod) // so all of those are in force
	far.ReachPod(s.server.Pod)
	s.friend.ReachPod(s.server.Pod)
	s.outsider.ReachPod(far.Pod)
	s.outsider.CannotReachPod(s.server.Pod)
}

func TestAPodmanContainerIsNotHeldBack(t *testing.T) {
	s := newScene(t)
	container := s.AddPod("CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAME=friend")
	container.AwaitReach(s.outsider.Pod)
	container.CannotReachPod(s.server.Pod)
}
