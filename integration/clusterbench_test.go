//go:build e2e

package integration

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
)

const (
	pairs        = 31
	streamedSize = 256 << 20
)

// newBenchCluster has an API server of its own, which is quicker to stop than to empty.
func newBenchCluster(b *testing.B) *cluster {
	c := newCluster(b)
	b.Cleanup(func() {
		sharedAPI.stop()
		sharedAPI = nil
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
	fmt.Printf("=> %s: %.1f against %.1f %s; the median of %d pairs is %.2fx (bar %gx: %s)\n",
		what, median(ours), median(theirs), unit, len(ratios), median(ratios), bar, verdict(median(ratios) >= bar))
}

// gigabits measures a new TCP connection each time.
func gigabits(from, to *pod, addr any) func() float64 {
	return func() float64 {
		client, server := from.connect(to, addr)
		defer client.Close()
		start := time.Now()
		from.n.must(stream(client, server, streamedSize))
		return streamedSize * 8 / time.Since(start).Seconds() / 1e9
	}
}

// byHand is the least that joins two nodes' pods: a bridge, one VXLAN device and a masquerade rule.
func (m *member) byHand(peer *member) *pod {
	p := m.newPod()
	p.addrs = []netip.Addr{netip.MustParseAddr(fmt.Sprintf("10.9.%d.2", m.index))}
	m.sh(`sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
		ip link add br0 up type bridge; ip address add 10.9.%[1]d.1/24 dev br0
		ip link add port mtu 1450 master br0 up type veth peer name eth0 mtu 1450 netns %[4]s
		ip -n %[4]s address add 10.9.%[1]d.2/24 dev eth0; ip -n %[4]s link set eth0 up; ip -n %[4]s route add default via 10.9.%[1]d.1
		ip link add tunnel mtu 1450 up type vxlan id 1 dstport 4789 remote %[3]s; ip address add 10.8.0.%[1]d/24 dev tunnel
		ip route add 10.9.%[2]d.0/24 via 10.8.0.%[2]d
		iptables -t nat -A POSTROUTING -s 10.9.0.0/16 ! -d 10.9.0.0/16 -j MASQUERADE`, m.index, peer.index, peer.addr, p.name)
	return p
}

func BenchmarkClusterThroughput(b *testing.B) {
	c := newBenchCluster(b)
	nodes := c.join(2)
	from, to := nodes[0].add(), nodes[1].add()
	left, right := c.plugIn(), c.plugIn()
	handFrom, handTo := left.byHand(right), right.byHand(left)
	series := interleave(gigabits(from, to, to.addrs[0]), gigabits(handFrom, handTo, handTo.addrs[0]), gigabits(left.self(), right.self(), right.addr))
	printRatio("pod to pod across nodes, against the path built by hand", "Gbit/s", series[0], series[1], 0.9)
	fmt.Printf("   node to node: %.1f Gbit/s\n", median(series[2]))
}

func BenchmarkClusterJoin(b *testing.B) {
	c := newBenchCluster(b)
	here := c.join(2)[0].add()
	var took samples
	for range 15 {
		m := c.plugIn().startAgent()
		m.awaitProblem("there is no Node")
		time.Sleep(time.Second)
		start := time.Now()
		here.awaitReach(m.register().awaitReady().add())
		took = append(took, time.Since(start))
	}
	fmt.Printf("=> from a Node's creation until its pod is reached: median %.0f ms, slowest %.0f ms (bar 2 s: %s)\n", took.quantile(.5), took.quantile(1), verdict(took.quantile(1) < 2000))
}

func (m *member) proc(name string) (text []byte) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", m.agent.Process.Pid, name))
	m.must(err)
	return text
}

func (m *member) mebibytes(field string) float64 {
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(m.proc("status"))[1]), 64)
	m.must(err)
	return kibibytes / 1024
}

// cpuSeconds counts the programs that the agent has run too.
func (m *member) cpuSeconds() (seconds float64) {
	for _, field := range strings.Fields(string(m.proc("stat")))[13:17] {
		ticks, err := strconv.ParseFloat(field, 64)
		m.must(err)
		seconds += ticks / 100
	}
	return seconds
}

// writes counts the API server's requests that could change what agents may change.
func (c *cluster) writes() (count int) {
	series := regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:nodes|addressblocks|events)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$`)
	for _, match := range series.FindAllSubmatch(c.do("GET", "/metrics", ""), -1) {
		n, _ := strconv.Atoi(string(match[1]))
		count += n
	}
	return count
}

func BenchmarkClusterAtRest(b *testing.B) {
	const span = 150 * time.Second // longer than the runtime waits between collections
	c := newBenchCluster(b)
	c.applyPolicy("default", "friends", fromFriends)
	for _, m := range c.join(3) {
		for i := range 10 {
			m.run(role(fmt.Sprint(m.name, "-", i), "server"))
		}
	}
	time.Sleep(5 * time.Second)
	m := c.members[0]
	cpu, writes := m.cpuSeconds(), c.writes()
	for range span / (5 * time.Second) {
		time.Sleep(5 * time.Second)
		mentions(b, m.fetch("GET /status", 6784), " 200 ") // as the kubelet asks
	}
	share, resident := (m.cpuSeconds()-cpu)/span.Seconds()*100, m.mebibytes("VmRSS")
	fmt.Printf("=> at rest, with 10 pods and a policy: %.1f MiB (bar 40: %s), %.2f%% of a core (bar 0.5: %s), %d API writes after %d at the start (bar 0: %s)\n",
		resident, verdict(resident < 40), share, verdict(share < 0.5), c.writes()-writes, writes, verdict(c.writes() == writes))
}

// bulkyNode is about the size of a real one, most of which is the list of its images.
func bulkyNode(name, addr string) string {
	var images []any
	for i := range 30 {
		images = append(images, map[string]any{"sizeBytes": 1 << 27, "names": []string{
			fmt.Sprintf("registry.example.com/team/service-%d@sha256:%064x", i, i), fmt.Sprintf("registry.example.com/team/service-%d:1.2.3", i),
		}})
	}
	return toJSON(map[string]any{
		"metadata": map[string]any{"name": name, "labels": labels{"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": "a"}},
		"status":   map[string]any{"addresses": []labels{{"type": "InternalIP", "address": addr}}, "images": images},
	})
}

func BenchmarkClusterOf5000Nodes(b *testing.B) {
	const count = 5000
	c := newBenchCluster(b)
	block := func(i int) netip.Prefix {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 32 + byte(i>>10), byte(i >> 2), byte(i << 6)}), 26)
	}
	parallel(count, 8, func(i int) {
		name := fmt.Sprint("far", i)
		c.do("POST", "/api/v1/nodes", "%s", bulkyNode(name, fmt.Sprintf("172.29.%d.%d", i/250, 1+i%250)))
		c.createBlock(name, block(2*i))
		c.createBlock(name, block(2*i+1))
	})
	m := c.plugIn().register()
	start := time.Now()
	m.startAgent()
	for !strings.Contains(m.fetch("GET /status", 6784), " 200 ") {
		time.Sleep(100 * time.Millisecond)
	}
	took := time.Since(start)
	equal(b, "the routes and forwarding entries", m.sh("ip route show dev weave-vxlan | wc -l; bridge fdb | grep -c dst"), "10000\n10000")

	cpu := m.cpuSeconds()
	changes := m.monitor(func() {
		c.do("PATCH", "/api/v1/nodes/far7/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": "172.28.0.1"}]`)
		time.Sleep(30 * time.Second)
		m.metrics()
		m.report()
	})
	peak := m.mebibytes("VmHWM")
	defer timeMulticast(m.add(), count)
	fmt.Printf("=> 5,000 Nodes: in step in %.1f s (bar 15: %s), peak %.0f MiB (bar 128: %s), then %.1f%% of a core; one node's new address changed:\n   %s\n",
		took.Seconds(), verdict(took < 15*time.Second), peak, verdict(peak < 128), (m.cpuSeconds()-cpu)/30*100, strings.Join(changes, "\n   "))
}

// timeMulticast relies on the kernel making the copies before the send returns.
func timeMulticast(p *pod, peers int) {
	var took samples
	for range 21 {
		start := time.Now()
		p.shout(groupPort, group)
		took = append(took, time.Since(start))
		time.Sleep(200 * time.Millisecond)
	}
	fmt.Printf("=> one multicast packet to %d nodes: %.1f ms\n", peers, took.quantile(.5))
}

func BenchmarkClusterRepair(b *testing.B) {
	c := newBenchCluster(b)
	c.env = []string{dualRange}
	nodes := c.join(2)
	m, here, there := nodes[0], nodes[0].add(), nodes[1].add()
	m.sh("iptables -P FORWARD DROP")
	whole := m.kernelState()
	var took samples
	for _, script := range damage {
		start := time.Now()
		m.sh("%s", script)
		m.eventually("it has mended: "+script, func() bool { return m.kernelState() == whole })
		here.awaitReach(there)
		took = append(took, time.Since(start))
	}
	fmt.Printf("=> from %d kinds of damage until all is back: median %.1f s, slowest %.1f s (bar 5: %s)\n",
		len(damage), took.quantile(.5)/1000, took.quantile(1)/1000, verdict(took.quantile(1) < 5000))
}
