//go:build e2e

package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

func TestSCTPConnectionsAcrossNodesObeyPolicyInAGuest(t *testing.T) {
	harness.InGuest(t, func(t *testing.T) {
		c := harness.NewCluster(t, harness.DualRange)
		nodes := c.Join(2)
		server := nodes[0].RunPod(harness.PodWithRole("server", "server"))
		friend := nodes[1].RunPod(harness.PodWithRole("friend", "friend"))
		outsider := nodes[1].RunPod(harness.PodWithRole("outsider", "none"))
		harness.Equal(t, "the server's addresses", len(server.Addrs), 2)
		wantSCTP(outsider, server, 9000, true)

		c.ApplyPolicy("default", "sctp", `{"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{
			"from": [{"podSelector": {"matchLabels": {"role": "friend"}}}],
			"ports": [{"protocol": "SCTP", "port": 9001, "endPort": 9002}, {"protocol": "TCP", "port": 9003}]}]}`)
		nodes[0].AwaitPolicies(1)
		wantSCTP(friend, server, 9001, true)
		wantSCTP(outsider, server, 9002, false)
		wantSCTP(friend, server, 9003, false)
	})
}

// wantSCTP tries a connection in each family. One that is allowed must carry more than a packet's worth each way.
func wantSCTP(client, server harness.KubePod, port int, allowed bool) {
	n := server.Node
	n.T.Helper()
	wait := harness.Timeout
	if !allowed {
		wait = 4 * time.Second // long enough for the INIT to be sent again
	}
	for i, addr := range server.Addrs {
		listener := listenSCTP(server.Pod, netip.AddrPortFrom(addr, uint16(port)))
		dialled := dialSCTP(client.Pod, client.Addrs[i], netip.AddrPortFrom(addr, uint16(port)))
		n.Must(listener.SetDeadline(time.Now().Add(wait)))
		accepted, err := listener.Accept()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			n.Must(err)
		}
		harness.Equal(n.T, fmt.Sprintf("whether %s connects to port %d of %s", client, port, addr), err == nil, allowed)
		if allowed {
			// The server accepts one packet before the handshake ends. Until then the client's write fails, where TCP's would wait.
			n.Eventually("the client has the COOKIE ACK", func() bool { return hasPeer(dialled) })
			n.Must(errors.Join(harness.Stream(dialled, accepted, 1<<20), harness.Stream(accepted, dialled, 1<<20), accepted.Close()))
		}
		n.Must(errors.Join(dialled.Close(), listener.Close()))
	}
}

// Package net has no SCTP, but takes any stream socket for TCP.

func listenSCTP(p *harness.Pod, local netip.AddrPort) *net.TCPListener {
	socket := bindSCTP(p, local)
	defer socket.Close()
	p.Node.Must(unix.Listen(int(socket.Fd()), 1))
	listener, err := net.FileListener(socket)
	p.Node.Must(err)
	return listener.(*net.TCPListener)
}

// dialSCTP does not wait for the handshake.
func dialSCTP(p *harness.Pod, local netip.Addr, remote netip.AddrPort) *net.TCPConn {
	socket := bindSCTP(p, netip.AddrPortFrom(local, 0))
	defer socket.Close()
	if err := unix.Connect(int(socket.Fd()), sockaddrWithPort(remote)); !errors.Is(err, unix.EINPROGRESS) {
		p.Node.Must(err)
	}
	conn, err := net.FileConn(socket)
	p.Node.Must(err)
	return conn.(*net.TCPConn)
}

func hasPeer(conn *net.TCPConn) bool {
	var peer unix.Sockaddr
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { peer, _ = unix.Getpeername(int(fd)) }) == nil && peer != nil
}

// bindSCTP binds to one address, so that the connection cannot fall back on the other family.
func bindSCTP(p *harness.Pod, local netip.AddrPort) (socket *os.File) {
	family := unix.AF_INET
	if local.Addr().Is6() {
		family = unix.AF_INET6
	}
	p.Do(func() {
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_SCTP)
		p.Node.Must(err)
		p.Node.Must(unix.Bind(fd, sockaddrWithPort(local)))
		socket = os.NewFile(uintptr(fd), "sctp")
	})
	return socket
}

func sockaddrWithPort(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}
