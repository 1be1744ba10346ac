//go:build e2e

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"weave-cni/integration/harness"
)

func TestAgentRefusesAPasswordAndBadValues(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	for variable, want := range map[string]string{
		"WEAVE_PASSWORD=hunter2":        "encryption is not offered yet",
		"EXTRA_ARGS=--password hunter2": "encryption is not offered yet",
		"IPALLOC_RANGE=10.32.0.0":       "write it like 10.32.0.0/16",
	} {
		cmd := m.AgentCommand(variable)
		deadline := time.AfterFunc(harness.Timeout, func() { _ = cmd.Process.Kill() })
		output, err := cmd.CombinedOutput()
		if !deadline.Stop() || err == nil {
			t.Fatalf("it ran with %s", variable)
		}
		harness.Mentions(t, string(output), want)
		harness.Omits(t, string(output), "hunter2")
	}
	harness.Equal(t, "what it left", m.Sh("find /opt /var/lib -mindepth 1; ip -br link show type vxlan"), "")
}

func TestAgentHonoursWeavesVariables(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	m.UseLegacyIPTables()
	m.StartAgent("WEAVE_MTU=1376", "HAIRPIN_MODE=false", "NO_MASQ_LOCAL=0", "IPTABLES_BACKEND=nft", "CONN_LIMIT=100", "WEAVE_NO_FASTDP=1",
		"WEAVE_HTTP_ADDR=127.0.0.1:7000", "WEAVE_STATUS_ADDR=:7001", "WEAVE_METRICS_ADDR=:7002").AwaitReady()
	p := m.StartPod()
	harness.Equal(t, "the MTU", p.Sh("cat /sys/class/net/eth0/mtu"), "1376")
	harness.Mentions(t, m.Sh("bridge -d link show dev %s", m.HostVeths()[0]), "hairpin off")
	harness.Omits(t, m.Sh("iptables-legacy-save"), "WEAVE")
	harness.Mentions(t, m.Sh("iptables-nft-save 2>&1"), "WEAVE-FWD", "WEAVE-NAT")
	for _, variable := range []string{"CONN_LIMIT is not needed", "WEAVE_NO_FASTDP is not supported"} {
		harness.Equal(t, "the lines with "+variable, strings.Count(m.Log(), variable), 1)
	}
	harness.Equal(t, "the default ports", m.Fetch("GET /status", 6784)+m.Metrics(), "")
	harness.Mentions(t, m.Fetch("GET /status", 7000), " 200 ", "        Service: router\n", "         Status: ready\n",
		"          Range: 10.32.0.0/12\n")
	harness.Mentions(t, m.Fetch("GET /status/ipam", 7001), "(node1)", "128 IPs")
	m.Eventually("the pod is counted", func() bool {
		return strings.Contains(m.Fetch("GET /metrics", 7002), `weave_ips{state="local-used"} 2`)
	})
	harness.Mentions(t, m.Fetch("GET /status", 7002)+m.Fetch("GET /report", 7001), " 404 ")
	harness.Omits(t, m.Fetch("GET /status", 7002)+m.Fetch("GET /report", 7001), " 200 ")
	for _, request := range []string{"POST /status", "DELETE /status/peers", "PUT /metrics"} {
		harness.Mentions(t, m.Fetch(request, 7000), " 405 ")
	}

	m.Sh("iptables -t nat -A PREROUTING -p udp --dport 30000 -j DNAT --to %s:53", p.Addrs[0])
	client := func() string { return c.TheSwitch().ReachPort(p, 53, m.Addr+"#30000") }
	harness.Equal(t, "the client with NO_MASQ_LOCAL=0", client(), m.Report().Ranges[0].Gateway.String())
	m.StopAgent()
	m.StartAgent("IPTABLES_BACKEND=nft", "WEAVE_MTU=9000").AwaitReady().
		AwaitProblem("WEAVE_MTU is 9000, but the link of 172.30.0.1 leaves pods 1450")
	harness.Equal(t, "the client without it", client(), harness.Switch4)
	harness.Omits(t, m.Sh("cat %s", harness.ConflistPath), "hairpinMode")
}

// oldWeave is what Weave Net leaves, but for its datapath.
const oldWeave = `ip link add weave mtu 1376 up type bridge; ip address add %s/12 dev weave
	ip link add vethwe-bridge master weave up type veth peer name vethwe-datapath
	mkdir -p /var/lib/weave /opt/cni/bin /etc/cni/net.d; touch /var/lib/weave/weave-netdata.db
	cp /bin/false /opt/cni/bin/weave-plugin-2.8.1; ln -s weave-plugin-2.8.1 /opt/cni/bin/weave-net
	echo '{"cniVersion": "0.3.0", "name": "weave", "plugins": [{"name": "weave", "type": "weave-net", "hairpinMode": true},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}' >/etc/cni/net.d/10-weave.conflist
	ip xfrm policy add src 172.30.0.1 dst 172.30.0.2 proto udp dir out mark 0x20000 mask 0x20000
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
		-m conntrack ! --ctstate RELATED,ESTABLISHED -m comment --comment "Block non-local access" -j DROP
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

func TestAgentTakesOverFromWeaveNet(t *testing.T) {
	c := harness.NewCluster(t)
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
	env := nodes[0].Env
	nodes[0].UsePlainIPTables()
	nodes[0].StartAgent().Env = env
	c.AwaitMesh(nodes[0], nodes[1].StartAgent())
	for _, m := range nodes[:2] {
		left := m.Sh("iptables-nft-save 2>&1; iptables-legacy-save; ip link; ls /var/lib/weave /opt/cni/bin; ip xfrm policy")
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

func TestNodeIsUninstalledWhole(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange, "NO_MASQ_LOCAL=0")
	c.ApplyPolicy("default", "deny", `{"podSelector": {}}`)
	m := c.PlugIn().Register()
	// As its volumes do.
	m.Sh("mkdir -p /opt/host/bin /opt/host/net.d %[1]s %[2]s; mount --bind /opt/host/bin %[1]s; mount --bind /opt/host/net.d %[2]s",
		harness.BinDir, harness.ConfDir)
	m.StartAgent()
	c.Join(1)
	m.Weave("uninstall").Exits(1, "delete its DaemonSet")
	m.Weave("install", "--range", "10.1.0.0/16").Exits(1, "a cluster's node")
	m.StopAgent()
	m.Sh("umount %s %s", harness.BinDir, harness.ConfDir)
	m.Weave("uninstall").Exits(1, "cni-bin and cni-conf")
	m.Weave("uninstall", "--bin-dir", "/opt/host/bin", "--conf-dir", "/opt/host/net.d").Exits(0)
	left := m.Sh("ip link; ip route; ip -6 route; nft list ruleset; find /opt /var/lib /etc/cni -type f; ls /run")
	for _, trace := range []string{"weave", "WEAVE", "proto 87", "portmap"} {
		harness.Omits(t, left, trace)
	}
	m.Weave("status", "peers").Exits(1, "no agent is running")
	m.Weave("status", "nonsense").Exits(2, "nonsense")
}
