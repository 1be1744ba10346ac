//go:build e2e

package harness

import (
	"regexp"
	"slices"
	"strings"
)

// DamageScripts is what the agent must repair by itself.
var DamageScripts = []string{
	"ip link delete weave-vxlan", "ip link delete weave-flood", "ip link delete weave", "ip link set weave down",
	"ip link set weave-vxlan down",
	"ip link set weave-flood nomaster", "ip address flush weave scope global", "ip address flush weave-vxlan",
	"ip link set weave-vxlan mtu 1000",
	"ip route flush proto 87", "ip -6 route flush proto 87",
	"ip route replace $(ip route show dev weave-vxlan | cut -d' ' -f1 | head -n 1) dev eth0",
	"ip neighbour flush dev weave-vxlan nud permanent",
	"bridge fdb delete $(bridge fdb show dev weave-vxlan | cut -d' ' -f1-3) dev weave-vxlan",
	"bridge fdb delete 00:00:00:00:00:00 dev weave-flood", "bridge link set dev weave-flood flood on",
	"bridge fdb replace $(bridge fdb show dev weave-vxlan | cut -d' ' -f1) dev weave-vxlan dst 192.0.2.9",
	"bridge fdb replace $(bridge fdb show dev weave-vxlan | cut -d' ' -f1-3) dev weave-vxlan port 9",
	"bridge fdb append 00:00:00:00:00:00 dev weave-flood dst 192.0.2.9",
	"bridge fdb append 00:00:00:00:00:00 dev weave-flood dst 172.30.0.2 vni 9",
	"ip neighbour replace $(ip -4 neighbour show dev weave-vxlan | cut -d' ' -f1) dev weave-vxlan lladdr 02:00:00:00:00:09",
	"ip neighbour replace $(ip -6 neighbour show dev weave-vxlan | cut -d' ' -f1-3) dev weave-vxlan nud stale",
	"iptables -F; iptables -t nat -F", "nft flush ruleset; iptables -P FORWARD DROP", "nft flush set inet weave-tunnel nodes4",
	"nft flush chain inet weave-tunnel input",
	"sysctl -qw net.ipv4.ip_forward=0", "rm /run/weave/grant /opt/cni/bin/weave-net /etc/cni/net.d/* /var/lib/weave/node.json",
}

// KernelState is all that the agent owns, without what differs each time that it is made.
func (n *Node) KernelState() string {
	return n.Sh(
		`{ ip route; ip -6 route show proto 87; ip neighbour show nud permanent; bridge fdb | grep dst; ip -br address show scope global
		ip -o link | grep -Eo '(weave|vethwepl)[^:@]*|mtu [0-9]+|master \w+' | paste -sd' ' | sed -E 's/ (weave-|vethwepl|weave mtu)/\n\1/g'
		bridge -d link show dev weave-flood | grep -o ' flood \w*'; iptables -S; iptables -t nat -S
		nft -s list table inet weave-tunnel; nft -st list table bridge weave-tunnel; sysctl net.ipv4.ip_forward
		cat /run/weave/grant /var/lib/weave/node.json /etc/cni/net.d/*; ls /opt/cni/bin; } 2>&1 | sort`)
}

// The bridge announces each port again when its forward delay ends, 15 s after it has joined, though nothing changes.
var portAnnouncement = regexp.MustCompile(`^\d+: \S+ <\S+> mtu \d+ master weave state `)

// Monitor returns the changes that the kernel announces for the tunnels while f runs.
func (n *Node) Monitor(f func()) (lines []string) {
	cmd := n.Command("sh", "-c", "exec ip -o monitor route neigh link address >/run/changes")
	n.Must(cmd.Start())
	mark := func(addr string) {
		n.Eventually("the monitor has caught up", func() bool {
			return n.Sh("ip route add %s dev lo; ip route delete %[1]s; grep %[1]s /run/changes || true", addr) != ""
		})
	}
	ports := func() string { return n.Sh("bridge -oneline -details link | grep weave- || true") }
	mark("203.0.113.1")
	before := ports()
	f()
	samePorts := ports() == before
	mark("203.0.113.2")
	_, _ = cmd.Process.Kill(), cmd.Wait()
	return slices.DeleteFunc(strings.Split(n.Sh("cat /run/changes"), "\n"), func(line string) bool {
		return !strings.Contains(line, "weave-") || samePorts && portAnnouncement.MatchString(line)
	})
}
