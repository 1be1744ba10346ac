//go:build e2e

package policy

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/ipv6"

	"weave-cni/integration/harness"
)

func openICMPv6(p *harness.Pod) *ipv6.PacketConn {
	var conn net.PacketConn
	var err error
	p.Do(func() { conn, err = net.ListenPacket("ip6:ipv6-icmp", "::") })
	p.Node.Must(err)
	p.Node.T.Cleanup(func() { _ = conn.Close() })
	return ipv6.NewPacketConn(conn)
}

func TestOnlyRealNeighbourDiscoveryPassesAnEgressDeny(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange)
	nodes := c.Join(2)
	jailed := nodes[0].RunPod(harness.PodWithRole("jailed", "jailed"))
	near, far := nodes[0].RunPod(harness.PodWithRole("near", "none")), nodes[1].RunPod(harness.PodWithRole("far", "none"))
	outside := c.TheSwitch()
	outside.Addrs = []netip.Addr{{}, netip.MustParseAddr(harness.Switch6)}
	harness.SwitchSh(t, "ip route add fd00:32::/64 via fd00:30::1")
	t.Cleanup(func() { harness.SwitchSh(t, "ip route delete fd00:32::/64") })
	sender := openICMPv6(jailed.Pod)
	// passes returns the hop limits with which a solicitation or an advertisement that carries other data arrives.
	passes := func(to *harness.Pod) string {
		receiver, arrived := openICMPv6(to), map[byte]bool{}
		for _, hops := range []byte{64, 255} {
			for _, kind := range []byte{135, 136} {
				message := append(append([]byte{kind, 0, 0, 0, 0, hops, 'x', 'x'}, jailed.Addrs[1].AsSlice()...), "smuggled"...)
				_, err := sender.WriteTo(message, &ipv6.ControlMessage{HopLimit: int(hops)}, &net.IPAddr{IP: to.Addrs[1].AsSlice()})
				to.Node.Must(err)
			}
		}
		for buffer := make([]byte, 1500); receiver.SetReadDeadline(time.Now().Add(harness.QuietPeriod)) == nil; {
			n, _, _, err := receiver.ReadFrom(buffer)
			if err != nil {
				break
			} else if n == 32 && string(buffer[24:n]) == "smuggled" {
				arrived[buffer[5]] = true
			}
		}
		return fmt.Sprint(arrived)
	}
	for _, to := range []*harness.Pod{near.Pod, far.Pod, outside} {
		harness.Equal(t, "what passes with no policy", passes(to), "map[64:true 255:true]")
	}
	c.ApplyPolicy("default", "jail", `{"podSelector": {"matchLabels": {"role": "jailed"}}, "policyTypes": ["Egress"]}`)
	nodes[0].AwaitPolicies(1)
	harness.Equal(t, "what passes on the link", passes(near.Pod), "map[255:true]")
	harness.Equal(t, "what passes to another node", passes(far.Pod), "map[]")
	harness.Equal(t, "what passes to the outside", passes(outside), "map[]")
	for _, p := range []harness.KubePod{jailed, near} {
		p.Sh("ip -6 neighbour flush dev eth0")
	}
	near.ReachPod(jailed.Pod)
}
