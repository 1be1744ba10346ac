//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

func wantDistinct(t testing.TB, pods []*harness.Pod) {
	t.Helper()
	seen := map[netip.Addr]bool{}
	for _, p := range pods {
		for _, addr := range p.Addrs {
			if seen[addr] {
				t.Fatalf("two pods have %s", addr)
			}
			seen[addr] = true
		}
	}
}

func TestNodeTakesABurstGrowsAndShrinks(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register().StartAgent()
	m.Eventually("a runtime would call the node ready", func() bool {
		_, err := os.Stat(harness.ConflistPath)
		return err == nil
	})
	m.HaltAgent(unix.SIGSTOP) // what it has claimed must do
	pods := m.NewPods(110)
	harness.Parallel(len(pods), 16, func(i int) { m.Call("ADD", harness.Conf(), pods[i]).OK() })
	m.ResumeAgent()
	for len(pods) < 500 {
		pods = append(pods, m.AddPod())
	}
	wantDistinct(t, pods)
	m.WantOwnBlock(pods...)
	pods[499].ReachPod(pods[0])
	c.Join(1)[0].AddPod().ReachPod(pods[499])

	last := pods[499]
	for _, p := range pods[:499] {
		p.Unmount() // with no DEL: dead leases must not hold a block
	}
	m.Eventually("idle blocks are given back", func() bool { return len(c.Blocks()[m.Name]) == 2 })
	m.WantOwnBlock(last)
	m.AddPod().ReachPod(last)
}

func TestNodesUseAllOfASmallRange(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/24")
	nodes := c.Join(3)
	var pods []*harness.Pod
	// Of 254 addresses, the first two nodes keep a block of 16 each, and the third gets the rest.
	for _, m := range nodes[:2] {
		pods = append(pods, m.AddPod())
	}
	m := nodes[2]
	m.Eventually("the range is used up", func() bool {
		p := m.NewPod()
		o := m.Call("ADD", harness.Conf(), p)
		if o.Err == nil {
			pods = append(pods, p)
		}
		return len(c.Blocks()[m.Name]) == 14 && o.Err != nil && strings.Contains(o.Fails(11).Msg, "range 10.5.0.0/24 is used up") &&
			m.Report().Ranges[0].Used >= 221
	})
	wantDistinct(t, pods)
	m.WantOwnBlock(pods[2:]...)
	pods[0].AwaitReach(pods[len(pods)-1])
	m.AwaitEvent("RangeExhausted")
	harness.Mentions(t, m.Metrics(), `weave_ipam_exhausted{range="10.5.0.0/24"} 1`, "weave_max_ips 256")
	m.Call("STATUS", harness.Conf(), nil).OK()
	m.AwaitReady().AwaitCondition("False WeaveIsUp")
	m.Weave("doctor").Exits(1, "is used up")

	late := c.PlugIn().Register().StartAgent()
	late.AwaitCondition("True RangeExhausted")
	harness.Equal(t, "its configurations", late.Sh("ls %s", harness.ConfDir), "")
	for _, p := range pods[2:] {
		p.Unmount()
	}
	late.AwaitCondition("False WeaveIsUp")
}

func TestAgentsThatStartTogetherShareNothing(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/24") // 16 blocks, so they collide
	for range 10 {
		c.PlugIn().Register()
	}
	lonely := c.Members[0]
	lonely.Weave("install", "--range", "10.5.0.0/24").Exits(0)
	lonely.Write("/var/lib/weave/node.json", `{"version": 1, "range": "10.5.0.0/24", "cluster": true}`) // as after a reboot
	reconnect := lonely.CutOff("reject with tcp reset")
	for _, m := range c.Members {
		m.StartAgent()
	}
	var pods []*harness.Pod
	for _, m := range c.Members[1:] {
		own := []*harness.Pod{m.AwaitReady().AddPod(), m.AddPod(), m.AddPod()}
		m.WantOwnBlock(own...)
		pods = append(pods, own...)
	}
	wantDistinct(t, pods)
	lonely.Call("ADD", harness.Conf(), lonely.NewPod()).Fails(11, "no grant")
	reconnect()
	lonely.AwaitReady().AddPod().AwaitReach(pods[0])
}

func TestNodeThatIsCutOffKeepsToTheBlocksInHand(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/24")
	nodes := c.Join(2)
	m, there := nodes[0], nodes[1].AddPod()
	free, reconnect := m.Report().Ranges[0].Free, m.CutOff("drop")
	pods := m.AttachAll(harness.Conf(), free)
	m.Call("ADD", harness.Conf(), m.NewPod()).Fails(11, "this node's blocks")
	m.WantOwnBlock(pods...)
	m.Sh("ip link delete weave-vxlan") // nor do requests that hang hold up repairs
	pods[0].AwaitReach(there)

	m.StopAgent()
	m.Call("DEL", harness.Conf(), pods[0]).OK()
	m.Sh("ip link set weave down")
	m.Attach(harness.Conf()).ReachPod(there)
	m.Weave("doctor").Exits(1, "no agent is running")

	// One that starts with no API leaves the node as it is.
	m.StartAgent().AwaitProblem("Kubernetes API at https://172.30.0.254:6443")
	pods[1].ReachPod(there)
	reconnect()
	m.AwaitReady().AddPod().AwaitReach(there)
}

func TestFourBlocksServeFiftyNodesInTurn(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/28")
	nodes := c.Join(1)
	stays, here := nodes[0], nodes[0].AddPod()
	silent := c.PlugIn().Register().StartAgent().AwaitReady()
	silent.StopAgent()
	kept := fmt.Sprint(c.Blocks()[silent.Name])
	for range 50 {
		m := c.PlugIn().Register().StartAgent().AwaitReady()
		p := m.AddPod()
		m.WantOwnBlock(p)
		here.AwaitReach(p)
		m.StopAgent()
		m.Unregister()
		stays.Eventually("its entries are gone", func() bool { return !strings.Contains(stays.Sh("bridge fdb"), m.Addr+" ") })
		harness.Equal(t, "the routes to others", len(strings.Split(stays.Sh("ip route show dev weave-vxlan"), "\n")),
			len(c.Blocks()[silent.Name]))
	}
	harness.Equal(t, "the blocks of a node that is only unreachable", fmt.Sprint(c.Blocks()[silent.Name]), kept)
}

func TestAgentSparesADeletedNodesBlockWhileOthersAreFree(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/27") // eight blocks of four
	nodes := c.Join(2)
	gone, greedy := nodes[0], nodes[1]
	survivor := gone.AddPod("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	gone.Unregister()
	gone.AwaitProblem("Node object is gone")
	owned := func() bool {
		return slices.ContainsFunc(c.Blocks()[gone.Name], func(b netip.Prefix) bool { return b.Contains(survivor.Addrs[0]) })
	}
	for owned() {
		greedy.AddPod()
		if blocks := c.Blocks(); !owned() && len(blocks[greedy.Name])+len(blocks[gone.Name]) < 7 {
			t.Fatalf("its block went while others were free: %v", blocks)
		}
	}
	gone.AwaitEvent("BlockLost")
	harness.Mentions(t, gone.Log(), "whose block another node has now")
	gone.Weave("doctor").Exits(1, "shop/web", "belongs to another node", "kubectl delete pod -n shop web")
	p := gone.NewPod()
	if gone.Call("ADD", harness.Conf(), p).Err == nil {
		gone.WantOwnBlock(p)
	}
}

func TestAgentFreesADeletedNodesBlocksAfterTheGrace(t *testing.T) {
	c := harness.NewCluster(t, "WEAVE_BLOCK_GRACE=1s")
	nodes := c.Join(2)
	p := nodes[1].AddPod()
	gateway := nodes[1].Report().Ranges[0].Gateway
	nodes[1].Unregister()
	nodes[0].Eventually("they are free", func() bool { return len(c.Blocks()["node2"]) == 0 })
	// Its kubelet registers again, and the pod never noticed.
	nodes[1].Register()
	nodes[0].AddPod().AwaitReach(p)
	nodes[1].WantOwnBlock(p)
	harness.Equal(t, "the gateway", nodes[1].Report().Ranges[0].Gateway, gateway)
}

func TestAgentRefusesAnotherRange(t *testing.T) {
	c := harness.NewCluster(t)
	c.Join(1)
	m := c.PlugIn().Register().StartAgent("IPALLOC_RANGE=10.32.0.0/16")
	m.AwaitCondition("True RangeMismatch")
	m.AwaitEvent("RangeMismatch")
	harness.Mentions(t, m.Log(), "10.32.0.0/16", "the cluster's range is 10.32.0.0/12")
	harness.Mentions(t, m.Fetch("GET /status", 6784), " 503 ", "the cluster's range is")
	harness.Equal(t, "what it did", fmt.Sprint(m.Sh("find /opt /etc/cni -type f 2>/dev/null || true"), c.Blocks()[m.Name]), "[]")

	m.StopAgent()
	m.StartAgent(harness.DualRange).AwaitCondition("False WeaveIsUp") // a family may be added
}

func TestAgentGivesBackAFamilyThatWasDropped(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	m := c.Join(1)[0]
	web := m.RunPod(harness.PodWithRole("web-node1", "static"))
	p := web.Pod
	m.Weave("status", "ipam").Exits(0, "active) in 10.32.0.0/12", "active) in fd00:32::/64")
	ipv6 := func() []netip.Prefix {
		return slices.DeleteFunc(c.Blocks()[m.Name], func(b netip.Prefix) bool { return b.Addr().Is4() })
	}
	m.StopAgent()
	m.StartAgent("IPALLOC_RANGE=10.32.0.0/12").Eventually("only the block in use is left", func() bool { return len(ipv6()) == 1 })
	m.WantOwnBlock(p)
	m.Weave("doctor").Exits(0, fmt.Sprintf("%s (%s) needs a restart", web, p.Addrs[1]), "for a static pod")
	m.Call("DEL", harness.Conf(), p).OK()
	m.Eventually("that is gone too", func() bool { return len(ipv6()) == 0 })
}

func TestAgentThatCannotStartStillWithdrawsLostBlocks(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.Join(1)[0]
	blocks := c.Blocks()[m.Name]
	m.StopAgent()
	m.Unregister()
	c.Clear(harness.BlocksPath)
	c.CreateNode("other", "172.30.0.99")
	for _, b := range blocks {
		c.CreateBlock("other", b)
	}
	m.StartAgent().AwaitProblem("there is no Node")
	m.Call("ADD", harness.Conf(), m.NewPod()).Fails(11, "no grant")
	harness.Mentions(t, m.Log(), "has lost blocks")
}

func TestAgentTellsClonesApartAndDropsAnOldGateway(t *testing.T) {
	c := harness.NewCluster(t)
	first := c.Join(1)[0]
	clone := c.PlugIn() // all here have one machine id and one boot id
	gateway := first.Report().Ranges[0].Gateway
	clone.Sh("ip link add weave up type bridge; for a in %s/12 10.32.0.1/12 10.244.1.1/24; do ip address add $a dev weave; done", gateway)
	clone.Write("/var/lib/weave/node.json", first.Sh("cat /var/lib/weave/node.json"))
	c.AwaitMesh(first, clone.Register().StartAgent())
	harness.Equal(t, "its addresses", clone.Sh("ip -4 -br address show weave | tr -s ' ' | cut -d' ' -f3-"),
		fmt.Sprint(clone.Report().Ranges[0].Gateway, "/12"))
	for _, name := range []string{"weave-vxlan", "weave-flood"} {
		if slices.Equal(first.Link(name).MAC, clone.Link(name).MAC) {
			t.Fatalf("both have the same MAC on %s", name)
		}
	}
	clone.AddPod().ReachPod(first.AddPod())
}

func TestAgentWaitsForTheAPI(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	m.APIAddress = "10.96.0.1:443"
	m.StartAgent().AwaitProblem("cannot reach the Kubernetes API at https://10.96.0.1:443")
	harness.Mentions(t, m.Log(), "10.96.0.1:443", "kube-proxy")
	harness.Mentions(t, m.Fetch("GET /status", 6784), " 503 ")
	harness.Mentions(t, m.Fetch("GET /healthz", 6784), " 200 ")
	m.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -j DNAT --to %s:6443", harness.Switch4)
	m.AwaitReady()
	m.Eventually("it has no more to say", func() bool { return len(m.Report().Problems) == 0 })
}
