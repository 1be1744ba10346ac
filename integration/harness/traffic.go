//go:build e2e

package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ListenTCP listens in the pod until the test ends. Port 0 picks a free port.
func (p *Pod) ListenTCP(port int) (listener *net.TCPListener) {
	p.Node.T.Helper()
	p.bind(func() (err error) { listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: port}); return err })
	p.Node.T.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenUDP listens in the pod until the test ends. Port 0 picks a free port.
func (p *Pod) ListenUDP(port int) (conn *net.UDPConn) {
	p.Node.T.Helper()
	p.bind(func() (err error) { conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port}); return err })
	p.Node.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Dial connects from the pod.
func (p *Pod) Dial(network string, host any, port int, wait time.Duration) (conn net.Conn, err error) {
	p.Do(func() {
		conn, err = net.DialTimeout(network, net.JoinHostPort(fmt.Sprint(host), fmt.Sprint(port)), wait)
	})
	return conn, err
}

// Connect returns both ends of a TCP connection.
func (p *Pod) Connect(server *Pod, addr any) (client, accepted net.Conn) {
	p.Node.T.Helper()
	listener := server.ListenTCP(0)
	defer listener.Close()
	client, err := p.Dial("tcp", addr, listener.Addr().(*net.TCPAddr).Port, Timeout)
	p.Node.Must(err)
	accepted, err = listener.Accept()
	p.Node.Must(err)
	p.Node.T.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return client, accepted
}

// Stream carries bytes over a connection.
func Stream(from, to net.Conn, size int64) error {
	deadline := time.Now().Add(Timeout)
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

// Datagram sends one, once, and returns the size that arrived.
func (p *Pod) Datagram(server *Pod, addr netip.Addr, size int) int {
	listener := server.ListenUDP(0)
	client, err := p.Dial("udp", addr, listener.LocalAddr().(*net.UDPAddr).Port, Timeout)
	p.Node.Must(err)
	defer client.Close()
	_, err = client.Write(make([]byte, size))
	p.Node.Must(errors.Join(err, listener.SetDeadline(time.Now().Add(10*time.Second))))
	arrived, _ := listener.Read(make([]byte, 2*size))
	return arrived
}

// Drain returns the datagrams that arrive until none has for a while.
func Drain(conn *net.UDPConn, quiet time.Duration) (texts []string) {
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

// The group and port where DDS looks for peers.
const (
	MulticastGroup = "239.255.0.1"
	MulticastPort  = 7400
)

// JoinGroup returns a socket for the group, and for broadcast.
func (p *Pod) JoinGroup() *net.UDPConn { return p.joinGroupOn(MulticastPort) }

func (p *Pod) joinGroupOn(port int) (conn *net.UDPConn) {
	var err error
	p.Do(func() {
		conn, err = net.ListenMulticastUDP("udp4", nil, &net.UDPAddr{IP: net.ParseIP(MulticastGroup), Port: port})
	})
	p.Node.Must(err)
	p.Node.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// SendOnce sends each address its own text.
func (p *Pod) SendOnce(port int, addrs ...string) {
	for _, addr := range addrs {
		p.SendText(port, addr, addr)
	}
}

// SendText sends each address a datagram.
func (p *Pod) SendText(port int, text string, addrs ...string) {
	for _, addr := range addrs {
		conn, err := p.Dial("udp", addr, port, Timeout)
		p.Node.Must(err)
		_, err = conn.Write([]byte(text))
		p.Node.Must(errors.Join(err, conn.Close()))
	}
}

// MAC is the address of the pod's eth0.
func (p *Pod) MAC() (mac net.HardwareAddr) {
	p.Do(func() {
		link, err := net.InterfaceByName("eth0")
		p.Node.Must(err)
		mac = link.HardwareAddr
	})
	return mac
}

// Inject sends an Ethernet frame as it is.
func (p *Pod) Inject(frame []byte) { p.inject("eth0", frame) }

// InjectOnSwitch sends an IPv4 packet to a member, from a MAC that is no node's.
func (c *Cluster) InjectOnSwitch(to *Member, packet []byte) {
	c.TheSwitch().inject("switch", slices.Concat([]byte{2, 0, 0, 0, 0, byte(to.Index), 2, 0, 0, 0, 0, 0xfe, 8, 0}, packet))
}

func (p *Pod) inject(linkName string, frame []byte) {
	p.Do(func() {
		link, err := net.InterfaceByName(linkName)
		p.Node.Must(err)
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		p.Node.Must(err)
		p.Node.Must(errors.Join(unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}), unix.Close(fd)))
	})
}

// UDPPacket is an IPv4 datagram for port 9, with its IP header.
func UDPPacket(from, to netip.Addr, text string) []byte { return udpPacket(from, to, 9, text) }

func udpPacket(from, to netip.Addr, port uint16, text string) []byte {
	size := 28 + len(text)
	packet := append(append([]byte{0x45, 0, 0, byte(size), 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, from.AsSlice()...), to.AsSlice()...)
	binary.BigEndian.PutUint16(packet[10:], Checksum(packet))
	return append(append(packet, 0x30, 0x39, byte(port>>8), byte(port), 0, byte(size-20), 0, 0), text...)
}

// Statistic reads a link's counter, such as tx_packets.
func (n *Node) Statistic(link, name string) string {
	n.Enter()
	value, err := os.ReadFile("/sys/class/net/" + link + "/statistics/" + name)
	n.Must(err)
	return strings.TrimSpace(string(value))
}

// Request returns an HTTP response whole, or "" if nothing listens.
func (n *Node) Request(network, address, request string) (string, error) {
	n.Enter()
	conn, err := net.DialTimeout(network, address, Timeout)
	if err != nil {
		return "", nil //nolint:nilerr // that nothing listens is an answer
	}
	defer conn.Close()
	deadlineErr := conn.SetDeadline(time.Now().Add(Timeout))
	_, writeErr := io.WriteString(conn, request+" HTTP/1.0\r\n\r\n")
	response, err := io.ReadAll(conn)
	return string(response), errors.Join(deadlineErr, writeErr, err)
}

// Fetch sends a request to a TCP port of the node.
func (n *Node) Fetch(request string, port int) string {
	response, err := n.Request("tcp", fmt.Sprint("127.0.0.1:", port), request)
	n.Must(err)
	return response
}

// Metrics returns the agent's metrics, as a whole HTTP response.
func (n *Node) Metrics() string { return n.Fetch("GET /metrics", 6782) }

// TheSwitch is the world outside a cluster, as one end of a connection.
func (c *Cluster) TheSwitch() *Pod {
	n := &Node{T: c.T}
	onSwitch(func() { n.Net, n.mnt = n.open("/proc/self/ns/net"), n.open("/proc/self/ns/mnt") })
	c.T.Cleanup(func() { _, _ = unix.Close(n.Net), unix.Close(n.mnt) })
	return n.Self()
}

// PingAll sends numbered datagrams, each of which must be echoed, until the function that it returns is called.
func (p *Pod) PingAll(server *Pod) (stop func() (lost int)) {
	echo := server.ListenUDP(0)
	conn, err := p.Dial("udp", server.Addrs[0], echo.LocalAddr().(*net.UDPAddr).Port, Timeout)
	p.Node.Must(err)
	go func() {
		buffer := make([]byte, 8)
		for n, from, err := echo.ReadFrom(buffer); err == nil; n, from, err = echo.ReadFrom(buffer) {
			_, _ = echo.WriteTo(buffer[:n], from) // a failure is a loss
		}
	}()
	p.Node.T.Cleanup(func() { _ = conn.Close() })
	buffer := make([]byte, 8)
	return p.Repeat(func() error {
		err := conn.SetDeadline(time.Now().Add(5 * time.Second))
		_, writeErr := conn.Write(buffer)
		_, readErr := conn.Read(buffer)
		return errors.Join(err, writeErr, readErr)
	})
}

// DialAll is PingAll with a new connection each time, whose first packet must pass.
func (p *Pod) DialAll(server *Pod) (stop func() (lost int)) {
	listener := server.ListenUDP(0)
	return p.Repeat(func() error {
		conn, err := p.Dial("udp", server.Addrs[0], listener.LocalAddr().(*net.UDPAddr).Port, Timeout)
		if err != nil {
			return err
		}
		_, writeErr := conn.Write([]byte{0})
		err = listener.SetDeadline(time.Now().Add(5 * time.Second))
		_, readErr := listener.Read(make([]byte, 1))
		return errors.Join(err, writeErr, readErr, conn.Close())
	})
}

// Repeat calls try every millisecond until stop is called.
func (p *Pod) Repeat(try func() error) (stop func() (failures int)) {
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
			case <-p.Node.T.Context().Done():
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

// WatchTraffic keeps a TCP stream, a fast ping and new connections going. The function that it returns
// stops them, and fails the test if anything was lost.
func (p *Pod) WatchTraffic(server *Pod) (wantNoLoss func()) {
	losses, refusals := p.PingAll(server), p.DialAll(server)
	from, to := p.Connect(server, server.Addrs[0])
	quit, streamed := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			err := Stream(from, to, 1<<20)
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
		p.Node.T.Helper()
		close(quit)
		p.Node.Must(<-streamed)
		Equal(p.Node.T, "the lost pings", losses(), 0)
		Equal(p.Node.T, "the new connections that failed", refusals(), 0)
	}
}

// CannotReachPod fails if a datagram arrives at any address of the other pod, answered or not.
func (p *Pod) CannotReachPod(other *Pod) {
	p.Node.T.Helper()
	for _, addr := range other.Addrs {
		listener := other.ListenUDP(0)
		p.SendOnce(listener.LocalAddr().(*net.UDPAddr).Port, addr.String())
		Equal(p.Node.T, "what arrived from "+p.Name, fmt.Sprint(Drain(listener, QuietPeriod)), "[]")
	}
}

// Checksum is the Internet's, of an even number of bytes. It is never 0, which UDP takes for none.
func Checksum(data []byte) uint16 {
	sum := 0
	for i := 0; i < len(data); i += 2 {
		sum += int(binary.BigEndian.Uint16(data[i:]))
	}
	return uint16(0xffff - sum%0xffff)
}
