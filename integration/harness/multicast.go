//go:build e2e

package harness

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MulticastReportsPath is the API's path for them.
const MulticastReportsPath = "/apis/weave-cni.internal/v1/multicastreports"

// Greeting starts what AwaitDelivery sends.
const Greeting = "is anyone there? "

// A Receiver is a socket that has joined a group.
type Receiver struct {
	*net.UDPConn
	Group netip.AddrPort
}

// Join has the pod join a group on its eth0, or a node on its bridge. Each socket has a port of its own.
func (p *Pod) Join(group string) Receiver {
	r, addr := Receiver{}, netip.MustParseAddr(group)
	p.Do(func() {
		link, err := net.InterfaceByName("weave")
		if err != nil {
			link, err = net.InterfaceByName("eth0")
		}
		p.Node.Must(err)
		network := map[bool]string{true: "udp4", false: "udp6"}[addr.Is4()]
		r.UDPConn, err = net.ListenMulticastUDP(network, link, &net.UDPAddr{IP: addr.AsSlice()})
		p.Node.Must(err)
	})
	p.Node.T.Cleanup(func() { _ = r.Close() })
	r.Group = netip.AddrPortFrom(addr, r.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	return r
}

// DialGroup returns a socket that sends to a group by the pod's eth0.
func (p *Pod) DialGroup(group netip.AddrPort) (conn *net.UDPConn) {
	p.Do(func() {
		to := net.UDPAddrFromAddrPort(group)
		if group.Addr().Is6() { // by index: Go caches names for the whole process
			link, err := net.InterfaceByName("eth0")
			p.Node.Must(err)
			to.Zone = strconv.Itoa(link.Index)
		}
		var err error
		conn, err = net.DialUDP("udp", nil, to)
		p.Node.Must(err)
	})
	p.Node.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// AwaitDelivery sends to a receiver's group until that arrives, since a join takes a moment to reach other nodes.
// It leaves nothing of its own for this receiver to read.
func (p *Pod) AwaitDelivery(r Receiver) {
	p.Node.T.Helper()
	conn, round := p.DialGroup(r.Group), 0
	p.Node.Eventually("multicast to "+r.Group.String()+" arrives", func() bool {
		round++
		text := Greeting + strconv.Itoa(round)
		_, err := conn.Write([]byte(text))
		p.Node.Must(err)
		return r.Hears(text, 50*time.Millisecond)
	})
	p.Node.Must(r.SetDeadline(time.Time{}))
}

// Hears reads until the text arrives, or the time is up.
func (r Receiver) Hears(text string, wait time.Duration) bool {
	buffer := make([]byte, 1<<16)
	for err := r.SetReadDeadline(time.Now().Add(wait)); err == nil; {
		var n int
		if n, err = r.Read(buffer); string(buffer[:n]) == text {
			return true
		}
	}
	return false
}

// JoinGroupOf is JoinGroup, and returns once what the sender sends arrives.
func (p *Pod) JoinGroupOf(sender *Pod) *net.UDPConn {
	conn := p.JoinGroup()
	sender.AwaitDelivery(Receiver{conn, netip.AddrPortFrom(netip.MustParseAddr(MulticastGroup), MulticastPort)})
	return conn
}

// Metric returns the value of a metric that has no labels, or "" if there is none.
func (n *Node) Metric(name string) string {
	lines := strings.Split(n.Metrics(), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+" ") }); i >= 0 {
		return strings.TrimPrefix(lines[i], name+" ")
	}
	return ""
}
