//go:build e2e

package cluster

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// reachAPIByService does what kube-proxy does for the API's Service.
func reachAPIByService(m *harness.Member) {
	m.APIAddress = "10.96.0.1:443"
	m.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -j DNAT --to %s:6443", harness.Switch4)
}

func wantRefused(m *harness.Member, env string, words ...string) {
	m.T.Helper()
	state := func() string {
		return m.Snapshot() + m.Sh("nft -s list ruleset; find /opt /etc/cni /var/lib -type f 2>&1 || true")
	}
	before := state()
	m.StartAgent(env).AwaitCondition("True RangeOverlap")
	m.AwaitEvent("RangeOverlap")
	m.Weave("doctor").Exits(1, words...)
	harness.Equal(m.T, "the node", state(), before)
	harness.Equal(m.T, "its blocks", len(m.Cluster.Blocks()[m.Name]), 0)
}

func TestARangeThatHoldsTheServiceRangeIsRefused(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	reachAPIByService(m)
	wantRefused(m, "IPALLOC_RANGE=10.64.0.0/10", "10.64.0.0/10 overlaps the Service range 10.96.0.0/12")
	wantRefused(c.PlugIn().Register(), "IPALLOC_RANGE=10.100.0.0/16", "10.100.0.0/16 overlaps the Service range 10.96.0.0/12")
}

func TestANodeThatTheReleaseCutOffFromTheAPIRecovers(t *testing.T) {
	const bad = "IPALLOC_RANGE=10.64.0.0/10"
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	reachAPIByService(m)
	cutOff := func() {
		m.Programs = harness.ReleasedDir()
		m.StartAgent(bad).Eventually("it has cut itself off", func() bool { return m.Sh("ip route show type unreachable") != "" })
		m.StopAgent()
		m.Programs = harness.PluginDir()
	}
	cutOff()
	m.StartAgent(bad).AwaitCondition("True RangeOverlap")
	m.StopAgent()
	old := netip.MustParsePrefix("10.64.0.0/10")
	c.Do("POST", harness.BlocksPath, `{"apiVersion": "weave-cni.internal/v1", "kind": "AddressBlock", "metadata": {"name": "10-64-0-0-26"},
		"spec": {"cidr": "10.64.0.0/26", "node": "node1", "range": %q}}`, old) // in case its own claim was cut off
	cutOff()
	m.StartAgent().AwaitCondition("False WeaveIsUp")
	m.Self().ReachPod(m.AddPod())
	m.Eventually("the old range's blocks are gone", func() bool {
		return !strings.Contains(string(c.Do("GET", harness.BlocksPath, "")), old.String())
	})
}

func TestARangeThatHoldsANodesAddressIsRefusedButStopsNoOtherNode(t *testing.T) {
	c := harness.NewCluster(t)
	own := c.PlugIn().Register()
	wantRefused(own, "IPALLOC_RANGE=172.30.0.0/25", "172.30.0.0/25 overlaps the network of Node node1, whose address is 172.30.0.1")
	own.StopAgent()
	c.CreateNode("stray", "10.40.0.5")
	first := c.PlugIn().Register()
	wantRefused(first, "IPALLOC_RANGE=10.32.0.0/12", "10.32.0.0/12 overlaps the network of Node stray")
	c.Do("DELETE", "/api/v1/nodes/stray", "")
	first.AwaitCondition("False WeaveIsUp")

	// Once the range is in use, such a Node keeps no other from joining, and lets none join with another range.
	c.CreateNode("stray", "10.40.0.5")
	first.AwaitProblem("Node stray, whose address is 10.40.0.5")
	own.StartAgent("IPALLOC_RANGE=192.168.0.0/16").AwaitCondition("True RangeMismatch")
	own.StopAgent()
	own.StartAgent().AwaitReady().AddPod().AwaitReach(first.AwaitReady().AddPod())
}

func TestAnAgentWithAnotherRangeLeavesPolicyAsItIs(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.Join(1)[0]
	server, friend := m.RunPod(harness.PodWithRole("server", "server")), m.RunPod(harness.PodWithRole("friend", "friend"))
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	m.AwaitPolicies(1)
	state := func() string { return m.KernelState() + m.Sh("nft -s -a list ruleset") }
	m.StopAgent()
	before := state()
	m.StartAgent("IPALLOC_RANGE=192.168.0.0/16").AwaitCondition("True RangeMismatch")
	harness.Equal(t, "the node", state(), before)
	friend.ReachPod(server.Pod)
	m.Weave("explain", "default/friend", "default/server", "80").Exits(0, "node1 keeps its old rules while it has RangeMismatch")
}

func TestEitherFamilyCanBeDroppedWhicheverHasTheOldestBlock(t *testing.T) {
	for _, ranges := range [][2]string{{"fd00:32::/64", "10.32.0.0/12"}, {"10.32.0.0/12", "fd00:32::/64"}} {
		t.Run("keep "+ranges[1], func(t *testing.T) {
			m := harness.NewCluster(t).PlugIn().Register()
			for _, setting := range []string{ranges[0], ranges[0] + "," + ranges[1], ranges[1]} {
				m.StopAgent()
				m.StartAgent("IPALLOC_RANGE=" + setting).AwaitReady()
				p := m.AddPod() // which keeps its blocks from being given back
				harness.Equal(t, "a new pod's addresses", len(p.Addrs), 1+strings.Count(setting, ","))
			}
		})
	}
}

func TestAMalformedBlockIsSkippedAndReported(t *testing.T) {
	c := harness.NewCluster(t, "IPALLOC_RANGE=10.5.0.0/28")
	for _, name := range []string{"10-5-0-0-30", "10-5-0-4-30", "10-5-0-12-30"} {
		c.Do("POST", harness.BlocksPath, `{"apiVersion": "weave-cni.internal/v1", "kind": "AddressBlock", "metadata": {"name": %q},
			"spec": {"cidr": "10.5.0.0/28", "node": "nobody", "range": "nonsense"}}`, name)
	}
	m := c.PlugIn().Register().StartAgent().AwaitReady()
	harness.Equal(t, "its blocks", fmt.Sprint(c.Blocks()[m.Name]), "[10.5.0.8/30]")
	const remedy = "kubectl delete addressblock 10-5-0-0-30 10-5-0-12-30 10-5-0-4-30"
	m.Weave("doctor").Exits(0, remedy)
	harness.Equal(t, "the lines about them", strings.Count(m.Log(), remedy), 1)
}
