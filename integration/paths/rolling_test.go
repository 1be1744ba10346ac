//go:build e2e

package paths

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

func TestEncryptionGoesOnChangesAndGoesOffUnderTraffic(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	c.PlugIn().Register().UseLegacyIPTables()
	plugIn(c)
	plugIn(c)
	checkRollingUpdates(t, c, "1-2:vxlan 1-3:vxlan")
}

func TestTheKernelsWireGuardGoesOnChangesAndGoesOffInAGuest(t *testing.T) {
	harness.InGuest(t, func(t *testing.T) {
		c := harness.NewCluster(t, harness.DualRange)
		plugIn(c)
		plugIn(c)
		checkRollingUpdates(t, c, "1-2:vxlan")
	})
}

func checkRollingUpdates(t *testing.T, c *harness.Cluster, inClear string) {
	for _, m := range c.Members {
		m.StartAgent()
	}
	c.AwaitMesh(c.Members...)
	first, second := c.Members[0], c.Members[1]
	client, server, wire := first.AddPod(), second.AddPod(), c.Capture()
	first.ForwardNodePort(server)
	flows := first.NewFlows().AddEveryKind(client, server).AddNodePort(c.TheSwitch(), server, first.Addr, "fd00:30::1")
	if harness.IsGuest() { // as kube-proxy's IPVS mode does
		first.Sh(`ip address add 172.30.0.101/32 dev eth0; iptables -t nat -I PREROUTING -d 172.30.0.101 -j RETURN
			sysctl -qw net.ipv4.vs.conntrack=1; ipvsadm -A -t 172.30.0.101:%d; ipvsadm -a -t 172.30.0.101:%[1]d -m -r %s:8080`,
			harness.NodePort, server.Addrs[0])
		flows.AddNodePort(c.TheSwitch(), server, "172.30.0.101")
	}
	wantOnWire(t, wire, flows, "before encryption", inClear)
	roll := func(what, path string, env ...string) {
		t.Helper()
		for _, m := range c.Members {
			m.Restart(env...)
			flows.Await(fmt.Sprint(what, ", after ", m.Name))
		}
		c.AwaitPaths(path)
	}

	roll("as encryption goes on", harness.Encrypted, harness.Password, harness.Optional)
	wantOnWire(t, wire, flows, "with encryption optional", "")
	first.Weave("doctor").Exits(0, "WEAVE_ENCRYPTION=required")
	harness.Equal(t, "whether it is wireguard-go", first.Report().Encryption.Userspace, !harness.IsGuest())
	checkOldPodsCope(t, client, server, second.AddPod())

	roll("as the password changes", harness.Encrypted, harness.NewPassword, harness.OldPassword)
	first.Weave("doctor").Exits(0, "the previous password still lets a node join")
	roll("as the old password goes", harness.Encrypted, harness.NewPassword)
	wire.WantSecret("while the password changed")

	first.Restart(harness.NewPassword, harness.Off)
	first.AwaitPath(second, harness.Encrypted)
	flows.Await("with one node off")
	wire.WantSecret("while the others required encryption")
	for _, m := range c.Members[1:] {
		m.Restart(harness.NewPassword, harness.Off)
		flows.Await("as encryption goes off")
	}
	c.AwaitPaths("vxlan")
	for _, m := range c.Members {
		m.Eventually(m.Name+" has nothing left of encryption", func() bool {
			return !strings.Contains(m.Sh("ip link; iptables-save"), "weave-wg") && m.Link("weave").MTU == 1450
		})
	}
	first.Restart() // it has been told, so it needs neither variable any more
	harness.Omits(t, first.Sh("nft list ruleset"), "weave-wg")
	wantOnWire(t, wire, flows, "after encryption", inClear)
}

// checkOldPodsCope takes two pods that have the MTU of VXLAN, and one that has WireGuard's.
func checkOldPodsCope(t *testing.T, old, oldToo, young *harness.Pod) {
	harness.Equal(t, "the MTUs", old.Sh("cat /sys/class/net/eth0/mtu")+" "+young.Sh("cat /sys/class/net/eth0/mtu"), "1450 1440")
	for _, to := range []*harness.Pod{oldToo, young} {
		for _, addr := range to.Addrs {
			near, far := old.Connect(to, addr)
			old.Node.Must(harness.Stream(near, far, 256<<10))
			old.Node.Must(harness.Stream(far, near, 256<<10))
			harness.Equal(t, "a datagram's size", old.Datagram(to, addr, 4096), 4096)
		}
	}
	for _, c := range []struct {
		from, to *harness.Pod
		size     int
	}{{old, oldToo, 1450 - 28}, {young, old, 1440 - 28}} {
		listener, text := c.to.JoinGroupOf(c.from), strings.Repeat("x", c.size)
		c.from.SendText(harness.MulticastPort, text, harness.MulticastGroup, "255.255.255.255")
		old.Node.Must(listener.SetDeadline(time.Now().Add(harness.Timeout)))
		for arrived, buffer := 0, make([]byte, 2*c.size); arrived < 2; {
			n, err := listener.Read(buffer) // other flows use the group too
			old.Node.Must(err)
			arrived += strings.Count(string(buffer[:n]), text)
		}
		old.Node.Must(listener.Close())
	}
}

func TestOptionalKeepsAClearPathThatItCannotEncryptAndNeverStartsOne(t *testing.T) {
	c := harness.NewCluster(t)
	nodes, pods := startAll(c, nil, nil)
	c.AwaitPaths("vxlan")
	wire, flows := c.Capture(), nodes[0].NewFlows().AddEveryKind(pods[0], pods[1])
	unblock := c.DropOnSwitch("udp dport 6783")
	nodes[0].Restart(harness.Password, harness.Optional).AwaitConnection("node2", "vxlan (not encrypted: the peer has no encryption")
	nodes[1].Restart(harness.Password, harness.Optional)
	nodes[0].AwaitConnection("node2", "vxlan (not encrypted yet: there has been no handshake; if that lasts, a firewall drops UDP 6783)")
	nodes[0].Weave("doctor").Exits(0, "traffic to pods on node2 is in the clear")
	wantOnWire(t, wire, flows, "with the port blocked", "1-2:vxlan")
	unblock()
	c.AwaitPaths(harness.Encrypted)
	wantOnWire(t, wire, flows, "with the port open", "")

	unblock = c.DropOnSwitch("udp dport 6783")
	nodes[0].Restart(harness.Password, harness.Optional).AwaitConnection("node2", "a firewall drops UDP 6783")
	unblock()
	flows.Await("once the port is open again")
	wire.WantSecret("with the port blocked again")

	nodes[0].Sh("nft list table inet weave-encryption >/run/saved")
	// The way off for those who remove the password in the same step.
	for _, m := range nodes {
		m.Restart(harness.Off)
		flows.Await("as encryption goes off")
	}
	nodes[0].Sh("nft -f /run/saved") // as a host's firewall does that was saved meanwhile
	nodes[0].Eventually("the old guard is gone", func() bool { return !strings.Contains(nodes[0].Sh("nft list tables"), "encryption") })
	wantOnWire(t, wire, flows, "after encryption", "1-2:vxlan")
}
