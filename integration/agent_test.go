//go:build e2e

package integration

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

func TestClusterAgentRefusesAPasswordAndBadValues(t *testing.T) {
	m := newCluster(t).plugIn().register()
	for variable, want := range map[string]string{
		"WEAVE_PASSWORD=hunter2":        "encryption is not offered yet",
		"EXTRA_ARGS=--password hunter2": "encryption is not offered yet",
		"IPALLOC_RANGE=10.32.0.0":       "write it like 10.32.0.0/16",
	} {
		cmd := m.agentCommand(variable)
		deadline := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
		output, err := cmd.CombinedOutput()
		if !deadline.Stop() || err == nil {
			t.Fatalf("it ran with %s", variable)
		}
		mentions(t, string(output), want)
		omits(t, string(output), "hunter2")
	}
	equal(t, "what it left", m.sh("find /opt /var/lib -mindepth 1; ip -br link show type vxlan"), "")
}

func TestClusterAgentHonoursWeavesVariables(t *testing.T) {
	c := newCluster(t)
	m := c.plugIn().register()
	m.useLegacyIPTables()
	m.startAgent("WEAVE_MTU=1376", "HAIRPIN_MODE=false", "NO_MASQ_LOCAL=0", "IPTABLES_BACKEND=nft", "CONN_LIMIT=100", "WEAVE_NO_FASTDP=1",
		"WEAVE_HTTP_ADDR=127.0.0.1:7000", "WEAVE_STATUS_ADDR=:7001", "WEAVE_METRICS_ADDR=:7002").awaitReady()
	p := m.start()
	equal(t, "the MTU", p.sh("cat /sys/class/net/eth0/mtu"), "1376")
	mentions(t, m.sh("bridge -d link show dev %s", m.ports()[0]), "hairpin off")
	omits(t, m.sh("iptables-legacy-save"), "WEAVE")
	mentions(t, m.sh("iptables-nft-save 2>&1"), "WEAVE-FWD", "WEAVE-NAT")
	for _, variable := range []string{"CONN_LIMIT is not needed", "WEAVE_NO_FASTDP is not supported"} {
		equal(t, "the lines with "+variable, strings.Count(m.log(), variable), 1)
	}
	equal(t, "the default ports", m.fetch("GET /status", 6784)+m.metrics(), "")
	mentions(t, m.fetch("GET /status", 7000), " 200 ", "        Service: router\n", "         Status: ready\n", "          Range: 10.32.0.0/12\n")
	mentions(t, m.fetch("GET /status/ipam", 7001), "(node1)", "128 IPs")
	m.eventually("the pod is counted", func() bool { return strings.Contains(m.fetch("GET /metrics", 7002), `weave_ips{state="local-used"} 2`) })
	mentions(t, m.fetch("GET /status", 7002)+m.fetch("GET /report", 7001), " 404 ")
	omits(t, m.fetch("GET /status", 7002)+m.fetch("GET /report", 7001), " 200 ")
	for _, request := range []string{"POST /status", "DELETE /status/peers", "PUT /metrics"} {
		mentions(t, m.fetch(request, 7000), " 405 ")
	}

	m.sh("iptables -t nat -A PREROUTING -p udp --dport 30000 -j DNAT --to %s:53", p.addrs[0])
	client := func() string { return c.theSwitch().reachPort(p, 53, m.addr+"#30000") }
	equal(t, "the client with NO_MASQ_LOCAL=0", client(), m.report().Ranges[0].Gateway.String())
	m.stopAgent()
	m.startAgent("IPTABLES_BACKEND=nft", "WEAVE_MTU=9000").awaitReady().awaitProblem("WEAVE_MTU is 9000, but the link of 172.30.0.1 leaves pods 1450")
	equal(t, "the client without it", client(), switch4)
	omits(t, m.sh("cat %s", conflistPath), "hairpinMode")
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
	-A INPUT -d 127.0.0.1/32 -p tcp -m tcp --dport 6784 -m addrtype ! --src-type LOCAL -m conntrack ! --ctstate RELATED,ESTABLISHED -m comment --comment "Block non-local access" -j DROP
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

// oldPod is one that Weave Net attached.
func (m *member) oldPod(name, addr string) *pod {
	p := m.newPod()
	p.addrs = []netip.Addr{netip.MustParseAddr(addr)}
	m.sh(`ip link add vethwepl%s master weave up type veth peer name eth0 netns %s
		ip -n %[2]s address add %[3]s/12 dev eth0; ip -n %[2]s link set eth0 up`, name, p.name, addr)
	m.c.createPod(kubePod{Namespace: "default", Name: name, Node: m.name})
	m.c.setPodIPs("default", name, p.addrs)
	return p
}

func TestClusterTakesOverFromWeaveNet(t *testing.T) {
	c := newCluster(t)
	// The third has not been upgraded yet, and has a pod in the block that the first would like.
	nodes := []*member{c.plugIn().register(), c.plugIn().register(), c.plugIn().register()}
	for i, m := range nodes {
		m.enter()
		m.must(netlink.IpsetCreate("weaver-no-masq-local", "hash:net", netlink.IpsetCreateOptions{}))
		m.sh(oldWeave, []string{"10.32.0.1", "10.40.0.0", "10.44.0.0"}[i], []string{"nft", "legacy", "nft"}[i])
		m.addOldDatapath()
	}
	old := []*pod{
		nodes[0].oldPod("a", "10.32.0.2"), nodes[0].oldPod("b", "10.32.0.3"), nodes[0].oldPod("c", "10.32.0.70"),
		nodes[1].oldPod("d", "10.40.0.1"), nodes[2].oldPod("e", "10.32.0.71"),
	}
	env := nodes[0].env
	nodes[0].usePlainIPTables()
	nodes[0].startAgent().env = env
	c.awaitMesh(nodes[0], nodes[1].startAgent())
	for _, m := range nodes[:2] {
		left := m.sh("iptables-nft-save 2>&1; iptables-legacy-save; ip link; ls /var/lib/weave /opt/cni/bin; ip xfrm policy")
		for _, trace := range []string{"NPC", "CANARY", "IPSEC", ":WEAVE ", "NFLOG", "-o weave -j DROP", "0x20000", "6784", "datapath", "vethwe-", "netdata", "2.8.1"} {
			omits(t, left, trace)
		}
		mentions(t, left, "--dport 23 -j DROP")
		sets, err := netlink.IpsetListAll()
		equal(t, "the ipsets", fmt.Sprint(sets, err), "[] <nil>")
	}
	mentions(t, fmt.Sprint(c.blocks()["node1"]), "10.32.0.0/26")
	omits(t, fmt.Sprint(c.blocks()), "10.32.0.64/26")
	fresh := append(nodes[0].attachAll(conf(), 70), nodes[1].start())
	wantDistinct(t, append(fresh, old...))
	fresh[0].reachPod(fresh[70])
	old[0].reachPod(old[1])
	nodes[0].weave("doctor").exits(0, "default/a (10.32.0.2) needs a restart", "kubectl delete pod -n default b", "default/c")

	// They stay under policy until then.
	c.applyPolicy("default", "deny", `{"podSelector": {}, "policyTypes": ["Ingress"]}`)
	nodes[0].awaitPolicies(1)
	old[0].cannotReach(old[1], old[1].addrs[0])
	nodes[0].self().reachPod(old[1])

	nodes[0].call("DEL", conf(), old[0]).ok()
	old[0].unmount()
	nodes[0].eventually("one is off the list", func() bool { return len(nodes[0].report().StalePods) == 2 })
}

func TestClusterNodeIsUninstalledWhole(t *testing.T) {
	c := newCluster(t, dualRange, "NO_MASQ_LOCAL=0")
	c.applyPolicy("default", "deny", `{"podSelector": {}}`)
	m := c.plugIn().register()
	m.sh("mkdir -p /opt/host/bin /opt/host/net.d %[1]s %[2]s; mount --bind /opt/host/bin %[1]s; mount --bind /opt/host/net.d %[2]s", binDir, confDir) // as its volumes do
	m.startAgent()
	c.join(1)
	m.weave("uninstall").exits(1, "delete its DaemonSet")
	m.weave("install", "--range", "10.1.0.0/16").exits(1, "a cluster's node")
	m.stopAgent()
	m.sh("umount %s %s", binDir, confDir)
	m.weave("uninstall").exits(1, "cni-bin and cni-conf")
	m.weave("uninstall", "--bin-dir", "/opt/host/bin", "--conf-dir", "/opt/host/net.d").exits(0)
	left := m.sh("ip link; ip route; ip -6 route; nft list ruleset; find /opt /var/lib /etc/cni -type f; ls /run")
	for _, trace := range []string{"weave", "WEAVE", "proto 87", "portmap"} {
		omits(t, left, trace)
	}
	m.weave("status", "peers").exits(1, "no agent is running")
	m.weave("status", "nonsense").exits(2, "nonsense")
}
