//go:build e2e

// Package paths tests encryption, direct routing, NAT and relays, with real agents on bare nodes and a capture of their wire.
package paths

import (
	"fmt"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent", "released-agent") }

// plugIn adds a node whose firewall forwards nothing by itself, as Docker leaves it.
func plugIn(c *harness.Cluster) *harness.Member {
	m := c.PlugIn().Register()
	m.Sh("iptables -P FORWARD DROP; ip6tables -P FORWARD DROP")
	return m
}

// startAll starts a node for each set of variables, and returns them with a pod on each.
func startAll(c *harness.Cluster, envs ...[]string) (nodes []*harness.Member, pods []*harness.Pod) {
	for _, env := range envs {
		nodes = append(nodes, plugIn(c).StartAgent(env...))
	}
	for _, m := range nodes {
		pods = append(pods, m.AwaitReady().AddPod())
	}
	return nodes, pods
}

// wantOnWire waits until the flows have carried something since now, and checks where that could be read.
func wantOnWire(t *testing.T, wire *harness.Wire, flows *harness.Flows, when, want string) {
	t.Helper()
	flows.Await(when)
	wire.Clear()
	flows.Await(when)
	flows.Await(when)
	harness.Equal(t, "what could be read "+when, wire.Clear(), want)
}

// wantNoForgery tries each way in which a packet could pass for one from a pod on another node.
func wantNoForgery(t *testing.T, c *harness.Cluster, far, victim *harness.Pod, at *harness.Member, attackers ...*harness.Pod) {
	t.Helper()
	listener := victim.ListenUDP(9)
	defer listener.Close()
	forged := func(text string) []byte { return harness.UDPPacket(far.Addrs[0], victim.Addrs[0], text) }
	report := at.Report()
	for i, attacker := range append(attackers, c.TheSwitch()) {
		for _, to := range []any{at.Addr, report.Ranges[0].Gateway}[:min(2, len(attackers)-i+1)] {
			attacker.SendIntoTunnel(to, int(vxlanPort(at)), at.Name, forged(fmt.Sprint("VXLAN from ", i, " to ", to)))
		}
	}
	c.InjectOnSwitch(at, forged("a frame from a stranger on the link"))
	harness.Equal(t, "the forgeries that arrived", fmt.Sprint(harness.Drain(listener, time.Second)), "[]")
}

func vxlanPort(m *harness.Member) uint16 { return uint16(m.Link("weave-vxlan").VXLAN.Port) }

// wantSavedTablesToLoad loads them where none of our links is, as at a boot.
func wantSavedTablesToLoad(m *harness.Member) {
	m.Sh("(nft list ruleset inet; nft list ruleset bridge) >/run/saved; unshare --net nft -f /run/saved")
}
