//go:build e2e

package cluster

import (
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestATunnelThatPassesOnlyPingsFailsWithAFilterStandingInForTheNIC(t *testing.T) {
	c := harness.NewCluster(t)
	broken, firewalled := c.PlugIn().Register(), c.PlugIn().Register()
	// The inner protocol, past the UDP, VXLAN and Ethernet headers.
	broken.Sh(`nft 'add table inet nic; add chain inet nic out { type filter hook postrouting priority 0; }
		add rule inet nic out udp dport 6784 @th,312,8 { 6, 17 } drop'`)
	firewalled.Sh("iptables -A INPUT -i weave-vxlan -p tcp -m conntrack --ctstate NEW -j DROP") // as ufw does
	c.AwaitMesh(broken.StartAgent(), firewalled.StartAgent())
	awaitConnection(broken, "failed      fastdp")
	broken.Weave("doctor").Exits(1, "pings pass, but TCP does not", "ethtool -K weave-vxlan tx-checksum-ip-generic off")
	broken.Sh("nft delete table inet nic")
	awaitConnection(broken, "established")
}

func tunnelConnections(m *harness.Member) int {
	return strings.Count(m.Sh("cat /proc/net/nf_conntrack"), "dport=6784")
}

func TestTheTunnelsOwnPacketsAreNotTracked(t *testing.T) {
	for _, underlay := range []string{"172.30.0.", "fd00:30::"} {
		t.Run(underlay, func(t *testing.T) {
			c := harness.NewCluster(t, harness.DualRange)
			for _, last := range []string{"1", "2"} {
				m := c.PlugIn()
				m.Addr = underlay + last
				m.Register()
			}
			nodes := c.Members
			c.AwaitMesh(nodes[0].StartAgent(), nodes[1].StartAgent())
			client, server := nodes[0].AddPod(), nodes[1].AddPod()
			for range 50 {
				client.ReachPod(server)
			}
			from, to := client.Connect(server, server.Addrs[0])
			for _, m := range nodes {
				m.Eventually("it has checked its counters under load", func() bool {
					m.Must(harness.Stream(from, to, 64<<20))
					return m.Report().Count("established") == 1
				})
			}
			client.ReachPod(server)
			for _, m := range nodes {
				harness.Mentions(t, m.Sh("cat /proc/net/nf_conntrack"), server.Addrs[0].String())
				harness.Equal(t, "the entries for outer packets", tunnelConnections(m), 0)
			}
		})
	}
}

func TestAFirewallThatAdmitsOnlyNewConnectionsGetsThemTracked(t *testing.T) {
	c := harness.NewCluster(t)
	for _, chain := range []string{"INPUT", "OUTPUT"} {
		m := c.PlugIn().Register()
		m.Sh(`iptables -A %[1]s -p udp --dport 6784 -m conntrack --ctstate NEW -j ACCEPT
			iptables -A %[1]s -p udp --dport 6784 -j DROP`, chain)
		m.StartAgent()
	}
	c.AwaitMesh(c.Members...)
	client, server := c.Members[0].AddPod(), c.Members[1].AddPod()
	client.AwaitReach(server)
	wantNoLoss := client.WatchTraffic(server)
	for _, m := range c.Members {
		m.StopAgent()
		m.StartAgent().AwaitReady()
		harness.Equal(t, "the lines about it", strings.Count(m.Log(), "only those in the conntrack state NEW"), 1)
	}
	wantNoLoss()
}
