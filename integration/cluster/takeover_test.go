//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"testing"

	"github.com/vishvananda/netlink"

	"weave-cni/integration/harness"
)

// oldWeave is what an encrypted Weave Net leaves, but for its datapath.
const oldWeave = `ip link add weave mtu 1376 up type bridge; ip address add %s/12 dev weave
	ip link add vethwe-bridge master weave up type veth peer name vethwe-datapath
	mkdir -p /var/lib/weave /opt/cni/bin /etc/cni/net.d; touch /var/lib/weave/weave-netdata.db
	cp /bin/false /opt/cni/bin/weave-plugin-2.8.1; ln -s weave-plugin-2.8.1 /opt/cni/bin/weave-net
	echo '{"cniVersion": "0.3.0", "name": "weave", "plugins": [{"name": "weave", "type": "weave-net", "hairpinMode": true},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}' >/etc/cni/net.d/10-weave.conflist
	ip xfrm policy add src 172.30.0.1 dst 172.30.0.2 proto udp dir out mark 0x20000 mask 0x20000 \
		tmpl src 172.30.0.1 dst 172.30.0.2 proto esp spi 0x1234 mode transport
	iptables-%s-restore <<-END
	*mangle
	-N WEAVE-CANARY
	-N WEAVE-IPSEC-OUT
	-A OUTPUT -j WEAVE-IPSEC-OUT
	COMMIT
	*nat
	-N WEAVE
	-A POSTROUTING -j WEAVE
	-A WEAVE -m set --match-set weaver-no-masq-local dst -m comment --comment "Prevent SNAT to locally running containers" -j RETURN
	-A WEAVE ! -s 10.32.0.0/12 -d 10.32.0.0/12 -j MASQUERADE
	COMMIT
	*filter
	-N WEAVE-NPC
	-N WEAVE-NPC-DEFAULT
	-N WEAVE-NPC-EGRESS
	-A INPUT -d 127.0.0.1/32 -p tcp -m tcp --dport 6784 -m addrtype ! --src-type LOCAL \
		-m conntrack ! --ctstate RELATED,ESTABLISHED -m comment --comment "Block non-local access to Weave Net control port" -j DROP
	-A INPUT -i weave -j WEAVE-NPC-EGRESS
	-A INPUT -p tcp --dport 23 -j DROP
	-A FORWARD -i weave -m comment --comment "NOTE: this must go before '-j KUBE-FORWARD'" -j WEAVE-NPC-EGRESS
	-A FORWARD -o weave -m comment --comment "NOTE: this must go before '-j KUBE-FORWARD'" -j WEAVE-NPC
	-A FORWARD -o weave -m state --state NEW -j NFLOG --nflog-group 86
	-A FORWARD -o weave -j DROP
	-A FORWARD -i weave ! -o weave -j ACCEPT
	-A FORWARD -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
	-A OUTPUT ! -p esp -m policy --dir out --pol none -m mark --mark 0x20000/0x20000 -j DROP
	-A WEAVE-NPC -m state --state NEW -j WEAVE-NPC-DEFAULT
	COMMIT
	END`

func checkTakeover(t *testing.T, addOldDatapath func(*harness.Node)) {
	c := harness.NewCluster(t, harness.Password)
	// The third has not been upgraded yet, and has a pod in the block that the first would like.
	nodes := []*harness.Member{c.PlugIn().Register(), c.PlugIn().Register(), c.PlugIn().Register()}
	for i, m := range nodes {
		m.Enter()
		m.Must(netlink.IpsetCreate("weaver-no-masq-local", "hash:net", netlink.IpsetCreateOptions{}))
		m.Sh(oldWeave, []string{"10.32.0.1", "10.40.0.0", "10.44.0.0"}[i], []string{"nft", "legacy", "nft"}[i])
		addOldDatapath(m.Node)
	}
	old := []*harness.Pod{
		nodes[0].OldPod("a", "10.32.0.2"), nodes[0].OldPod("b", "10.32.0.3"), nodes[0].OldPod("c", "10.32.0.70"),
		nodes[1].OldPod("d", "10.40.0.1"), nodes[2].OldPod("e", "10.32.0.71"),
	}
	nodes[0].UsePlainIPTables()
	c.AwaitMesh(nodes[0].StartAgent(), nodes[1].StartAgent())
	for i, m := range nodes[:2] {
		left := m.Sh("%s; ip link; ls /var/lib/weave /opt/cni/bin; ip xfrm policy", []string{"iptables-save", "iptables-legacy-save"}[i])
		for _, trace := range []string{"NPC", "CANARY", "IPSEC", ":WEAVE ", "NFLOG", "-o weave -j DROP",
			"0x20000", "6784", "datapath", "vethwe-", "netdata", "2.8.1"} {
			harness.Omits(t, left, trace)
		}
		harness.Mentions(t, left, "--dport 23 -j DROP")
		sets, err := netlink.IpsetListAll()
		harness.Equal(t, "the ipsets", fmt.Sprint(sets, err), "[] <nil>")
	}
	harness.Mentions(t, fmt.Sprint(c.Blocks()["node1"]), "10.32.0.0/26")
	harness.Omits(t, fmt.Sprint(c.Blocks()), "10.32.0.64/26")
	fresh := append(nodes[0].AttachAll(harness.Conf(), 70), nodes[1].StartPod())
	wantDistinct(t, append(fresh, old...))
	fresh[0].ReachPod(fresh[70])
	old[0].ReachPod(old[1])
	nodes[0].Weave("doctor").Exits(0, "default/a (10.32.0.2) needs a restart", "kubectl delete pod -n default b", "default/c")

	// They stay under policy until then.
	c.ApplyPolicy("default", "deny", `{"podSelector": {}, "policyTypes": ["Ingress"]}`)
	nodes[0].AwaitPolicies(1)
	old[0].CannotReach(old[1], old[1].Addrs[0])
	nodes[0].Self().ReachPod(old[1])

	nodes[0].Call("DEL", harness.Conf(), old[0]).OK()
	old[0].Unmount()
	nodes[0].Eventually("one is off the list", func() bool { return len(nodes[0].Report().StalePods) == 2 })
}

// policySet is named as Weave Net's policy controller names its sets.
const policySet = "weave-;rGqyMIl1HN^cfDki~Z$3]6!N"

func addSets(m *harness.Member, names ...string) {
	m.Enter()
	for _, name := range names {
		m.Must(netlink.IpsetCreate(name, "hash:net", netlink.IpsetCreateOptions{}))
	}
}

func setNames(m *harness.Member) string {
	m.Enter()
	sets, err := netlink.IpsetListAll()
	m.Must(err)
	var names []string
	for _, set := range sets {
		names = append(names, set.SetName)
	}
	return fmt.Sprint(names)
}

// newOldNode returns a node where Weave Net has run, with its rules on that back end.
func newOldNode(t *testing.T, backEnd string) *harness.Member {
	m := harness.NewCluster(t, harness.Off).PlugIn().Register()
	addSets(m, "weaver-no-masq-local", policySet)
	m.Sh(oldWeave, "10.32.0.1", backEnd)
	return m
}

func wantNoWeaveNet(m *harness.Member) {
	m.T.Helper()
	left := m.Sh("nft list ruleset 2>&1; iptables-legacy-save 2>&1; ip link; ls /var/lib/weave; ip xfrm policy") + setNames(m)
	for _, trace := range []string{"NPC", "CANARY", "IPSEC", "WEAVE {", ":WEAVE ", "group 86", "0x20000", "0x00020000", "127.0.0.1",
		"vethwe-", "netdata", "no-masq", policySet} {
		harness.Omits(m.T, left, trace)
	}
}

// lookalikes have the names or the mark of Weave Net's objects, but are the host's own.
const lookalikes = `ip link add datapath type bridge; ip link add vxlan-6784 type vxlan id 7 dstport 4789; ip link add vethwedu type bridge
	ip xfrm policy add src 192.168.1.0/24 dst 192.168.2.0/24 dir out mark 0x20000 \
		tmpl src 192.0.2.1 dst 192.0.2.2 proto esp mode tunnel
	ip6tables -N WEAVE-NPC; ip6tables -A FORWARD -o weave -j DROP; iptables -N WEAVE`

func TestAgentRemovesNothingFromAHostThatNeverRanWeaveNet(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	addSets(m, "weave-admins", policySet)
	m.Sh(lookalikes)
	m.Sh(`ip xfrm policy add src 172.30.0.1 dst 172.30.0.2 proto udp dir out mark 0x20000 mask 0x20000 \
		tmpl src 172.30.0.1 dst 172.30.0.2 proto esp spi 0x1234 mode transport
		iptables -A FORWARD -o weave -j DROP`)
	state := func() string {
		return m.Sh(`ip -br link | grep -E 'datapath|6784|vethwedu'; ip xfrm policy
			(iptables -S; ip6tables -S) | grep -E 'NPC|WEAVE$|DROP'`) + setNames(m)
	}
	before := state()
	m.StartAgent().AwaitReady()
	harness.Equal(t, "the host's own", state(), before)
	harness.Omits(t, m.Log(), "Weave Net")
	doctor := m.Weave("doctor").Exits(1, "-A FORWARD -o weave -j DROP").Stdout
	harness.Omits(t, doctor, "Weave Net left")
	harness.Omits(t, doctor, "policy controller")
}

func TestAgentSparesLookalikesWhereWeaveNetRan(t *testing.T) {
	m := newOldNode(t, "nft")
	addSets(m, "weave-admins")
	m.Sh(lookalikes)
	harness.Omits(t, m.Weave("doctor").Exits(1, "Weave Net left", "vethwe-bridge").Stdout, "datapath")
	m.StartAgent().AwaitReady()
	harness.Mentions(t, m.Sh("ip link; ip xfrm policy; iptables -S; ip6tables -S"),
		" datapath:", "vxlan-6784", "vethwedu", "192.168.2.0/24", "-N WEAVE\n", "-N WEAVE-NPC", "-o weave -j DROP")
	harness.Equal(t, "the ipsets", setNames(m), "[weave-admins]")
	harness.Omits(t, m.Sh("ip xfrm policy"), "172.30.0.2")
	harness.Omits(t, m.Sh("iptables -S"), "NPC")
}

func TestAgentFinishesATakeoverThatWasKilledHalfWay(t *testing.T) {
	m := newOldNode(t, "nft")
	m.Sh("ip link delete vethwe-bridge; rm /var/lib/weave/weave-netdata.db") // so that the chains are the only evidence
	// It kills the agent after each edit of Weave Net's chains that it has not seen before.
	m.WriteScript("/run/killer/iptables-nft-restore", `edit=$(cat); echo "$edit" | `+m.Sh("command -v iptables-nft-restore")+` "$@" || exit
		case $edit in *"-F WEAVE"*|*"-X WEAVE"*) ! mkdir /run/killer/$(echo "$edit" | cksum | tr -d ' ') || kill -9 $PPID; esac`)
	kills := 0
	for ; m.Sh("iptables-save | grep -c -e NPC -e CANARY -e ':WEAVE ' || true") != "0"; kills++ {
		m.StartAgent("PATH=/run/killer:" + os.Getenv("PATH"))
		m.Eventually("the agent is killed", func() bool { return m.Sh("cut -d' ' -f3 /proc/%d/stat", m.Agent.Process.Pid) == "Z" })
		m.StopAgent()
	}
	if kills < 3 {
		t.Fatalf("it was killed only %d times", kills)
	}
	m.StartAgent().AwaitReady()
	wantNoWeaveNet(m)
}

// iptables 1.8.7 cannot list the native log expression that later versions write for NFLOG.
// This host's iptables may be one of those, so a rule with a native conntrack expression stands in as the one it cannot list.
func TestAgentTakesOverATableThatIPTablesCannotListWithAStandInRule(t *testing.T) {
	m := newOldNode(t, "nft")
	m.Sh(`iptables -P FORWARD DROP; nft add rule ip filter FORWARD ct state invalid drop
		nft add rule ip filter FORWARD oifname weave tcp dport '{ 23, 25 }' drop
		nft add rule ip nat POSTROUTING oifname vpn masquerade
		if iptables -S; then exit 1; fi`)
	harness.Mentions(t, m.Weave("doctor").Exits(1).Stdout, "filter chain WEAVE-NPC", "-o weave -j DROP")
	m.StartAgent().AwaitReady()
	wantNoWeaveNet(m)
	harness.Mentions(t, m.Sh("nft list ruleset 2>&1"), "tcp dport 23 ", "ct state invalid drop", "{ 23, 25 } drop", `"vpn" masquerade`)
	p := m.StartPod()
	p.ReachPod(m.StartPod())
	p.Reach(m.Cluster.TheSwitch(), harness.Switch4)
}

func TestRulesThatTheHostHasNoIPTablesLegacyForAreNamed(t *testing.T) {
	m := newOldNode(t, "legacy")
	restore := m.HideIPTables("legacy")
	m.StartAgent().AwaitProblem("install iptables-legacy on the host, or reboot it")
	harness.Equal(t, "ready", m.Report().Ready, false)
	harness.Omits(t, m.Log(), "removed Weave Net")
	m.Weave("doctor").Exits(1, "WEAVE-NPC", "the host has no iptables-legacy", "reboot")
	restore()
	m.AwaitReady()
	wantNoWeaveNet(m)
}

func TestAChainThatDropsNothingNeedsNoIPTablesLegacy(t *testing.T) {
	m := newOldNode(t, "nft")
	m.Sh("iptables-legacy -t mangle -N WEAVE-CANARY")
	m.HideIPTables("legacy")
	m.StartAgent().AwaitReady()
	harness.Mentions(t, m.Log(), "could not remove Weave Net's rules in iptables-legacy -t mangle")
	harness.Mentions(t, m.Log(), "removed Weave Net's link vethwe-bridge")
	m.StartPod().ReachPod(m.StartPod())
	harness.Omits(t, m.Weave("doctor").Exits(0, "mangle chain WEAVE-CANARY", "reboot").Stdout, "WEAVE-NPC")
}
