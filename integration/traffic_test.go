//go:build e2e

package integration

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func (p *pod) listenTCP(port int) (listener *net.TCPListener) {
	p.n.t.Helper()
	var err error
	p.do(func() { listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: port}) })
	p.n.must(err)
	p.n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (p *pod) listenUDP(port int) (conn *net.UDPConn) {
	p.n.t.Helper()
	var err error
	p.do(func() { conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port}) })
	p.n.must(err)
	p.n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (p *pod) dial(network string, host any, port int, wait time.Duration) (conn net.Conn, err error) {
	p.do(func() {
		conn, err = net.DialTimeout(network, net.JoinHostPort(fmt.Sprint(host), fmt.Sprint(port)), wait)
	})
	return conn, err
}

// connect returns both ends of a TCP connection.
func (p *pod) connect(server *pod, addr any) (client, accepted net.Conn) {
	p.n.t.Helper()
	listener := server.listenTCP(0)
	defer listener.Close()
	client, err := p.dial("tcp", addr, listener.Addr().(*net.TCPAddr).Port, patience)
	p.n.must(err)
	accepted, err = listener.Accept()
	p.n.must(err)
	p.n.t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return client, accepted
}

// stream carries bytes over a connection.
func stream(from, to net.Conn, size int64) error {
	deadline := time.Now().Add(patience)
	written := make(chan error, 1)
	go func() {
		err, chunk := from.SetDeadline(deadline), make([]byte, 128<<10)
		for left := size; left > 0 && err == nil; left -= int64(len(chunk)) {
			_, err = from.Write(chunk[:min(left, int64(len(chunk)))])
		}
		written <- err
	}()
	err, chunk := to.SetDeadline(deadline), make([]byte, 128<<10)
	for left := size; left > 0 && err == nil; left -= int64(len(chunk)) {
		_, err = io.ReadFull(to, chunk[:min(left, int64(len(chunk)))])
	}
	return errors.Join(err, <-written)
}

// datagram sends one, once, and returns the size that arrived.
func (p *pod) datagram(server *pod, addr netip.Addr, size int) int {
	listener := server.listenUDP(0)
	client, err := p.dial("udp", addr, listener.LocalAddr().(*net.UDPAddr).Port, patience)
	p.n.must(err)
	defer client.Close()
	_, err = client.Write(make([]byte, size))
	p.n.must(errors.Join(err, listener.SetDeadline(time.Now().Add(10*time.Second))))
	arrived, _ := listener.Read(make([]byte, 2*size))
	return arrived
}

// drain returns the datagrams that arrive until none has for a while.
func drain(conn *net.UDPConn, quiet time.Duration) (texts []string) {
	buffer := make([]byte, 1500)
	for conn.SetReadDeadline(time.Now().Add(quiet)) == nil {
		n, err := conn.Read(buffer)
		if err != nil {
			break
		}
		texts = append(texts, string(buffer[:n]))
	}
	return texts
}

const group, groupPort = "239.255.0.1", 7400 // where DDS looks for others

// joinGroup returns a socket for the group, and for broadcast.
func (p *pod) joinGroup() (conn *net.UDPConn) {
	var err error
	p.do(func() {
		conn, err = net.ListenMulticastUDP("udp4", nil, &net.UDPAddr{IP: net.ParseIP(group), Port: groupPort})
	})
	p.n.must(err)
	p.n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// shout sends each address its own text.
func (p *pod) shout(port int, addrs ...string) {
	for _, addr := range addrs {
		conn, err := p.dial("udp", addr, port, patience)
		p.n.must(err)
		_, err = conn.Write([]byte(addr))
		p.n.must(errors.Join(err, conn.Close()))
	}
}

func (p *pod) mac() (mac net.HardwareAddr) {
	p.do(func() {
		link, err := net.InterfaceByName("eth0")
		p.n.must(err)
		mac = link.HardwareAddr
	})
	return mac
}

// inject sends an Ethernet frame as it is.
func (p *pod) inject(frame []byte) {
	p.do(func() {
		link, err := net.InterfaceByName("eth0")
		p.n.must(err)
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		p.n.must(err)
		p.n.must(errors.Join(unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}), unix.Close(fd)))
	})
}

// udpPacket is an IPv4 datagram for port 9, with its IP header.
func udpPacket(from, to netip.Addr, text string) []byte {
	size := 28 + len(text)
	packet := append(append([]byte{0x45, 0, 0, byte(size), 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, from.AsSlice()...), to.AsSlice()...)
	binary.BigEndian.PutUint16(packet[10:], checksum(packet))
	return append(append(packet, 0x30, 0x39, 0, 9, 0, byte(size-20), 0, 0), text...)
}

// statistic reads a link's counter, such as tx_packets.
func (n *node) statistic(link, name string) string {
	n.enter()
	value, err := os.ReadFile("/sys/class/net/" + link + "/statistics/" + name)
	n.must(err)
	return strings.TrimSpace(string(value))
}

// request returns an HTTP response whole, or "" if nothing listens.
func (n *node) request(network, address, request string) (string, error) {
	n.enter()
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return "", nil //nolint:nilerr // that nothing listens is an answer
	}
	defer conn.Close()
	deadlineErr := conn.SetDeadline(time.Now().Add(patience))
	_, writeErr := io.WriteString(conn, request+" HTTP/1.0\r\n\r\n")
	response, err := io.ReadAll(conn)
	return string(response), errors.Join(deadlineErr, writeErr, err)
}

// fetch sends a request to a TCP port of the node.
func (n *node) fetch(request string, port int) string {
	response, err := n.request("tcp", fmt.Sprint("127.0.0.1:", port), request)
	n.must(err)
	return response
}

func (n *node) metrics() string { return n.fetch("GET /metrics", 6782) }

// theSwitch is the world outside a cluster, as one end of a connection.
func (c *cluster) theSwitch() *pod {
	n := &node{t: c.t}
	onSwitch(func() { n.net, n.mnt = n.open("/proc/self/ns/net"), n.open("/proc/self/ns/mnt") })
	c.t.Cleanup(func() { _, _ = unix.Close(n.net), unix.Close(n.mnt) })
	return n.self()
}

// pingAll sends numbered datagrams, each of which must be echoed, until the function that it returns is called.
func (p *pod) pingAll(server *pod) (stop func() (lost int)) {
	echo := server.listenUDP(0)
	conn, err := p.dial("udp", server.addrs[0], echo.LocalAddr().(*net.UDPAddr).Port, patience)
	p.n.must(err)
	go func() {
		buffer := make([]byte, 8)
		for n, from, err := echo.ReadFrom(buffer); err == nil; n, from, err = echo.ReadFrom(buffer) {
			_, _ = echo.WriteTo(buffer[:n], from) // a failure is a loss
		}
	}()
	p.n.t.Cleanup(func() { _ = conn.Close() })
	buffer := make([]byte, 8)
	return p.repeat(func() error {
		err := conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, writeErr := conn.Write(buffer)
		_, readErr := conn.Read(buffer)
		return errors.Join(err, writeErr, readErr)
	})
}

// dialAll is pingAll with a new connection each time, whose first packet must pass.
func (p *pod) dialAll(server *pod) (stop func() (lost int)) {
	listener := server.listenUDP(0)
	return p.repeat(func() error {
		conn, err := p.dial("udp", server.addrs[0], listener.LocalAddr().(*net.UDPAddr).Port, patience)
		if err != nil {
			return err
		}
		_, writeErr := conn.Write([]byte{0})
		err = listener.SetDeadline(time.Now().Add(5 * time.Second))
		_, readErr := listener.Read(make([]byte, 1))
		return errors.Join(err, writeErr, readErr, conn.Close())
	})
}

func (p *pod) repeat(try func() error) (stop func() (failures int)) {
	quit, result := make(chan struct{}), make(chan int, 1)
	go func() {
		for failures := 0; ; {
			if try() != nil {
				failures++
			}
			select {
			case <-quit:
				result <- failures
				return
			case <-p.n.t.Context().Done():
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() int {
		close(quit)
		return <-result
	}
}

// watchTraffic keeps a TCP stream, a fast ping and new connections going. The function that it returns
// stops them, and fails the test if anything was lost.
func (p *pod) watchTraffic(server *pod) (wantNoLoss func()) {
	losses, refusals := p.pingAll(server), p.dialAll(server)
	from, to := p.connect(server, server.addrs[0])
	quit, streamed := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			err := stream(from, to, 1<<20)
			select {
			case <-quit:
			case <-time.After(10 * time.Millisecond):
				if err == nil {
					continue
				}
			}
			streamed <- err
			return
		}
	}()
	return func() {
		p.n.t.Helper()
		close(quit)
		p.n.must(<-streamed)
		equal(p.n.t, "the lost pings", losses(), 0)
		equal(p.n.t, "the new connections that failed", refusals(), 0)
	}
}
