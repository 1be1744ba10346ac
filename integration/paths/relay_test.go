//go:build e2e

package paths

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// behindNAT returns a node whose router gives every flow a port of its own, and lets nothing in by itself.
func behindNAT(c *harness.Cluster) (m, router *harness.Member) {
	router, m = c.PlugIn(), c.PlugIn()
	m.Addr = fmt.Sprintf("192.168.%d.2", m.Index)
	m.Sh(`ip link set eth0 down; ip link add lan up type veth peer name lan netns /proc/%d/fd/%d
		ip address add %s/24 dev lan; ip route replace default via 192.168.%d.1`, os.Getpid(), router.Net, m.Addr, m.Index)
	router.Sh(`ip link set lan up; ip address add 192.168.%d.1/24 dev lan; sysctl -qw net.ipv4.ip_forward=1
		iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully; iptables -A INPUT -i eth0 -j DROP`, m.Index)
	return m.Register(), router
}

func TestNodesBehindNATJoinAndTalkThroughARelay(t *testing.T) { checkNAT(t) }

func TestTheKernelsWireGuardJoinsNodesBehindNATInAGuest(t *testing.T) { harness.InGuest(t, checkNAT) }

func checkNAT(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange, harness.Password)
	wire, public := c.Capture(), plugIn(c).StartAgent()
	left, router := behindNAT(c)
	right, _ := behindNAT(c)
	here := public.AwaitReady().AddPod()
	leftPod, rightPod := left.StartAgent().AwaitReady().AddPod(), right.StartAgent().AwaitReady().AddPod()
	public.AwaitPath(left, harness.Encrypted)
	flows := public.NewFlows().AddEveryKind(here, leftPod)
	public.AwaitConnection(left.Name, router.Addr+":")

	left.Eventually("the doctor suggests the label", func() bool {
		return strings.Contains(left.Weave("doctor").Exits(1).Stdout, "kubectl label node node1 weave-cni.internal/relay=true")
	})
	public.Label("weave-cni.internal/relay=true")
	left.AwaitPath(right, harness.Encrypted+" via node1")
	flows.AddEveryKind(leftPod, rightPod).Await("through the relay")
	harness.Equal(t, "the source that a pod sees", leftPod.Reach(rightPod, rightPod.Addrs[0]), leftPod.Addrs[0].String())
	harness.Omits(t, public.Sh("cat /proc/net/nf_conntrack"), rightPod.Addrs[0].String()+" ")
	harness.Mentions(t, left.Metrics(), `path="encrypted wireguard via node1",state="established",type=`)
	left.Weave("doctor").Exits(0, "2 of 2 connections established, through a relay to "+right.Name)
	harness.Mentions(t, left.Log(), `to="encrypted wireguard via node1"`)

	public.Restart() // which under wireguard-go forgets where its peers are
	flows.Await("after the relay has lost its state")
	wire.WantSecret("behind NAT")
}

func TestARelayThatTalksToOneEndInTheClearPassesNothingOn(t *testing.T) {
	c := harness.NewCluster(t, harness.Password)
	nodes, pods := startAll(c, nil, nil, nil)
	a, b, relay, wire := nodes[0], nodes[1], nodes[2], c.Capture()
	relay.Label("weave-cni.internal/relay=true")
	a.Separate(b)
	a.AwaitPath(b, harness.Encrypted+" via node3")
	a.NewFlows().AddEveryKind(pods[0], pods[1])
	a.CutOff("drop") // so that it keeps to its relay
	relay.Restart(harness.Off)
	b.Restart(harness.Off).AwaitPath(relay, "vxlan")
	pods[0].CannotReachPod(pods[1])
	wire.WantSecret("from a node that requires encryption")
}

func TestAPairTakesARelayAndComesBackOnce(t *testing.T) {
	c := harness.NewCluster(t, harness.Password)
	nodes, pods := startAll(c, nil, nil, nil, nil)
	a, b, wire := nodes[0], nodes[1], c.Capture()
	for _, relay := range nodes[2:] {
		relay.Label("weave-cni.internal/relay=true")
	}
	c.AwaitPaths(harness.Encrypted)
	a.ForwardNodePort(pods[1])
	flows := a.NewFlows().AddEveryKind(pods[0], pods[1]).AddNodePort(c.TheSwitch(), pods[1], a.Addr)

	restore := a.Separate(b)
	a.AwaitConnection(b.Name, " via ")
	first, second := nodes[2], nodes[3]
	if a.Peer(b.Name).Via == second.Name {
		first, second = second, first
	}
	a.AwaitPath(b, harness.Encrypted+" via "+first.Name)
	flows.Await("through a relay")

	b.Separate(first) // which only one end can see
	a.AwaitPath(b, harness.Encrypted+" via "+second.Name)
	flows.Await("through the other relay")

	restore()
	var seen []string
	a.Eventually("the pair is back on the short way", func() bool {
		if via := a.Peer(b.Name).Via; len(seen) == 0 || seen[len(seen)-1] != via {
			seen = append(seen, via)
		}
		return seen[len(seen)-1] == ""
	})
	harness.Equal(t, "the relays on the way back", fmt.Sprint(seen), fmt.Sprint([]string{second.Name, ""}))
	a.AwaitPath(b, harness.Encrypted)
	flows.Await("the short way again")
	wire.WantSecret("through relays")
}

func TestAPeerIsTriedAtItsExternalIP(t *testing.T) {
	c := harness.NewCluster(t, harness.Password)
	cloud := c.PlugIn()
	home, _ := behindNAT(c)
	cloud.Sh("ip address add 192.168.99.1/32 dev eth0")
	c.Do("POST", "/api/v1/nodes", `{"metadata": {"name": "node1"}, "status": {"addresses": [
		{"type": "InternalIP", "address": "192.168.99.1"}, {"type": "ExternalIP", "address": %q}]}}`, cloud.Addr)
	cloud.StartAgent().AwaitPath(home.StartAgent(), harness.Encrypted)
}
