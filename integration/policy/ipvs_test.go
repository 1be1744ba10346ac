//go:build e2e

package policy

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

func TestPolicyHoldsUnderIPVSAndAStandInForASmallKernelSaysItCannotInAGuest(t *testing.T) {
	harness.InGuest(t, func(t *testing.T) {
		c := harness.NewCluster(t, harness.DualRange)
		nodes := c.Join(2)
		home := nodes[0]
		server, open := home.RunPod(harness.PodWithRole("server", "server")), home.RunPod(harness.PodWithRole("open", "none"))
		toServer, toOpen := c.CreateService("server", home.Name, server.Addrs, 53), c.CreateService("open", home.Name, open.Addrs, 53)
		toTunnel := c.CreateService("tunnel", home.Name, []netip.Addr{netip.MustParseAddr(home.Addr)}, harness.VXLANPort)
		// Kubespray sets a clusterCIDR, and kubeadm need not.
		home.StartKubeProxy("--proxy-mode=ipvs", "--cluster-cidr=10.32.0.0/12,fd00:32::/64")
		nodes[1].StartKubeProxy("--proxy-mode=ipvs")
		var friends, jailed []harness.KubePod
		for _, m := range nodes {
			friends = append(friends, m.RunPod(harness.PodWithRole("friend-"+m.Name, "friend")))
			jailed = append(jailed, m.RunPod(harness.PodWithRole("jailed-"+m.Name, "jailed")))
		}
		outsiders := []harness.KubePod{open, nodes[1].RunPod(harness.PodWithRole("outsider", "none"))}
		for i, m := range nodes {
			for family := range 2 {
				outsiders[i].AwaitPort(server.Pod, toServer.Addrs[family]+"#53")
				jailed[i].AwaitPort(open.Pod, toOpen.Addrs[family]+"#53")
			}
			harness.Mentions(t, m.Sh("ipvsadm -Ln"), toServer.Addrs[0]+":53", toServer.Addrs[1]+"]:53", toTunnel.Addrs[0]+":53")
		}
		home.Sh("sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth0.rp_filter=0")
		outside, nodePort := c.TheSwitch(), netip.AddrPortFrom(netip.MustParseAddr(home.Addr), uint16(toServer.NodePort))
		outside.AwaitPort(server.Pod, fmt.Sprintf("%s#%d", home.Addr, toServer.NodePort))
		wantArrivals(server, 53, "[forged]", func() { sendAs(outside, friends[1].Addrs[0], nodePort, "forged") })

		c.ApplyPolicy("default", "friends", harness.FromFriends)
		c.ApplyPolicy("default", "jail", `{"podSelector": {"matchLabels": {"role": "jailed"}}, "policyTypes": ["Egress"]}`)
		for i, m := range nodes {
			m.AwaitPolicies(2)
			wantArrivals(server, 53, "[]", func() { outsiders[i].SendOnce(53, toServer.Addrs...) })
			wantArrivals(open, 53, "[]", func() { jailed[i].SendOnce(53, toOpen.Addrs...) })
			m.Weave("explain", outsiders[i].String(), server.String(), "53/UDP").Exits(1, "denied")
			for family, addr := range toServer.Addrs {
				harness.Equal(t, "the source", friends[i].ReachPort(server.Pod, 53, addr+"#53"), friends[i].Addrs[family].String())
				wantStream(friends[i], server, addr)
			}
			// A Service whose endpoint is a tunnel lets no pod into it.
			wantArrivals(server, 9, "[]", func() {
				outsiders[i].SendIntoTunnel(toTunnel.Addrs[0], 53, home.Name, harness.UDPPacket(friends[1].Addrs[0], server.Addrs[0], "in"))
			})
		}
		wantArrivals(server, 53, "[]", func() {
			outside.SendOnce(toServer.NodePort, home.Addr)
			sendAs(outside, friends[1].Addrs[0], nodePort, "forged")
		})
		for _, addr := range toServer.Addrs {
			home.Self().ReachPort(server.Pod, 53, addr+"#53")
			server.ReachPort(server.Pod, 53, addr+"#53")
		}
		home.Self().ReachPod(server.Pod)
		home.Sh("(echo flush ruleset; nft list table inet weave-policy) >/run/saved; nft --check -f /run/saved")
		checkKernelWithoutFIB(home, open, server, toServer)
	})
}

// checkKernelWithoutFIB wants an agent that cannot judge IPVS to say so, and to judge all else.
func checkKernelWithoutFIB(m *harness.Member, outsider, server harness.KubePod, service harness.Service) {
	m.T.Log("a table that another program owns stands in for a kernel without nftables' fib")
	m.StopAgent()
	m.HoldTables("inet weave-trial")
	m.StartAgent().AwaitCondition("True PolicyBypassed")
	m.AwaitEvent("PolicyBypassed")
	outsider.ReachPort(server.Pod, 53, service.Addrs[0]+"#53")
	outsider.CannotReachPod(server.Pod)
	m.Cluster.Members[1].Weave("explain", outsider.String(), server.String(), "53/UDP").Exits(0, "only through a Service")
	m.Weave("doctor").Exits(1, "traffic to Services gets round NetworkPolicy")
}

// wantArrivals compares what reaches a port of the pod once send has run.
func wantArrivals(p harness.KubePod, port int, want string, send func()) {
	p.Node.T.Helper()
	listener := p.ListenUDP(port)
	defer listener.Close()
	send()
	harness.Equal(p.Node.T, "what reached "+p.Name, fmt.Sprint(harness.Drain(listener, time.Second)), want)
}

func wantStream(client, server harness.KubePod, addr string) {
	client.Node.T.Helper()
	listener := server.ListenTCP(53)
	defer listener.Close()
	from, err := client.Dial("tcp", addr, 53, harness.Timeout)
	client.Node.Must(err)
	defer from.Close()
	to, err := listener.Accept()
	client.Node.Must(err)
	defer to.Close()
	client.Node.Must(harness.Stream(from, to, 1<<18))
	client.Node.Must(harness.Stream(to, from, 1<<18))
}

// sendAs sends one datagram with a source address that is not the sender's.
func sendAs(sender *harness.Pod, source netip.Addr, to netip.AddrPort, text string) {
	n := sender.Node
	harness.SwitchSh(n.T, "ip address add %s dev lo", source)
	defer harness.SwitchSh(n.T, "ip address delete %s/32 dev lo", source)
	sender.Do(func() {
		conn, err := net.DialUDP("udp", &net.UDPAddr{IP: source.AsSlice()}, net.UDPAddrFromAddrPort(to))
		n.Must(err)
		defer conn.Close()
		_, err = conn.Write([]byte(text))
		n.Must(err)
	})
}
