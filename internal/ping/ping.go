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
	// A connected socket gets only this address's packets, even while other peers are being pinged.
	conn, err := net.DialIP("ip:"+strconv.Itoa(request.Type.Protocol()), nil, &net.IPAddr{IP: addr.AsSlice()})
	if err != nil {
		return err
	}
	defer conn.Close()
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if _, err := conn.Write(packet); err != nil {
			return err
		}
		if awaitReply(conn, request.Type.Protocol(), id) {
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

// awaitReply waits one interval for the echo reply. It ignores other packets, and failed reads, which report ICMP errors.
func awaitReply(conn net.PacketConn, protocol, id int) bool {
	packet := make([]byte, Small) // the headers are enough
	for err := conn.SetReadDeadline(time.Now().Add(interval)); !errors.Is(err, os.ErrDeadlineExceeded); {
		var n int
		n, _, err = conn.ReadFrom(packet)
		message, _ := icmp.ParseMessage(protocol, packet[:n])
		if message != nil && (message.Type == ipv4.ICMPTypeEchoReply || message.Type == ipv6.ICMPTypeEchoReply) {
			if echo, ok := message.Body.(*icmp.Echo); ok && echo.ID == id {
				return true
			}
		}
	}
	return false
}
