//go:build e2e

package harness

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/api"
)

// Variables for agents that encrypt, and what their reports call that path.
const (
	Password    = "WEAVE_PASSWORD=correct horse battery staple"
	NewPassword = "WEAVE_PASSWORD=Tr0ub4dor&3"
	OldPassword = "WEAVE_PREVIOUS_PASSWORD=correct horse battery staple"
	Optional    = "WEAVE_ENCRYPTION=optional"
	Off         = "WEAVE_ENCRYPTION=off"
	Direct      = "WEAVE_DIRECT_ROUTING=1"
	Encrypted   = "encrypted wireguard"
)

// UseWireGuardGo makes the link that an agent would on a kernel without WireGuard. The agent keeps the link that it finds.
func (m *Member) UseWireGuardGo() *Member {
	m.Sh("ip tuntap add weave-wg mode tun")
	return m
}

// Restart replaces the agent with one that has these variables, and waits until it is ready.
func (m *Member) Restart(env ...string) *Member {
	m.StopAgent()
	return m.StartAgent(env...).AwaitReady()
}

// Peer returns what the agent says of another node.
func (n *Node) Peer(name string) api.Peer {
	for _, peer := range n.Report().Peers {
		if peer.Node == name {
			return peer
		}
	}
	return api.Peer{}
}

// AwaitPath waits until both members say that the path between them is established, and is the one described.
func (m *Member) AwaitPath(other *Member, want string) {
	m.T.Helper()
	for _, ends := range [][2]*Member{{m, other}, {other, m}} {
		var peer api.Peer
		defer func() {
			if m.T.Failed() {
				m.T.Logf("%s says: %+v", ends[0].Name, peer)
			}
		}()
		m.Eventually(fmt.Sprintf("the path from %s to %s is %s", ends[0].Name, ends[1].Name, want), func() bool {
			peer = ends[0].Peer(ends[1].Name)
			return peer.State == api.Established && peer.Describe() == want
		})
	}
}

// AwaitPaths is AwaitPath for every pair of members.
func (c *Cluster) AwaitPaths(want string) {
	c.T.Helper()
	for i, m := range c.Members {
		for _, other := range c.Members[:i] {
			m.AwaitPath(other, want)
		}
	}
}

// AwaitConnection waits until the line for a peer in "weave status connections" has the words.
func (m *Member) AwaitConnection(peer, words string) {
	m.T.Helper()
	m.Eventually(fmt.Sprintf("%s says of %s: %s", m.Name, peer, words), func() bool {
		return slices.ContainsFunc(strings.Split(m.Weave("status", "connections").Stdout, "\n"), func(line string) bool {
			return strings.Contains(line, "("+peer+")") && strings.Contains(line, words)
		})
	})
}

// Label sets a label of the member's Node.
func (m *Member) Label(label string) {
	m.Cluster.API.Kubectl(m.T, "label --overwrite node "+m.Name+" "+label)
}

// DropOnSwitch has the switch drop the frames that match any of the nftables expressions, and returns what undoes that.
func (c *Cluster) DropOnSwitch(matches ...string) (restore func()) {
	c.drops++
	table := fmt.Sprint("bridge drop", c.drops)
	SwitchSh(c.T, "nft 'add table %s { chain forward { type filter hook forward priority 0; %s drop; }; }'",
		table, strings.Join(matches, " drop; "))
	restore = func() { SwitchSh(c.T, "nft 'add table %s; delete table %[1]s'", table) }
	c.T.Cleanup(restore)
	return restore
}

// Separate has the switch drop all between two members.
func (m *Member) Separate(other *Member) (restore func()) {
	const between = "iifname %s oifname %s"
	return m.Cluster.DropOnSwitch(fmt.Sprintf(between, m.Name, other.Name), fmt.Sprintf(between, other.Name, m.Name))
}

// ForwardNodePort writes the rules that kube-proxy would for a NodePort that leads to a pod's port 8080.
func (m *Member) ForwardNodePort(to *Pod) {
	for _, addr := range to.Addrs {
		program := map[bool]string{true: "iptables", false: "ip6tables"}[addr.Is4()]
		m.Sh(`%[1]s -t nat -A PREROUTING -p tcp --dport %[2]d -j MARK --or-mark 0x4000
			%[1]s -t nat -A PREROUTING -p tcp --dport %[2]d -j DNAT --to-destination %[3]s
			%[1]s -t nat -N KUBE-POSTROUTING; %[1]s -t nat -I POSTROUTING -m mark --mark 0x4000/0x4000 -j KUBE-POSTROUTING
			%[1]s -t nat -A KUBE-POSTROUTING -j MARK --xor-mark 0x4000; %[1]s -t nat -A KUBE-POSTROUTING -j MASQUERADE --random-fully
			%[1]s -I FORWARD -m conntrack --ctstate INVALID -j DROP`, program, NodePort, netip.AddrPortFrom(addr, 8080))
	}
}
