//go:build e2e

package cluster

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"weave-cni/integration/harness"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/keys"
	"weave-cni/internal/api"
)

// joinPair starts two nodes, and measures between a pod on each.
func joinPair(c *harness.Cluster, path string, env ...string) func() float64 {
	a, b := c.PlugIn().Register().StartAgent(env...), c.PlugIn().Register().StartAgent(env...)
	a.AwaitPath(b, path)
	from, to := a.AwaitReady().AddPod(), b.AwaitReady().AddPod()
	return gigabits(from, to, to.Addrs[0])
}

// pairByHand is joinPair with no agent. connect gives a node its route to the other's pods.
func pairByHand(c *harness.Cluster, mtu int, connect func(m, peer *harness.Member)) func() float64 {
	a, b := c.PlugIn(), c.PlugIn()
	connect(a, b)
	connect(b, a)
	from, to := podByHand(a, mtu), podByHand(b, mtu)
	return gigabits(from, to, to.Addrs[0])
}

func BenchmarkDirectRouting(b *testing.B) {
	c := newBenchCluster(b)
	series := interleave(joinPair(c, "direct", harness.Direct), joinPair(c, "vxlan"), pairByHand(c, 1450, func(m, peer *harness.Member) {
		m.Sh("ip route add 10.9.%d.0/24 via %s", peer.Index, peer.Addr)
	}))
	printRatio("direct, against the same routes by hand", "Gbit/s", series[0], series[2], 0.95)
	printRatio("direct, against our VXLAN", "Gbit/s", series[0], series[1], 1.15)
}

func BenchmarkWireGuardGo(b *testing.B) {
	compareWireGuard(b, "wireguard-go", filepath.Join(harness.PluginDir(), "wireguard")+" tunnel >/dev/null 2>&1")
}

func BenchmarkWireGuardInAGuest(b *testing.B) {
	harness.InGuest(b, func(b *testing.B) { compareWireGuard(b, "the kernel's WireGuard", "ip link add tunnel type wireguard") })
}

func compareWireGuard(b *testing.B, what, create string) {
	c := newBenchCluster(b)
	keyOf := func(m *harness.Member) wgtypes.Key { return wgtypes.Key{1: byte(m.Index)} }
	series := interleave(joinPair(c, harness.Encrypted, harness.Password), pairByHand(c, 1440, func(m, peer *harness.Member) {
		m.Sh("%s; ip link set tunnel mtu 1440 up; ip route add 10.9.%d.0/24 dev tunnel", create, peer.Index)
		_, pods, _ := net.ParseCIDR(fmt.Sprintf("10.9.%d.0/24", peer.Index))
		withWireGuard(m, func(client *wgctrl.Client) error {
			endpoint := &net.UDPAddr{IP: net.ParseIP(peer.Addr), Port: 51820}
			peers := []wgtypes.PeerConfig{{PublicKey: keyOf(peer).PublicKey(), Endpoint: endpoint, AllowedIPs: []net.IPNet{*pods}}}
			return client.ConfigureDevice("tunnel", wgtypes.Config{PrivateKey: new(keyOf(m)), ListenPort: &endpoint.Port, Peers: peers})
		})
	}))
	printRatio("encrypted, against "+what+" by hand", "Gbit/s", series[0], series[1], 0.9)
	for _, m := range c.Members[2:] {
		m.Sh("ip link delete tunnel") // which ends wireguard-go
	}
}

func withWireGuard(m *harness.Member, use func(*wgctrl.Client) error) {
	m.Enter()
	client, err := wgctrl.New()
	m.Must(err)
	defer client.Close()
	m.Must(use(client))
}

func BenchmarkRollingUpdatesInAGuest(b *testing.B) {
	harness.InGuest(b, func(b *testing.B) {
		c := newBenchCluster(b)
		c.Env = []string{harness.DualRange}
		nodes := c.Join(2)
		client, server := nodes[0].AddPod(), nodes[1].AddPod()
		nodes[0].ForwardNodePort(server)
		flows := nodes[0].NewFlows().AddEveryKind(client, server).AddNodePort(c.TheSwitch(), server, nodes[0].Addr)
		flows.Await("at the start")
		for _, update := range []struct {
			what, path string
			env        []string
		}{
			{"no change, for what the emulator adds", "vxlan", nil},
			{"on", harness.Encrypted, []string{harness.Password, harness.Optional}},
			{"required, with a new password", harness.Encrypted, []string{harness.NewPassword, harness.OldPassword}},
			{"off", "vxlan", []string{harness.NewPassword, harness.Off}},
		} {
			for _, m := range nodes {
				m.Restart(update.env...)
			}
			c.AwaitPaths(update.path)
			time.Sleep(rekeyTime(update.env))
			gap, flow := flows.Await(update.what)
			fmt.Printf("=> a rolling update, %s: the longest gap is %d ms, in %s (bar 1 s: %s)\n",
				update.what, gap.Milliseconds(), flow, harness.Verdict(gap < time.Second))
		}
	})
}

// rekeyTime is long enough for a new password to have been used, and for the session of the old one to have ended.
func rekeyTime(env []string) time.Duration {
	if slices.Contains(env, harness.OldPassword) {
		return 190 * time.Second
	}
	return 15 * time.Second
}

func BenchmarkFailover(b *testing.B) {
	for _, way := range []struct{ env, before, after, match string }{
		{harness.Password, harness.Encrypted, harness.Encrypted + " via node10", ""},
		{harness.Direct, "direct", "vxlan", "ip saddr 10.32.0.0/12"},
	} {
		b.Run(way.before, func(b *testing.B) {
			c := newBenchCluster(b)
			c.Env = []string{way.env}
			nodes := c.Join(10)
			nodes[9].Label(api.RelayLabel + "=true")
			c.AwaitPaths(way.before)
			var gaps harness.Samples
			for i, m := range nodes[:8] {
				peer := nodes[i+1]
				flows := m.NewFlows()
				flows.AddDatagrams(m.AddPod(), peer.AddPod())
				time.Sleep(time.Duration(i) * 400 * time.Millisecond) // to meet the probes at each point of their round
				flows.Await("before")
				c.DropOnSwitch(fmt.Sprintf("iifname %s oifname %s %s", m.Name, peer.Name, way.match))
				m.AwaitPath(peer, way.after)
				gap, _ := flows.Await("after")
				gaps = append(gaps, gap)
			}
			fmt.Printf("=> among 10 nodes, from %s to %s: median %.1f s, slowest %.1f s (bar 15: %s)\n",
				way.before, way.after, gaps.Quantile(.5)/1000, gaps.Quantile(1)/1000, harness.Verdict(gaps.Quantile(1) < 15000))
		})
	}
}

func Benchmark5000EncryptedNodes(b *testing.B) {
	c := newBenchCluster(b)
	createEncryptedNodes(c)
	measureAmongEncryptedNodes(c, "wireguard-go")
}

func Benchmark5000EncryptedNodesInAGuest(b *testing.B) {
	c := newBenchCluster(b)
	if !harness.IsGuest() {
		createEncryptedNodes(c)
	}
	harness.InGuest(b, func(*testing.B) { measureAmongEncryptedNodes(c, "the kernel's WireGuard") })
}

func createEncryptedNodes(c *harness.Cluster) {
	var namespace struct{ Metadata struct{ UID string } }
	if err := json.Unmarshal(c.Do("GET", "/api/v1/namespaces/kube-system", ""), &namespace); err != nil {
		c.T.Fatal(err)
	}
	_, text, _ := strings.Cut(harness.Password, "=")
	passwords := []keys.Password{keys.Stretch(text, namespace.Metadata.UID)}
	createFarNodes(c, func(name string, gateway netip.Addr) harness.Labels {
		private, _ := wgtypes.GeneratePrivateKey()
		id := keys.NewIdentity(name, cluster.Key(private), passwords)
		return harness.Labels{
			api.GatewaysAnnotation: gateway.String(), api.MTUAnnotation: "1440",
			api.EncryptionAnnotation: harness.ToJSON(map[string]any{
				"version": 1, "mode": "required", "publicKey": id.Public, "proofs": id.Proofs(),
			}),
		}
	})
}

// entries returns a line for each of WireGuard's.
func entries(m *harness.Member) map[string]bool {
	lines := map[string]bool{}
	withWireGuard(m, func(client *wgctrl.Client) error {
		device, err := client.Device("weave-wg")
		for _, p := range device.Peers {
			lines[fmt.Sprint(p.Endpoint, p.AllowedIPs)] = true
		}
		return err
	})
	return lines
}

func measureAmongEncryptedNodes(c *harness.Cluster, what string) {
	m := c.PlugIn().Register()
	start := time.Now()
	m.StartAgent(harness.Password)
	for !strings.Contains(m.Fetch("GET /status", 6784), " 200 ") {
		time.Sleep(500 * time.Millisecond)
	}
	took, before := time.Since(start), entries(m)
	harness.Equal(c.T, "the routes, forwarding entries and peers",
		fmt.Sprintln(m.Sh("ip route show dev weave-wg | wc -l; bridge fdb | grep -c dst"), len(before)), "10000\n5000 5000\n")

	cpu, from := cpuSeconds(m), time.Now()
	changes := m.Monitor(func() {
		c.Do("PATCH", "/api/v1/nodes/far7/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": "172.28.0.1"}]`)
		time.Sleep(30 * time.Second)
		m.Metrics()
		m.Report()
	})
	for line := range entries(m) {
		if !before[line] {
			changes = append(changes, "WireGuard: "+line)
		}
	}
	peak := mebibytes(m, "VmHWM")
	fmt.Printf("=> 5,000 encrypted Nodes, %s: ready in %.1f s (bar 30: %s), peak %.0f MiB (bar 128 with the kernel's), "+
		"then %.1f%% of a core; one node's new address changed:\n   %s\n",
		what, took.Seconds(), harness.Verdict(took < 30*time.Second), peak,
		(cpuSeconds(m)-cpu)/time.Since(from).Seconds()*100, strings.Join(changes, "\n   "))
}
