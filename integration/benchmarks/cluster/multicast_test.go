//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

const benchGroup = "239.1.1.1"

func createReport(c *harness.Cluster, node string, groups ...string) {
	members := []any{}
	if len(groups) > 0 {
		members = append(members, map[string]any{"namespace": "default", "groups": groups})
	}
	c.Do("POST", harness.MulticastReportsPath, `{"apiVersion": "weave-cni.internal/v1", "kind": "MulticastReport",
		"metadata": {"name": %q}, "spec": {"members": %s}}`, node, harness.ToJSON(members))
}

// microsecondsToSend relies on the kernel making the copies before a send returns.
func microsecondsToSend(m *harness.Member, p *harness.Pod) func() float64 {
	const packets = 200
	conn := p.DialGroup(netip.AddrPortFrom(netip.MustParseAddr(benchGroup), 9))
	return func() float64 {
		before, start := m.Statistic("weave-flood", "tx_packets"), time.Now()
		for range packets {
			_, err := conn.Write([]byte("x"))
			m.Must(err)
		}
		took := time.Since(start)
		var sent int
		_, err := fmt.Sscan(before, &sent)
		m.Must(err)
		harness.Equal(m.T, "the copies", m.Statistic("weave-flood", "tx_packets"), fmt.Sprint(sent+3*packets))
		return float64(took.Nanoseconds()) / 1000 / packets
	}
}

// timeJoins makes no more joins than a namespace may in a row.
func timeJoins(sender, member *harness.Pod, where string) {
	var took harness.Samples
	for i := range 9 {
		time.Sleep(500 * time.Millisecond)
		start := time.Now()
		r := member.Join(fmt.Sprintf([]string{"239.2.0.%d", "ff05::2:%d"}[i%len(member.Addrs)], i+1))
		conn := sender.DialGroup(r.Group)
		for arrived := false; !arrived && time.Since(start) < harness.Timeout; arrived = r.Hears("x", 5*time.Millisecond) {
			_, err := conn.Write([]byte("x"))
			sender.Node.Must(err)
		}
		took = append(took, time.Since(start))
	}
	fmt.Printf("=> from a join until the group's packets arrive, %s: median %.0f ms, slowest %.0f ms (bar 1000: %s)\n",
		where, took.Quantile(.5), took.Quantile(1), harness.Verdict(took.Quantile(1) < 1000))
}

func BenchmarkGroupJoin(b *testing.B) {
	c := newBenchCluster(b)
	c.Env = []string{harness.DualRange}
	nodes := c.Join(3)
	timeJoins(nodes[0].AddPod(), nodes[1].AddPod(), "among 3 nodes")
}

// BenchmarkMulticast compares two senders. The first has lost its agent while the members' nodes were the only others.
func BenchmarkMulticast(b *testing.B) {
	c := newBenchCluster(b)
	for i := range 3 {
		name := fmt.Sprint("member", i)
		c.CreateNode(name, fmt.Sprint("172.28.0.", i+1))
		c.CreateBlock(name, netip.MustParsePrefix(fmt.Sprintf("10.47.255.%d/26", 64*i)))
		createReport(c, name, benchGroup)
	}
	small := c.Join(1)[0]
	inSmall := microsecondsToSend(small, small.AddPod())
	small.StopAgent()
	small.Unregister()
	for _, block := range c.Blocks()[small.Name] {
		c.Do("DELETE", harness.BlocksPath+"/"+strings.NewReplacer(".", "-", "/", "-").Replace(block.String()), "")
	}

	createFarNodes(c, func(string, netip.Addr) harness.Labels { return harness.Labels{"weave-cni.internal/mtu": "1450"} })
	harness.Parallel(farNodes, 8, func(i int) { createReport(c, fmt.Sprint("far", i)) })
	large, other := c.PlugIn().Register().StartAgent().AwaitReady(), c.PlugIn().Register().StartAgent().AwaitReady()
	sender, member := large.AddPod(), other.AddPod()
	sender.AwaitReach(member)
	harness.Equal(b, "the nodes that get every group", large.Metric("weave_multicast_unreported_nodes"), "0")

	series := interleave(microsecondsToSend(large, sender), inSmall)
	var ratios []float64
	for i := range series[0] {
		ratios = append(ratios, series[0][i]/series[1][i])
	}
	fmt.Printf("=> a multicast packet with members on 3 nodes: %.1f µs among 5,000, %.1f among 3; "+
		"the median of %d pairs is %.2fx (bar 2x: %s)\n",
		median(series[0]), median(series[1]), len(ratios), median(ratios), harness.Verdict(median(ratios) <= 2))
	timeJoins(sender, member, "among 5,000 nodes")
}
