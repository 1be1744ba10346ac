//go:build e2e

package policy

import (
	"testing"

	"weave-cni/integration/harness"
)

// everyKindOfRule makes every kind of set and match that a policy can.
const everyKindOfRule = `{"podSelector": {"matchLabels": {"role": "server"}}, "policyTypes": ["Ingress", "Egress"],
	"ingress": [{"from": [{"ipBlock": {"cidr": "172.30.0.0/24"}}],
		"ports": [{"port": "web"}, {"port": 1, "endPort": 5, "protocol": "SCTP"}]}],
	"egress": [{"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}, {"ipBlock": {"cidr": "::/0"}}, {"podSelector": {}}],
		"ports": [{"port": 53, "protocol": "UDP"}, {"port": "web"}]}]}`

func (s scene) wantEnforced() {
	s.T.Helper()
	s.friend.AwaitReach(s.server.Pod)
	s.outsider.CannotReachPod(s.server.Pod)
}

func TestASavedRulesetLoadsAndMeansTheSame(t *testing.T) {
	s := newScene(t, harness.DualRange)
	other := s.Cluster.Join(1)[0]
	far := other.RunPod(harness.PodWithRole("far", "friend"))
	s.Attach(harness.Conf(`"name": "side", "bridge": "side", "ipam": {"subnet": "10.1.0.0/24"}`))
	s.Cluster.ApplyPolicy("default", "9.every-kind", everyKindOfRule)
	s.AwaitPolicies(2)
	far.AwaitReach(s.server.Pod)
	s.StopAgent()
	saved := s.Sh("nft list ruleset 2>/dev/null")
	s.Write("/run/saved", saved)
	s.Sh("nft flush ruleset; nft -f /run/saved")
	s.wantEnforced()
	far.ReachPod(s.server.Pod)

	// After a reboot, none of the links are there.
	rebooted := s.Cluster.PlugIn().Register()
	rebooted.Write("/run/saved", saved)
	rebooted.Sh("nft -f /run/saved")
	rebooted.StartAgent().AwaitPolicies(2)
	late := rebooted.RunPod(harness.PodWithRole("late", "friend"))
	late.AwaitReach(far.Pod)
	late.Reach(s.Cluster.TheSwitch(), harness.OutsideAddr)

	// An old copy does not outlast the running agent, though it has as many rules and elements.
	s.StartAgent().AwaitPolicies(2)
	late.AwaitReach(s.server.Pod)
	s.Sh("(echo flush ruleset; nft list ruleset 2>/dev/null) >/run/saved")
	s.Cluster.Relabel(harness.PodsPath("default")+"/friend", harness.Labels{})
	s.Cluster.Relabel(harness.PodsPath("default")+"/outsider", harness.Labels{"role": "friend"})
	s.friend, s.outsider = s.outsider, s.friend
	s.wantEnforced()
	s.Sh("nft -f /run/saved")
	s.wantEnforced()
}

func TestPolicyWorksWithDeletedAltNamesStandingInForAnOldKernel(t *testing.T) {
	s := newScene(t, harness.DualRange)
	s.StopAgent()
	for _, link := range s.Links() {
		for _, name := range link.AltNames {
			s.Sh("ip link property del dev %s altname %s", link.Name, name)
		}
	}
	s.StartAgent().AwaitPolicies(1)
	s.wantEnforced()
	for _, p := range []harness.KubePod{s.server, s.friend, s.outsider} { // or the store would miss their names
		s.Call("DEL", harness.Conf(), p.Pod).OK()
	}
}

func TestANodeWorksWithOwnedTablesStandingInForNoBridgeFamily(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	m.HoldTables("bridge weave-trial", "bridge weave-tunnel", "bridge weave-policy")
	m.StartAgent("EXPECT_NPC=0").AwaitCondition("False WeaveIsUp")
	harness.Mentions(t, m.Log(), "the kernel lacks nftables' bridge family")
	harness.Omits(t, m.Log(), "NetworkPolicy")
	m.StopAgent()

	scene := sceneOn(m.StartAgent().AwaitReady())
	scene.wantEnforced()
	c.Join(1)[0].RunPod(harness.PodWithRole("far", "friend")).AwaitReach(scene.server.Pod)
	m.Weave("doctor").Exits(0, "a pod that forges addresses")
	m.StopAgent()
	m.AddPod().CannotReachPod(scene.friend.Pod) // a new pod is still held back
	harness.Omits(t, m.Sh("nft list chains bridge"), "chain")
}
