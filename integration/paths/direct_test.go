//go:build e2e

package paths

import (
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestDirectRoutingComesAndGoesWithWhatTheLinkCarries(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes, pods := startAll(c, nil, nil)
	c.AwaitPaths("vxlan")
	a, b, wire := nodes[0], nodes[1], c.Capture()
	a.ForwardNodePort(pods[1])
	flows := a.NewFlows().AddEveryKind(pods[0], pods[1]).AddNodePort(c.TheSwitch(), pods[1], a.Addr, "fd00:30::1")
	const advice = "direct routing would work"
	a.Weave("doctor").Exits(0, advice, "WEAVE_DIRECT_ROUTING=1")
	allow := c.DropOnSwitch("iifname node2 ip saddr 10.32.0.0/12") // as a cloud does
	harness.Omits(t, a.Weave("doctor").Exits(0).Stdout, advice)

	for _, m := range nodes {
		m.Restart(harness.Direct)
	}
	a.AwaitConnection("node2", "vxlan (not direct: probes from pod addresses do not pass on the link)")
	b.AwaitConnection("node1", "vxlan (not direct")
	wantOnWire(t, wire, flows, "while the link drops pods' addresses", "1-2:vxlan")
	allow()
	c.AwaitPaths("direct")
	wantOnWire(t, wire, flows, "once it does not", "1-2:direct 1-2:vxlan") // multicast keeps to the tunnel
	harness.Mentions(t, a.Metrics(), `weave_connections{encryption="",path="direct",state="established",type="fastdp"} 1`)
	for i, addr := range pods[1].Addrs {
		harness.Equal(t, "the source of a node", a.Self().Reach(pods[1], addr), a.Report().Ranges[i].Gateway.String())
	}
	a.WantHealthy()
	wantNoForgery(t, c, pods[1], pods[0], a, b.AddPod())
	changes := a.Monitor(func() { a.Restart(harness.Direct).AwaitPath(b, "direct") })
	harness.Equal(t, "what a restart changes", strings.Join(changes, "\n"), "")
	state := func() string {
		return a.Sh("{ ip -6 route; ip neighbour show nud permanent; nft list tables; } | sort")
	}
	whole := state()
	for _, damage := range []string{
		"ip neighbour flush dev eth0 nud permanent", "ip -6 route flush proto 87", "nft delete table inet weave-paths",
	} {
		a.Sh("%s", damage)
		a.Eventually("it has repaired: "+damage, func() bool { return state() == whole })
	}
	wantSavedTablesToLoad(a)

	// Only node2 can tell that this direction fails, and only in one family.
	c.DropOnSwitch("iifname node2 ip6 saddr fd00:32::/64 ip6 daddr fd00:32::/64")
	c.AwaitPaths("vxlan")
	wantOnWire(t, wire, flows, "after the link has begun to drop them", "1-2:vxlan")
}

func TestPolicyAndItsGuardsHoldOnEveryPath(t *testing.T) {
	const trusted = "WEAVE_TRUSTED_SUBNETS=172.30.0.0/30, 172.30.0.3/32"
	c := harness.NewCluster(t, harness.DualRange, harness.Password, "WEAVE_PORT=7000")
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	for _, env := range [][]string{
		{trusted, harness.Direct}, {trusted, harness.Direct},
		{"EXTRA_ARGS=--trusted-subnets 172.30.0.0/30"}, {trusted, harness.Direct}, nil,
	} {
		plugIn(c).StartAgent(env...)
	}
	nodes, wire := c.Members, c.Capture()
	m := nodes[0].AwaitReady()
	nodes[4].AwaitReady().Label("weave-cni.internal/relay=true")
	relayed := plugIn(c)
	m.Separate(relayed)
	relayed.StartAgent()
	server := m.RunPod(harness.PodWithRole("server", "server"))
	local := m.RunPod(harness.PodWithRole("local", "none"))
	for peer, path := range map[*harness.Member]string{
		nodes[1]: "direct", nodes[2]: "vxlan", nodes[3]: harness.Encrypted, relayed: harness.Encrypted + " via node5",
	} {
		m.AwaitPath(peer, path)
		friend := peer.RunPod(harness.PodWithRole("friend-"+peer.Name, "friend"))
		outsider := peer.RunPod(harness.PodWithRole("outsider-"+peer.Name, "none"))
		friend.AwaitReach(server.Pod)
		outsider.AwaitReach(local.Pod)
		outsider.CannotReachPod(server.Pod)
		wantNoForgery(t, c, friend.Pod, server.Pod, m, outsider.Pod, local.Pod)
		wire.Clear()
		friend.SendText(9, harness.Marker, server.Addrs[0].String(), server.Addrs[1].String())
		friend.ReachPod(server.Pod)
		readable := map[string]string{"direct": "1-2:direct", "vxlan": "1-3:vxlan"}[path]
		harness.Equal(t, "what could be read on the path "+path, wire.Clear(), readable)
		listener := server.JoinGroupOf(friend.Pod)
		friend.SendOnce(harness.MulticastPort, harness.MulticastGroup)
		harness.Equal(t, "the copies of a multicast packet on the path "+path, len(harness.Drain(listener, harness.QuietPeriod)), 1)
		m.Must(listener.Close())
	}
	m.Weave("status").Exits(0, "TrustedSubnets: 172.30.0.0/30, 172.30.0.3/32")
	m.Weave("status", "connections").Exits(0, "172.30.0.3:7001", "172.30.0.4:7000")
	harness.Omits(t, m.Sh("ss -uln"), ":678")
	wantSavedTablesToLoad(m)

	m.StopAgent()
	m.Weave("uninstall", "--force").Exits(0)
	left := m.Sh("ip link; ip route; ip -6 route; ip neighbour show nud permanent; nft list ruleset; find /var/lib -type f")
	for _, trace := range []string{"weave", "WEAVE", "proto 87", "PERMANENT"} {
		harness.Omits(t, left, trace)
	}
}

// Policy judges every packet of a flow that is never answered, and the direct path's guard only the first.
func TestAOneWayFlowOutlivesTheSwitchToDirectRoutingUnderPolicy(t *testing.T) {
	c := harness.NewCluster(t)
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	nodes := c.Join(2)
	server, friend := nodes[0].RunPod(harness.PodWithRole("server", "server")), nodes[1].RunPod(harness.PodWithRole("friend", "friend"))
	friend.AwaitReach(server.Pod)
	listener := server.ListenUDP(9)
	conn, err := friend.Dial("udp", server.Addrs[0], 9, harness.Timeout)
	nodes[1].Must(err)
	defer conn.Close()
	wantArrival := func(path string) {
		nodes[0].AwaitPath(nodes[1], path)
		nodes[1].AwaitPath(nodes[0], path)
		_, err := conn.Write([]byte(path))
		nodes[1].Must(err)
		harness.Equal(t, "what arrived", strings.Join(harness.Drain(listener, harness.QuietPeriod), " "), path)
	}
	wantArrival("vxlan")
	for _, m := range nodes {
		m.Restart(harness.Direct)
	}
	wantArrival("direct")
}
