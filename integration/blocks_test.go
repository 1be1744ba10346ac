//go:build e2e

package integration

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func wantDistinct(t testing.TB, pods []*pod) {
	t.Helper()
	seen := map[netip.Addr]bool{}
	for _, p := range pods {
		for _, addr := range p.addrs {
			if seen[addr] {
				t.Fatalf("two pods have %s", addr)
			}
			seen[addr] = true
		}
	}
}

func TestClusterNodeTakesABurstGrowsAndShrinks(t *testing.T) {
	c := newCluster(t)
	m := c.plugIn().register().startAgent()
	m.eventually("a runtime would call the node ready", func() bool {
		_, err := os.Stat(conflistPath)
		return err == nil
	})
	m.signalAgent(unix.SIGSTOP) // what it has claimed must do
	pods := m.newPods(110)
	parallel(len(pods), 16, func(i int) { m.call("ADD", conf(), pods[i]).ok() })
	m.signalAgent(unix.SIGCONT)
	for len(pods) < 500 {
		pods = append(pods, m.add())
	}
	wantDistinct(t, pods)
	m.wantOwnBlock(pods...)
	pods[499].reachPod(pods[0])
	c.join(1)[0].add().reachPod(pods[499])

	last := pods[499]
	for _, p := range pods[:499] {
		p.unmount() // with no DEL: dead leases must not hold a block
	}
	m.eventually("idle blocks are given back", func() bool { return len(c.blocks()[m.name]) == 2 })
	m.wantOwnBlock(last)
	m.add().reachPod(last)
}

func TestClusterUsesAllOfASmallRange(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=10.5.0.0/24")
	nodes := c.join(3)
	var pods []*pod
	// Of 254 addresses, the first two nodes keep a block of 16 each, and the third gets the rest.
	for _, m := range nodes[:2] {
		pods = append(pods, m.add())
	}
	m := nodes[2]
	m.eventually("the range is used up", func() bool {
		p := m.newPod()
		o := m.call("ADD", conf(), p)
		if o.err == nil {
			pods = append(pods, p)
		}
		return len(c.blocks()[m.name]) == 14 && o.err != nil && strings.Contains(o.fails(11).Msg, "range 10.5.0.0/24 is used up") && m.report().Ranges[0].Used >= 221
	})
	wantDistinct(t, pods)
	m.wantOwnBlock(pods[2:]...)
	pods[0].awaitReach(pods[len(pods)-1])
	m.awaitEvent("RangeExhausted")
	mentions(t, m.metrics(), `weave_ipam_exhausted{range="10.5.0.0/24"} 1`, "weave_max_ips 256")
	m.call("STATUS", conf(), nil).ok()
	m.awaitReady().awaitCondition("False WeaveIsUp")
	m.weave("doctor").exits(1, "is used up")

	late := c.plugIn().register().startAgent()
	late.awaitCondition("True RangeExhausted")
	equal(t, "its configurations", late.sh("ls %s", confDir), "")
	for _, p := range pods[2:] {
		p.unmount()
	}
	late.awaitCondition("False WeaveIsUp")
}

func TestClusterAgentsThatStartTogetherShareNothing(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=10.5.0.0/24") // 16 blocks, so they collide
	for range 10 {
		c.plugIn().register()
	}
	lonely := c.members[0]
	lonely.weave("install", "--range", "10.5.0.0/24").exits(0)
	lonely.write("/var/lib/weave/node.json", `{"version": 1, "range": "10.5.0.0/24", "cluster": true}`) // as after a reboot
	mend := lonely.cutOff("reject with tcp reset")
	for _, m := range c.members {
		m.startAgent()
	}
	var pods []*pod
	for _, m := range c.members[1:] {
		own := []*pod{m.awaitReady().add(), m.add(), m.add()}
		m.wantOwnBlock(own...)
		pods = append(pods, own...)
	}
	wantDistinct(t, pods)
	lonely.call("ADD", conf(), lonely.newPod()).fails(11, "no grant")
	mend()
	lonely.awaitReady().add().awaitReach(pods[0])
}

func TestClusterNodeThatIsCutOffKeepsToTheBlocksInHand(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=10.5.0.0/24")
	nodes := c.join(2)
	m, there := nodes[0], nodes[1].add()
	free, mend := m.report().Ranges[0].Free, m.cutOff("drop")
	pods := m.attachAll(conf(), free)
	m.call("ADD", conf(), m.newPod()).fails(11, "this node's blocks")
	m.wantOwnBlock(pods...)
	m.sh("ip link delete weave-vxlan") // nor do requests that hang hold up repairs
	pods[0].awaitReach(there)

	m.stopAgent()
	m.call("DEL", conf(), pods[0]).ok()
	m.sh("ip link set weave down")
	m.attach(conf()).reachPod(there)
	m.weave("doctor").exits(1, "no agent is running")

	// One that starts with no API leaves the node as it is.
	m.startAgent().awaitProblem("Kubernetes API at https://172.30.0.254:6443")
	pods[1].reachPod(there)
	mend()
	m.awaitReady().add().awaitReach(there)
}

func TestClusterOutlivesFiftyNodesInFourBlocks(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=10.5.0.0/28")
	nodes := c.join(1)
	stays, here := nodes[0], nodes[0].add()
	silent := c.plugIn().register().startAgent().awaitReady()
	silent.stopAgent()
	kept := fmt.Sprint(c.blocks()[silent.name])
	for range 50 {
		m := c.plugIn().register().startAgent().awaitReady()
		p := m.add()
		m.wantOwnBlock(p)
		here.awaitReach(p)
		m.stopAgent()
		m.unregister()
		stays.eventually("its entries are gone", func() bool { return !strings.Contains(stays.sh("bridge fdb"), m.addr+" ") })
		equal(t, "the routes to others", len(strings.Split(stays.sh("ip route show dev weave-vxlan"), "\n")), len(c.blocks()[silent.name]))
	}
	equal(t, "the blocks of a node that is only unreachable", fmt.Sprint(c.blocks()[silent.name]), kept)
}

func TestClusterSparesADeletedNodesBlockWhileOthersAreFree(t *testing.T) {
	c := newCluster(t, "IPALLOC_RANGE=10.5.0.0/27") // eight blocks of four
	nodes := c.join(2)
	gone, greedy := nodes[0], nodes[1]
	survivor := gone.add("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	gone.unregister()
	gone.awaitProblem("Node object is gone")
	owned := func() bool {
		return slices.ContainsFunc(c.blocks()[gone.name], func(b netip.Prefix) bool { return b.Contains(survivor.addrs[0]) })
	}
	for owned() {
		greedy.add()
		if blocks := c.blocks(); !owned() && len(blocks[greedy.name])+len(blocks[gone.name]) < 7 {
			t.Fatalf("its block went while others were free: %v", blocks)
		}
	}
	gone.awaitEvent("BlockLost")
	mentions(t, gone.log(), "whose block another node has now")
	gone.weave("doctor").exits(1, "shop/web", "belongs to another node", "kubectl delete pod -n shop web")
	p := gone.newPod()
	if gone.call("ADD", conf(), p).err == nil {
		gone.wantOwnBlock(p)
	}
}

func TestClusterFreesADeletedNodesBlocksAfterTheGrace(t *testing.T) {
	c := newCluster(t, "WEAVE_BLOCK_GRACE=1s")
	nodes := c.join(2)
	p := nodes[1].add()
	gateway := nodes[1].report().Ranges[0].Gateway
	nodes[1].unregister()
	nodes[0].eventually("they are free", func() bool { return len(c.blocks()["node2"]) == 0 })
	// Its kubelet registers again, and the pod never noticed.
	nodes[1].register()
	nodes[0].add().awaitReach(p)
	nodes[1].wantOwnBlock(p)
	equal(t, "the gateway", nodes[1].report().Ranges[0].Gateway, gateway)
}

func TestClusterRefusesAnotherRange(t *testing.T) {
	c := newCluster(t)
	c.join(1)
	m := c.plugIn().register().startAgent("IPALLOC_RANGE=10.32.0.0/16")
	m.awaitCondition("True RangeMismatch")
	m.awaitEvent("RangeMismatch")
	mentions(t, m.log(), "10.32.0.0/16", "the cluster's range is 10.32.0.0/12")
	mentions(t, m.fetch("GET /status", 6784), " 503 ", "the cluster's range is")
	equal(t, "what it did", fmt.Sprint(m.sh("find /opt /etc/cni -type f 2>/dev/null || true"), c.blocks()[m.name]), "[]")

	m.stopAgent()
	m.startAgent(dualRange).awaitCondition("False WeaveIsUp") // a family may be added
}

func TestClusterGivesBackAFamilyThatWasDropped(t *testing.T) {
	c := newCluster(t, dualRange)
	m := c.join(1)[0]
	web := m.run(role("web-node1", "static"))
	p := web.pod
	m.weave("status", "ipam").exits(0, "active) in 10.32.0.0/12", "active) in fd00:32::/64")
	ipv6 := func() []netip.Prefix {
		return slices.DeleteFunc(c.blocks()[m.name], func(b netip.Prefix) bool { return b.Addr().Is4() })
	}
	m.stopAgent()
	m.startAgent("IPALLOC_RANGE=10.32.0.0/12").eventually("only the block in use is left", func() bool { return len(ipv6()) == 1 })
	m.wantOwnBlock(p)
	m.weave("doctor").exits(0, fmt.Sprintf("%s (%s) needs a restart", web, p.addrs[1]), "for a static pod")
	m.call("DEL", conf(), p).ok()
	m.eventually("that is gone too", func() bool { return len(ipv6()) == 0 })
}

func TestClusterAgentThatCannotStartStillWithdrawsLostBlocks(t *testing.T) {
	c := newCluster(t)
	m := c.join(1)[0]
	blocks := c.blocks()[m.name]
	m.stopAgent()
	m.unregister()
	c.clear(blocksPath)
	c.createNode("other", "172.30.0.99")
	for _, b := range blocks {
		c.createBlock("other", b)
	}
	m.startAgent().awaitProblem("there is no Node")
	m.call("ADD", conf(), m.newPod()).fails(11, "no grant")
	mentions(t, m.log(), "has lost blocks")
}

func TestClusterTellsClonesApartAndDropsAnOldGateway(t *testing.T) {
	c := newCluster(t)
	first := c.join(1)[0]
	clone := c.plugIn() // all here have one machine id and one boot id
	gateway := first.report().Ranges[0].Gateway
	clone.sh("ip link add weave up type bridge; for a in %s/12 10.32.0.1/12 10.244.1.1/24; do ip address add $a dev weave; done", gateway)
	clone.write("/var/lib/weave/node.json", first.sh("cat /var/lib/weave/node.json"))
	c.awaitMesh(first, clone.register().startAgent())
	equal(t, "its addresses", clone.sh("ip -4 -br address show weave | tr -s ' ' | cut -d' ' -f3-"), fmt.Sprint(clone.report().Ranges[0].Gateway, "/12"))
	for _, name := range []string{"weave-vxlan", "weave-flood"} {
		if slices.Equal(first.link(name).MAC, clone.link(name).MAC) {
			t.Fatalf("both have the same MAC on %s", name)
		}
	}
	clone.add().reachPod(first.add())
}

func TestClusterAgentWaitsForTheAPI(t *testing.T) {
	c := newCluster(t)
	m := c.plugIn().register()
	m.apiAddress = "10.96.0.1:443"
	m.startAgent().awaitProblem("cannot reach the Kubernetes API at https://10.96.0.1:443")
	mentions(t, m.log(), "10.96.0.1:443", "kube-proxy")
	mentions(t, m.fetch("GET /status", 6784), " 503 ")
	mentions(t, m.fetch("GET /healthz", 6784), " 200 ")
	m.sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -j DNAT --to %s:6443", switch4)
	m.awaitReady()
	m.eventually("it has no more to say", func() bool { return len(m.report().Problems) == 0 })
}
