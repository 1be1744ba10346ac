package plugin

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"weave-cni/integration/harness"
)

// closeAfterConntrackForgets connects, flushes the node's conntrack table, and resets the connection.
// It returns once the reset has left the pod, and a later packet has taken the same way there and back.
func closeAfterConntrackForgets(client, server *harness.Pod, addr string) {
	n := client.Node
	var listener net.Listener
	var conn net.Conn
	var err error
	server.Do(func() { listener, err = net.Listen("tcp", net.JoinHostPort(addr, "0")) })
	n.Must(err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	client.Do(func() { conn, err = net.DialTimeout("tcp", net.JoinHostPort(addr, port), harness.Timeout) })
	n.Must(err)
	accepted, err := listener.Accept()
	n.Must(err)
	n.T.Cleanup(func() { _ = accepted.Close() })

	n.Enter()
	n.Must(netlink.ConntrackTableFlush(netlink.ConntrackTable))
	n.Must(conn.(*net.TCPConn).SetLinger(0))
	n.Must(conn.Close())
	client.Reach(server, addr)
}

// countResets makes the server count the TCP resets that arrive from the pods' addresses.
func countResets(server *harness.Pod, from *harness.Pod) (seen func() int) {
	server.Sh(`nft "table inet count { chain in { type filter hook prerouting priority -300;
		ip saddr %s tcp flags & rst != 0 counter; ip6 saddr %s tcp flags & rst != 0 counter; }; }"`, from.Addrs[0], from.Addrs[1])
	return func() (families int) { return 2 - strings.Count(server.Sh("nft list table inet count"), "packets 0 ") }
}

func TestAPodsAddressNeverLeavesAMasqueradingHost(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		n.Sh("iptables -A FORWARD -j ACCEPT; ip6tables -A FORWARD -j ACCEPT")
		outside, p := n.Outside(), n.Attach(harness.Conf(harness.DualStack))
		seen := countResets(outside, p)
		closeAfterConntrackForgets(p, outside, harness.Outside4)
		closeAfterConntrackForgets(p, outside, harness.Outside6)
		harness.Equal(t, "the families in which the pod's address got out", seen(), 0)
	})
}

func TestOnlyMasqueradedTrafficNeedsItsConntrackEntry(t *testing.T) {
	harness.EachBackEnd(t, func(t *testing.T, n *harness.Node) {
		c := harness.Conf(harness.DualStack)
		outside, p, neighbour := n.Outside(), n.Attach(c), n.Attach(c)
		n.Sh("for f in /proc/sys/net/bridge/bridge-nf-call-ip*tables; do test ! -e $f || echo 1 >$f; done")
		seen := countResets(neighbour, p)
		for _, addr := range neighbour.Addrs {
			closeAfterConntrackForgets(p, neighbour, addr.String())
		}
		harness.Equal(t, "the families in which a neighbour got the reset", seen(), 2)

		n.Attach(c.With(`"ipMasq": false`))
		outside.Sh("ip route add %s via %s; ip route add %s via %s", p.Addrs[0], harness.Node4, p.Addrs[1], harness.Node6)
		seen = countResets(outside, p)
		closeAfterConntrackForgets(p, outside, harness.Outside4)
		closeAfterConntrackForgets(p, outside, harness.Outside6)
		harness.Equal(t, "the families in which the reset got out with ipMasq off", seen(), 2)
	})
}

func TestPodsStartWithAStandInForAKernelWithoutMangle(t *testing.T) {
	n := harness.NewNode(t)
	n.WriteScript("/run/old/iptables-restore", `edit=$(cat); case $edit in "*mangle"*) exit 1; esac
		echo "$edit" | `+n.Sh("command -v iptables-restore")+` "$@"`)
	n.Env = append(n.Env, "PATH=/run/old:"+os.Getenv("PATH"))
	n.Sh("iptables -P FORWARD DROP")
	outside, p := n.Outside(), n.NewPod()
	added := n.Call("ADD", harness.Conf(), p).OK()
	n.Call("CHECK", harness.Conf().After(added), p).OK()
	p.Reach(outside, harness.Outside4)
	harness.Omits(t, n.Rules(), "WEAVE-INV-")
}
