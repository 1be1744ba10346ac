// Package ping sends ICMP echo requests from the caller's network namespace.
package ping

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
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
	id := rand.N(1 << 16)
	request := echoRequest(addr, size, id)
	packet, err := request.Marshal(nil) // the kernel adds ICMPv6's checksum
	if err != nil {
		return err
	}
	conn, err := dial(addr, request.Type)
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
	conn, err := dial(addr, kind)
	if err != nil {
		return false
	}
	defer conn.Close()
	return await(conn, kind.Protocol(), timeout, func(message *icmp.Message) bool { return message.Type == kind })
}

// dial connects the socket, so that it gets only this address's packets, even while other peers are being pinged.
func dial(addr netip.Addr, kind icmp.Type) (*net.IPConn, error) {
	return net.DialIP("ip:"+strconv.Itoa(kind.Protocol()), nil, &net.IPAddr{IP: addr.AsSlice()})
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
