//go:build e2e

package paths

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

var faults = []string{
	"ip link delete weave-wg", "ip link set weave-wg down", "ip link delete weave-wgflood", "ip address flush weave-wg",
	"ip route flush proto 87; ip -6 route flush proto 87", "nft flush ruleset", "nft flush ruleset; ip link delete weave-wg",
	"ip route replace $(ip route show dev weave-wg | cut -d' ' -f1 | head -n 1) via 172.30.0.2",
	"bridge fdb append 00:00:00:00:00:00 dev weave-flood dst 172.30.0.2",
}

func TestEncryptionFailsClosed(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes, pods := startAll(c, []string{harness.Password}, []string{harness.Password + "\r\n"})
	wire, flows := checkFailsClosed(t, c, pods, append(faults, "rm /run/wireguard/weave-wg.sock", "rm /var/lib/weave/encryption.json"))
	m := nodes[0]
	m.Weave("doctor").Exits(0, "stops whenever the agent does", "modprobe wireguard")
	wantSavedTablesToLoad(m)

	m.StopAgent()
	m.Weave("doctor").Exits(1, "carries the encrypted traffic itself")
	pods[0].CannotReachPod(pods[1])
	// As after a reboot, with the API away: the guard does not wait for it.
	m.Sh("nft flush ruleset")
	reconnect := m.CutOff("reject")
	m.StartAgent(harness.Password)
	m.Eventually("it is guarded", func() bool { return strings.Contains(m.Sh("nft list tables"), "weave-encryption") })
	m.Sh("ip route flush proto 87; ip -6 route flush proto 87")
	wantClearRefused(t, nodes[1], m, pods[1], pods[0])
	reconnect()
	flows.Await("after a restart")
	wire.WantSecret("with the agent dead or starting")
}

func TestTheKernelsWireGuardFailsClosedAndTalksToWireGuardGoInAGuest(t *testing.T) {
	harness.InGuest(t, func(t *testing.T) {
		c := harness.NewCluster(t, harness.DualRange, harness.Password)
		kernel, userspace := plugIn(c).StartAgent(), plugIn(c).UseWireGuardGo().StartAgent()
		pods := []*harness.Pod{kernel.AwaitReady().AddPod(), userspace.AwaitReady().AddPod()}
		harness.Equal(t, "the kinds of link", kernel.Link("weave-wg").Kind+" "+userspace.Link("weave-wg").Kind, "wireguard tuntap")
		wantSessionKeptOnAnotherPort(kernel, pods[0], pods[1])
		wire, flows := checkFailsClosed(t, c, pods, []string{
			"nft flush ruleset; ip link delete weave-wg", "wg set weave-wg peer $(wg show weave-wg peers) allowed-ips 10.0.0.0/8",
			"wg set weave-wg peer $(wg show weave-wg peers) remove",
		})
		kernel.WantHealthy()
		harness.Equal(t, "the addresses of its peer", kernel.Sh("wg show weave-wg allowed-ips | grep -c 10.0.0.0/8 || true"), "0")
		kernel.StopAgent()
		flows.Await("with the agent dead")
		wire.WantSecret("with the agent dead")
	})
}

// wantSessionKeptOnAnotherPort has the agent change WireGuard's port, as at the end of a move. A lost handshake would cost 5 s.
func wantSessionKeptOnAnotherPort(m *harness.Member, client, server *harness.Pod) {
	const handshakes = "wg show weave-wg latest-handshakes"
	m.Cluster.AwaitPaths(harness.Encrypted)
	client.AwaitReach(server)
	before := m.Sh("%s; sleep 1; wg set weave-wg listen-port 7000", handshakes)
	m.Eventually("the port is repaired", func() bool { return m.Sh("wg show weave-wg listen-port") == "6783" })
	client.AwaitReach(server)
	harness.Equal(m.T, "the last handshake", m.Sh(handshakes), before)
}

// checkFailsClosed does each fault to the first of two nodes while its agent is halted.
func checkFailsClosed(t *testing.T, c *harness.Cluster, pods []*harness.Pod, faults []string) (*harness.Wire, *harness.Flows) {
	m, peer, wire := c.Members[0], c.Members[1], c.Capture()
	c.AwaitPaths(harness.Encrypted)
	flows := m.NewFlows().AddEveryKind(pods[0], pods[1])
	for i, addr := range pods[1].Addrs {
		harness.Equal(t, "the source that a pod sees", pods[0].Reach(pods[1], addr), pods[0].Addrs[i].String())
		harness.Equal(t, "the source of a node", m.Self().Reach(pods[1], addr), m.Report().Ranges[i].Gateway.String())
	}
	for _, fault := range faults {
		m.HaltAgent(unix.SIGSTOP)
		m.Sh("%s", fault)
		time.Sleep(harness.QuietPeriod)
		m.ResumeAgent()
		flows.Await("after " + fault)
		m.Eventually("it has repaired: "+fault, func() bool {
			state := m.Sh("nft list tables; bridge fdb; ls /var/lib/weave")
			return strings.Count(state, "table inet weave-") == 3 && strings.Contains(state, "encryption.json") &&
				!strings.Contains(state, "dst 172")
		})
		wire.WantSecret("after " + fault)
	}
	wantNoForgery(t, c, pods[1], pods[0], m, pods[1], m.AddPod())
	wantClearRefused(t, peer, m, pods[1], pods[0])
	return wire, flows
}

// wantClearRefused sends what a node without encryption would, from an address that is a node's.
func wantClearRefused(t *testing.T, from, to *harness.Member, source, victim *harness.Pod) {
	t.Helper()
	listener := victim.ListenUDP(9)
	defer listener.Close()
	packet := harness.UDPPacket(source.Addrs[0], victim.Addrs[0], "in the clear")
	from.Cluster.InjectOnSwitch(to, from.VXLANPacket(to, packet))
	harness.Equal(t, "what came in the clear", fmt.Sprint(harness.Drain(listener, time.Second)), "[]")
}

// The forgeries above are worth sending only if they would arrive.
func TestWithoutEncryptionWhoeverForgesANodesAddressGetsIn(t *testing.T) {
	c := harness.NewCluster(t)
	nodes, pods := startAll(c, nil, nil)
	c.AwaitPaths("vxlan")
	listener := pods[0].ListenUDP(9)
	c.InjectOnSwitch(nodes[0], nodes[1].VXLANPacket(nodes[0], harness.UDPPacket(pods[1].Addrs[0], pods[0].Addrs[0], "forged")))
	harness.Equal(t, "what arrived", fmt.Sprint(harness.Drain(listener, time.Second)), "[forged]")
	left := nodes[0].Sh("ip link; nft list ruleset; ls /var/lib/weave") + c.API.Kubectl(t, "get node node1 -o yaml")
	for _, trace := range []string{"weave-wg", "weave-paths", "encryption", "direct", "detours"} {
		harness.Omits(t, left, trace)
	}
}

func TestEachObstacleToEncryptionIsNamed(t *testing.T) {
	c := harness.NewCluster(t)
	wire, password := c.Capture(), []string{harness.Password}
	nodes, pods := startAll(c, password, []string{harness.NewPassword}, password, nil)
	released := plugIn(c)
	released.Programs = harness.ReleasedDir()
	pods = append(pods, released.StartAgent().AwaitReady().AddPod())
	m := nodes[0]
	m.AwaitPath(nodes[2], harness.Encrypted)
	nodes[2].Sh("iptables -I INPUT -p udp --dport 6783 -j DROP")
	causes := map[string]string{
		"node2": "wrong password", "node3": "the node is down, or a firewall drops UDP 6783",
		"node4": "the peer has no encryption", "node5": "the peer has no encryption",
	}
	for peer, cause := range causes {
		m.AwaitConnection(peer, cause)
	}
	nodes[3].AwaitConnection("node1", "it requires encryption, and this node has none")
	m.Weave("doctor").Exits(1, "node2: wrong password", "node3: no answer", "node4: the peer has no encryption", "node5: the peer has no")
	m.Weave("status").Exits(0, "Encryption: enabled", "Connections: 4 (4 failed)")
	harness.Mentions(t, m.Metrics(), `weave_connections{encryption="yes",path="encrypted wireguard",state="failed",type="sleeve"} 1`,
		`weave_connections{encryption="",path="none",state="failed",type="fastdp"} 3`)
	for _, other := range []*harness.Pod{pods[1], pods[3], pods[4]} {
		pods[0].SendText(9, harness.Marker, other.Addrs[0].String(), harness.MulticastGroup)
		other.CannotReachPod(pods[0])
	}
	wire.WantSecret("towards peers without the password")

	everything := m.Log() + m.Weave("report", "--json").Stdout + m.Weave("doctor", "--json").Stdout + m.Metrics() +
		c.API.Kubectl(t, "get nodes,events,addressblocks,addressreports,multicastreports -A -o json") +
		m.Sh("nft list ruleset; find /var/lib /run/weave /etc/cni -type f -exec cat {} +")
	harness.Omits(t, everything, "correct horse")
	key := harness.Matches(`"privateKey":"([^"]+)"`, m.Sh("cat /var/lib/weave/encryption.json"))[0]
	harness.Equal(t, "the copies of the private key", strings.Count(everything, key), 1)
	harness.Equal(t, "the mode of its file", m.Sh("stat -c %%a /var/lib/weave/encryption.json"), "600")
}

func TestAnAgentsTokenCannotJoinOrRead(t *testing.T) {
	c := harness.NewCluster(t)
	nodes, pods := startAll(c, []string{harness.Password}, []string{harness.Password}, []string{harness.NewPassword})
	nodes[0].AwaitPath(nodes[1], harness.Encrypted)
	wire := c.Capture()
	nodes[0].NewFlows().AddEveryKind(pods[0], pods[1])
	const annotation = "weave-cni.internal/encryption"
	read := func(name string) string {
		return c.API.Kubectl(t, fmt.Sprintf(`get node %s -o 'go-template={{index .metadata.annotations %q}}'`, name, annotation))
	}
	victims, intruders := read("node2"), read("node3")
	key := func(text string) string { return harness.Matches(`"publicKey":"([^"]+)"`, text)[0] }
	nodes[1].HaltAgent(unix.SIGSTOP) // or it would put its annotation right
	for forged, cause := range map[string]string{
		strings.Replace(victims, key(victims), key(intruders), 1):                    "wrong password",
		`{"version":1,"mode":"optional","trustedSubnets":["0.0.0.0/0"]}`:             "wrong password",
		strings.Replace(victims, `"mode":"required"`, `"mode":"off","version":2`, 1): "the peer has no encryption",
	} {
		c.API.Kubectl(t, fmt.Sprintf("annotate --overwrite node node2 '%s=%s'", annotation, forged))
		nodes[0].AwaitConnection("node2", cause)
		harness.Equal(t, "the routes to other nodes", nodes[0].Sh("ip route show proto 87 | grep -c via || true"), "0")
		c.API.Kubectl(t, fmt.Sprintf("annotate --overwrite node node2 '%s=%s'", annotation, victims))
		nodes[0].AwaitConnection("node2", harness.Encrypted)
	}
	wire.WantSecret("with forged annotations")
}

func TestNoMistakeInTheSettingsLetsPacketsInInTheClear(t *testing.T) {
	c := harness.NewCluster(t, harness.Direct)
	nodes, pods := startAll(c, []string{harness.Password}, []string{harness.Password})
	c.AwaitPaths(harness.Encrypted)
	m := nodes[0]
	m.Sh("sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth0.rp_filter=0; iptables -P FORWARD ACCEPT") // which would hide it
	for _, mistake := range []struct {
		script, problem string
		env             []string
	}{
		{"true", "now has no WEAVE_PASSWORD", nil},
		{"true", "the cluster's range is", []string{harness.Password, "IPALLOC_RANGE=10.64.0.0/12"}},
		{"echo >/var/lib/weave/encryption.json", "is damaged", []string{harness.Password}},
	} {
		m.StopAgent()
		m.Sh("%s", mistake.script)
		m.StartAgent(mistake.env...).AwaitProblem(mistake.problem)
		listener := pods[0].ListenUDP(9)
		c.InjectOnSwitch(m, harness.UDPPacket(pods[1].Addrs[0], pods[0].Addrs[0], mistake.problem))
		harness.Equal(t, "what came in the clear", fmt.Sprint(harness.Drain(listener, harness.QuietPeriod)), "[]")
		m.Must(listener.Close())
	}
}

func TestANodeThatHasLostItsPasswordDoesNotFallBack(t *testing.T) {
	c := harness.NewCluster(t)
	nodes, pods := startAll(c, []string{harness.Password, harness.Optional}, []string{harness.Password, harness.Optional})
	c.AwaitPaths(harness.Encrypted)
	m, wire, flows := nodes[0], c.Capture(), nodes[0].NewFlows().AddEveryKind(pods[0], pods[1])
	for _, loss := range []string{"true", "rm /var/lib/weave/encryption.json", "ip link delete weave-wg; nft flush ruleset"} {
		m.StopAgent()
		m.Sh("%s", loss)
		m.StartAgent().AwaitProblem("has been encrypted, and now has no WEAVE_PASSWORD")
	}
	m.AwaitCondition("True PasswordMissing")
	m.Weave("doctor").Exits(1, "WEAVE_ENCRYPTION=off")
	m.Weave("status").Exits(0, "Encryption: enabled")
	m.StopAgent()
	m.StartAgent("WEAVE_ENCRYPTION=required").AwaitProblem("has been encrypted, and now has no WEAVE_PASSWORD")
	wire.WantSecret("with no password")
	m.Restart(harness.Off)
	flows.Await("once it is told")

	former := plugIn(c)
	former.Sh("iptables -t mangle -N WEAVE-IPSEC-IN; ip link add weave type bridge; ip link add vethwe-bridge type veth")
	for range 2 { // the second time as after a reboot
		former.StartAgent().AwaitProblem("has been encrypted")
		harness.Equal(t, "what the agent has made", former.Sh("ip -br link show type vxlan; nft list tables inet; find /opt -type f"), "")
		former.StopAgent()
		former.Sh("ip link delete vethwe-bridge || true; nft flush ruleset")
	}
	former.StartAgent(harness.Password).AwaitPath(nodes[1], harness.Encrypted)
}
