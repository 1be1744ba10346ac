// Package ping sends ICMP echo requests from the caller's network namespace.
package ping

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// Small is a packet size that any path carries.
	Small = 64

	interval       = 500 * time.Millisecond
	echoHeaderSize = 8
)

// Until pings addr with packets of the given size, IP header included, until one is answered.
// It returns [os.ErrDeadlineExceeded] after the timeout; any other error means that it could not send.
func Until(addr netip.Addr, size int, timeout time.Duration) error {
	return Mark(0).Until(addr, size, timeout)
}

// A Mark is put on all that a socket sends, unless it is 0.
type Mark int

// Dialer returns one whose sockets have the mark.
func (m Mark) Dialer() *net.Dialer {
	if m == 0 {
		return &net.Dialer{}
	}
	return &net.Dialer{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		controlErr := conn.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_MARK, int(m)) })
		return errors.Join(err, controlErr)
	}}
}

// Until is [Until] with the mark.
func (m Mark) Until(addr netip.Addr, size int, timeout time.Duration) error {
	id := rand.N(1 << 16)
	request := echoRequest(addr, size, id)
	packet, err := request.Marshal(nil) // the kernel adds ICMPv6's checksum
	if err != nil {
		return err
	}
	conn, err := m.dial(addr, request.Type)
	if err != nil {
		return err
	}
	defer conn.Close()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if _, err := conn.Write(packet); err != nil {
			return err
		}
		if await(conn, request.Type.Protocol(), interval, isReply(id)) {
			return nil
		}
	}
	return os.ErrDeadlineExceeded
}

func echoRequest(addr netip.Addr, size, id int) icmp.Message {
	kind, headerSize := icmp.Type(ipv6.ICMPTypeEchoRequest), ipv6.HeaderLen
	if addr.Is4() {
		kind, headerSize = ipv4.ICMPTypeEcho, ipv4.HeaderLen
	}
	return icmp.Message{Type: kind, Body: &icmp.Echo{ID: id, Data: make([]byte, size-headerSize-echoHeaderSize)}}
}

// Heard reports whether addr sends an echo request to this namespace within the timeout.
func Heard(addr netip.Addr, timeout time.Duration) bool {
	kind := echoRequest(addr, Small, 0).Type
	conn, err := Mark(0).dial(addr, kind)
	if err != nil {
		return false
	}
	defer conn.Close()
	return await(conn, kind.Protocol(), timeout, func(message *icmp.Message) bool { return message.Type == kind })
}

// dial connects the socket, so that it gets only this address's packets, even while other peers are being pinged.
func (m Mark) dial(addr netip.Addr, kind icmp.Type) (*net.IPConn, error) {
	return m.Dialer().DialIP(context.Background(), "ip:"+strconv.Itoa(kind.Protocol()), netip.Addr{}, addr)
}

// await ignores other packets, and failed reads, which report ICMP errors.
func await(conn net.PacketConn, protocol int, timeout time.Duration, wanted func(*icmp.Message) bool) bool {
	packet := make([]byte, Small) // the headers are enough
	for err := conn.SetReadDeadline(time.Now().Add(timeout)); !errors.Is(err, os.ErrDeadlineExceeded); {
		var n int
		n, _, err = conn.ReadFrom(packet)
		if message, _ := icmp.ParseMessage(protocol, packet[:n]); message != nil && wanted(message) {
			return true
		}
	}
	return false
}

func isReply(id int) func(*icmp.Message) bool {
	return func(message *icmp.Message) bool {
		echo, ok := message.Body.(*icmp.Echo)
		return ok && echo.ID == id && (message.Type == ipv4.ICMPTypeEchoReply || message.Type == ipv6.ICMPTypeEchoReply)
	}
}
