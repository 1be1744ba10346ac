//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

const pairs = 31

// newBenchCluster has an API server of its own, which is quicker to stop than to empty.
func newBenchCluster(b *testing.B) *harness.Cluster {
	c := harness.NewCluster(b)
	b.Cleanup(func() {
		if !harness.IsGuest() {
			harness.SharedAPI.Stop()
		}
		harness.SharedAPI = nil
	})
	return c
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// interleave measures each in turn, in rotating order, and returns the series.
func interleave(measures ...func() float64) [][]float64 {
	series := make([][]float64, len(measures))
	for round := range pairs {
		for i := range measures {
			at := (round + i) % len(measures)
			series[at] = append(series[at], measures[at]())
		}
	}
	return series
}

func printRatio(what, unit string, ours, theirs []float64, bar float64) {
	var ratios []float64
	for i := range ours {
		ratios = append(ratios, ours[i]/theirs[i])
	}
	fmt.Printf("=> %s: %.3g against %.3g %s; the median of %d pairs is %.2fx (bar %gx: %s)\n",
		what, median(ours), median(theirs), unit, len(ratios), median(ratios), bar, harness.Verdict(median(ratios) >= bar))
}

// gigabits measures a new TCP connection each time.
func gigabits(from, to *harness.Pod, addr any) func() float64 {
	return func() float64 {
		client, server := from.Connect(to, addr)
		defer client.Close()
		start, size := time.Now(), int64(256<<20)
		if harness.IsGuest() {
			size /= 32
		}
		from.Node.Must(harness.Stream(client, server, size))
		return float64(size) * 8 / time.Since(start).Seconds() / 1e9
	}
}

// podByHand makes a pod on a bridge, with a masquerade rule: the least that a node needs besides a way to the other.
func podByHand(m *harness.Member, mtu int) *harness.Pod {
	p := m.NewPod()
	p.Addrs = []netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.9.%d.2", m.Index))}
	m.Sh(`sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
		ip link add br0 up type bridge; ip address add 10.9.%[1]d.1/24 dev br0
		ip link add port mtu %[3]d master br0 up type veth peer name eth0 mtu %[3]d netns %[2]s
		ip -n %[2]s address add 10.9.%[1]d.2/24 dev eth0; ip -n %[2]s link set eth0 up; ip -n %[2]s route add default via 10.9.%[1]d.1
		iptables -t nat -A POSTROUTING -s 10.9.0.0/16 ! -d 10.9.0.0/16 -j MASQUERADE`, m.Index, p.Name, mtu)
	return p
}

func byHand(m *harness.Member, peer *harness.Member) *harness.Pod {
	m.Sh(`ip link add tunnel mtu 1450 up type vxlan id 1 dstport 4789 remote %[3]s; ip address add 10.8.0.%[1]d/24 dev tunnel
		ip route add 10.9.%[2]d.0/24 via 10.8.0.%[2]d`, m.Index, peer.Index, peer.Addr)
	return podByHand(m, 1450)
}

func BenchmarkThroughput(b *testing.B) {
	c := newBenchCluster(b)
	nodes := c.Join(2)
	from, to := nodes[0].AddPod(), nodes[1].AddPod()
	left, right := c.PlugIn(), c.PlugIn()
	handFrom, handTo := byHand(left, right), byHand(right, left)
	series := interleave(gigabits(from, to, to.Addrs[0]), gigabits(handFrom, handTo, handTo.Addrs[0]),
		gigabits(left.Self(), right.Self(), right.Addr))
	printRatio("pod to pod across nodes, against the path built by hand", "Gbit/s", series[0], series[1], 0.9)
	fmt.Printf("   node to node: %.1f Gbit/s\n", median(series[2]))
}

func BenchmarkJoin(b *testing.B) {
	c := newBenchCluster(b)
	here := c.Join(2)[0].AddPod()
	var took harness.Samples
	for range 15 {
		m := c.PlugIn().StartAgent()
		m.AwaitProblem("there is no Node")
		time.Sleep(time.Second)
		start := time.Now()
		here.AwaitReach(m.Register().AwaitReady().AddPod())
		took = append(took, time.Since(start))
	}
	fmt.Printf("=> from a Node's creation until its pod is reached: median %.0f ms, slowest %.0f ms (bar 2 s: %s)\n",
		took.Quantile(.5), took.Quantile(1), harness.Verdict(took.Quantile(1) < 2000))
}

func proc(m *harness.Member, name string) (text []byte) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", m.Agent.Process.Pid, name))
	m.Must(err)
	return text
}

func mebibytes(m *harness.Member, field string) float64 {
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(proc(m, "status"))[1]), 64)
	m.Must(err)
	return kibibytes / 1024
}

// cpuSeconds counts the programs that the agent has run too.
func cpuSeconds(m *harness.Member) (seconds float64) {
	for _, field := range strings.Fields(string(proc(m, "stat")))[13:17] {
		ticks, err := strconv.ParseFloat(field, 64)
		m.Must(err)
		seconds += ticks / 100
	}
	return seconds
}

// countWrites counts the API server's requests that could change what agents may change.
func countWrites(c *harness.Cluster) (count int) {
	series := regexp.MustCompile(
		`(?m)^apiserver_request_total\{.*resource="(?:nodes|addressblocks|multicastreports|events)"` +
			`.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$`)
	for _, match := range series.FindAllSubmatch(c.Do("GET", "/metrics", ""), -1) {
		n, _ := strconv.Atoi(string(match[1]))
		count += n
	}
	return count
}

func BenchmarkAtRest(b *testing.B) {
	const span = 150 * time.Second // longer than the runtime waits between collections
	c := newBenchCluster(b)
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	for _, m := range c.Join(3) {
		for i := range 10 {
			m.RunPod(harness.PodWithRole(fmt.Sprint(m.Name, "-", i), "server"))
		}
	}
	time.Sleep(5 * time.Second)
	m := c.Members[0]
	cpu, writes := cpuSeconds(m), countWrites(c)
	for range span / (5 * time.Second) {
		time.Sleep(5 * time.Second)
		harness.Mentions(b, m.Fetch("GET /status", 6784), " 200 ") // as the kubelet asks
	}
	share, resident := (cpuSeconds(m)-cpu)/span.Seconds()*100, mebibytes(m, "VmRSS")
	fmt.Printf("=> at rest, with 10 pods and a policy: %.1f MiB (bar 40: %s), %.2f%% of a core (bar 0.5: %s), "+
		"%d API writes after %d at the start (bar 0: %s)\n",
		resident, harness.Verdict(resident < 40), share, harness.Verdict(share < 0.5), countWrites(c)-writes,
		writes, harness.Verdict(countWrites(c) == writes))
}

// bulkyNode is about the size of a real one, most of which is the list of its images.
func bulkyNode(name, addr string, annotations harness.Labels) string {
	var images []any
	for i := range 30 {
		images = append(images, map[string]any{"sizeBytes": 1 << 27, "names": []string{
			fmt.Sprintf("registry.example.com/team/service-%d@sha256:%064x", i, i),
			fmt.Sprintf("registry.example.com/team/service-%d:1.2.3", i),
		}})
	}
	return harness.ToJSON(map[string]any{
		"metadata": map[string]any{
			"name": name, "annotations": annotations, "labels": harness.Labels{
				"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": "a",
			},
		},
		"status": map[string]any{"addresses": []harness.Labels{{"type": "InternalIP", "address": addr}}, "images": images},
	})
}

const farNodes = 5000

// createFarNodes makes Nodes with two blocks each, and no machine. annotate takes a Node's name and the gateway that it would have.
func createFarNodes(c *harness.Cluster, annotate func(name string, gateway netip.Addr) harness.Labels) {
	block := func(i int) netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 32 + byte(i>>10), byte(i >> 2), byte(i << 6)}), 26)
	}
	harness.Parallel(farNodes, 8, func(i int) {
		name := fmt.Sprint("far", i)
		c.Do("POST", "/api/v1/nodes", "%s", bulkyNode(name, fmt.Sprintf("172.29.%d.%d", i/250, 1+i%250),
			annotate(name, block(2*i).Addr().Next())))
		c.CreateBlock(name, block(2*i))
		c.CreateBlock(name, block(2*i+1))
	})
}

func Benchmark5000Nodes(b *testing.B) {
	c := newBenchCluster(b)
	createFarNodes(c, func(string, netip.Addr) harness.Labels { return nil })
	m := c.PlugIn().Register()
	start := time.Now()
	m.StartAgent()
	for !strings.Contains(m.Fetch("GET /status", 6784), " 200 ") {
		time.Sleep(100 * time.Millisecond)
	}
	took := time.Since(start)
	harness.Equal(b, "the routes and forwarding entries", m.Sh("ip route show dev weave-vxlan | wc -l; bridge fdb | grep -c dst"),
		"10000\n10000")

	cpu := cpuSeconds(m)
	changes := m.Monitor(func() {
		c.Do("PATCH", "/api/v1/nodes/far7/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": "172.28.0.1"}]`)
		time.Sleep(30 * time.Second)
		m.Metrics()
		m.Report()
	})
	peak := mebibytes(m, "VmHWM")
	fmt.Printf("=> 5,000 Nodes: ready in %.1f s (bar 15: %s), peak %.0f MiB (bar 128: %s), then %.1f%% of a core; "+
		"one node's new address changed:\n   %s\n",
		took.Seconds(), harness.Verdict(took < 15*time.Second), peak, harness.Verdict(peak < 128), (cpuSeconds(m)-cpu)/30*100,
		strings.Join(changes, "\n   "))
}

func BenchmarkRepair(b *testing.B) {
	c := newBenchCluster(b)
	c.Env = []string{harness.DualRange}
	nodes := c.Join(2)
	m, here, there := nodes[0], nodes[0].AddPod(), nodes[1].AddPod()
	m.Sh("iptables -P FORWARD DROP")
	whole := m.KernelState()
	var took harness.Samples
	for _, script := range harness.DamageScripts {
		start := time.Now()
		m.Sh("%s", script)
		m.Eventually("it has repaired: "+script, func() bool { return m.KernelState() == whole })
		here.AwaitReach(there)
		took = append(took, time.Since(start))
	}
	fmt.Printf("=> from %d kinds of damage until all is repaired: median %.1f s, slowest %.1f s (bar 5: %s)\n",
		len(harness.DamageScripts), took.Quantile(.5)/1000, took.Quantile(1)/1000, harness.Verdict(took.Quantile(1) < 5000))
}
