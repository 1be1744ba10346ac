//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

func TestANodeWithOnlyAnExternalIPIsJoined(t *testing.T) {
	c := harness.NewCluster(t)
	inside, outside := c.PlugIn().Register(), c.PlugIn()
	c.Do("POST", "/api/v1/nodes", `{"metadata": {"name": "node2"}, "status": {"addresses": [{"type": "ExternalIP", "address": %q}]}}`,
		outside.Addr)
	c.AwaitMesh(inside.StartAgent(), outside.StartAgent())
	inside.AddPod().ReachPod(outside.AddPod())
}

// addNATAdapter gives the node a default route as VirtualBox does: every machine is 10.0.2.15 there.
func addNATAdapter(m *harness.Member) {
	m.Sh(`ip link add nat up type veth peer name nat-router; ip link set nat-router up
		ip address add 10.0.2.15/24 dev nat; ip route replace default via 10.0.2.2`)
}

func TestTheAgentReachesTheAPIBehindANATAdapter(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	addNATAdapter(m)
	reachAPIByService(m)
	m.StartAgent().AwaitCondition("False WeaveIsUp")
}

func TestNodesThatReportOneAddressSaySo(t *testing.T) {
	c := harness.NewCluster(t)
	for range 2 {
		m := c.PlugIn()
		addNATAdapter(m)
		c.CreateNode(m.Name, "10.0.2.15")
	}
	for _, m := range c.Members {
		m.StartAgent().AwaitCondition("True DuplicateNodeIP")
		m.Weave("doctor").Exits(1, "has this node's address too, 10.0.2.15", "--node-ip")
	}
	// A Node whose kubelet is gone is no rival.
	c.Do("PATCH", "/api/v1/nodes/node2/status",
		`[{"op": "add", "path": "/status/conditions/-", "value": {"type": "Ready", "status": "Unknown"}}]`)
	c.Members[0].AwaitCondition("False WeaveIsUp")
	for _, m := range c.Members {
		c.Do("PATCH", "/api/v1/nodes/"+m.Name+"/status", `[{"op": "replace", "path": "/status/addresses/0/address", "value": %q}]`, m.Addr)
	}
	c.Members[0].AddPod().AwaitReach(c.Members[1].AwaitReady().AddPod())
}

func TestAnAgentThatStartsBeforeKubeProxyLogsTheCauseOnce(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	m.APIAddress = "10.96.0.1:443"
	m.Sh("iptables -A OUTPUT -d 10.96.0.1 -p tcp -j REJECT --reject-with tcp-reset")
	m.StartAgent().Eventually("every informer has tried several times", func() bool {
		var attempts int
		_, _ = fmt.Sscan(m.Sh("iptables -nvxL OUTPUT 1"), &attempts)
		return attempts >= 15
	})
	reachAPIByService(m)
	m.AwaitReady()
	harness.Equal(t, "the lines about the API", strings.Count(m.Log(), "cannot reach"), 1)
	harness.Omits(t, m.Log(), "ERROR")
}

func TestASlowNodeDoesNotSayThatItWaitsForABlockThatItHas(t *testing.T) {
	c := harness.NewCluster(t)
	m := c.PlugIn().Register()
	m.WriteScript("/run/slow/iptables-restore",
		"until [ -e /run/go ]; do sleep 0.05; done; exec "+m.Sh("command -v iptables-restore")+` "$@"`)
	m.StartAgent("PATH=/run/slow:" + os.Getenv("PATH"))
	m.Eventually("it has its blocks, and says what it is doing", func() bool {
		status := m.Fetch("GET /status", 6784)
		return len(c.Blocks()[m.Name]) == 2 && strings.Contains(status, "setting up") && !strings.Contains(status, "waiting for a block")
	})
	m.Write("/run/go", "")
	m.AwaitReady()
}

func TestAnEditOfTheUsersOwnConflistHolds(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	const path, conflist = harness.ConfDir + "/20-mine.conflist",
		`{"cniVersion": "1.0.0", "name": "weave", "plugins": [{"type": "weave-net", "ipMasq": %t}]}`
	masquerades := func() bool { return strings.Contains(m.Sh("iptables -t nat -S"), "WEAVE-NAT") }
	m.Write(path, fmt.Sprintf(conflist, true))
	m.StartAgent().AwaitReady().Eventually("it masquerades", masquerades)
	m.Write(path, fmt.Sprintf(conflist, false))
	m.Eventually("it has stopped", func() bool { return !masquerades() })
	m.StartPod()
	m.Sh("ip link set weave down") // so that the agent goes over the rules
	m.Eventually("the bridge is repaired", func() bool { return m.Link("weave").Up })
	harness.Equal(t, "whether it masquerades", masquerades(), false)
}

func TestAnAgentIsNotReadyWhileItsConflistHasARefusedKey(t *testing.T) {
	m := harness.NewCluster(t).Join(1)[0]
	m.Sh("%s", harness.WithKeys(`"vlan": 100`))
	m.AwaitProblem("vlan")
	m.AwaitCondition("True InstallFailed")
	m.Sh("%s", harness.EditConflist(`, "vlan": 100`, ""))
	m.AwaitCondition("False WeaveIsUp")
}

func TestTheAgentAnswersAgainOnceItsDirectoryIsDeleted(t *testing.T) {
	m := harness.NewCluster(t).Join(1)[0]
	old := m.AddPod()
	m.Eventually("it is deleted", func() bool { _, err := m.Try("rm -r /run/weave"); return err == nil })
	m.AwaitReady().AddPod().ReachPod(old)
}

func TestTheAgentExitsOnceAVolumeIsDead(t *testing.T) {
	m := harness.NewCluster(t).PlugIn().Register()
	m.Sh("mkdir /run/host /run/weave; mount --bind /run/host /run/weave")
	m.StartAgent().AwaitReady()
	m.Eventually("it is deleted", func() bool { _, err := m.Try("rm -r /run/host"); return err == nil })
	deadline := time.AfterFunc(harness.Timeout, func() { _ = m.Agent.Process.Kill() })
	err := m.Agent.Wait()
	if !deadline.Stop() || err == nil {
		t.Fatal("it carried on, or exited with", err)
	}
	harness.Mentions(t, m.Log(), "behind /run/weave has been deleted; the kubelet will start the agent again")
	m.Sh("umount /run/weave")
}
