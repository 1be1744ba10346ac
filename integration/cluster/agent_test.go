//go:build e2e

package cluster

import (
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

func TestAgentRefusesBadValues(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	for variable, want := range map[string]string{
		"WEAVE_PASSWD=hunter2":          "looks like WEAVE_PASSWORD",
		"EXTRA_ARGS=--password hunter2": "put it in the Secret weave-passwd",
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
	for _, variable := range []string{"WARN CONN_LIMIT is not needed", "WARN WEAVE_NO_FASTDP is not supported"} {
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
