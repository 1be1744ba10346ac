package linkprobe

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const (
	tries, tryTimeout = 2, 400 * time.Millisecond
	hopLimit          = 64
	echoHeaderSize    = 8
)

// A family is what differs between IPv4 and IPv6 in an echo.
type family struct {
	etherType, headerSize int
	protocolOffset        uint32
	request, reply        icmp.Type
	replyNumber           uint32
}

var (
	family4 = family{unix.ETH_P_IP, ipv4.HeaderLen, 9, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply, uint32(ipv4.ICMPTypeEchoReply)}
	family6 = family{unix.ETH_P_IPV6, ipv6.HeaderLen, 6, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, uint32(ipv6.ICMPTypeEchoReply)}
)

// Send reports whether an echo is answered. It reads the reply from a packet socket, which sees it whatever rp_filter makes of it.
func Send(e Echo) bool {
	f, token := family6, rand.Uint32() // the token is the echo's identifier and sequence number
	if e.At.Is4() {
		f = family4
	}
	listenOn := 0 // every link
	if e.OnLink {
		listenOn = e.Link
	}
	receiver, err := f.open(listenOn, token)
	if err != nil {
		return false
	}
	defer receiver.Close()
	sender, err := f.open(e.Link, token)
	if err != nil {
		return false
	}
	defer sender.Close()
	for range tries {
		_, _ = sender.WriteTo(f.echoRequest(e, token), &packet.Addr{HardwareAddr: e.To[:]}) // one that is not sent is not answered
		_ = receiver.SetReadDeadline(time.Now().Add(tryTimeout))
		if _, _, err := receiver.ReadFrom(make([]byte, 1)); err == nil {
			return true
		}
	}
	return false
}

// open returns a socket that gets only the reply with the token.
func (f family) open(link int, token uint32) (*packet.Conn, error) {
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: f.protocolOffset, Size: 1},
		bpf.JumpIf{Val: uint32(f.reply.Protocol()), SkipFalse: 5},
		bpf.LoadAbsolute{Off: uint32(f.headerSize), Size: 1},
		bpf.JumpIf{Val: f.replyNumber, SkipFalse: 3},
		bpf.LoadAbsolute{Off: uint32(f.headerSize) + 4, Size: 4},
		bpf.JumpIf{Val: token, SkipFalse: 1},
		bpf.RetConstant{Val: 1},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return nil, err
	}
	return packet.Listen(&net.Interface{Index: link}, packet.Datagram, f.etherType, &packet.Config{Filter: filter})
}

// echoRequest returns the packet, with its IP header.
func (f family) echoRequest(e Echo, token uint32) []byte {
	from, to := e.From.AsSlice(), e.At.AsSlice()
	body := &icmp.Echo{ID: int(token >> 16), Seq: int(token & 0xffff), Data: make([]byte, e.Size-f.headerSize-echoHeaderSize)}
	message := icmp.Message{Type: f.request, Body: body}
	if e.At.Is6() {
		payload, _ := message.Marshal(icmp.IPv6PseudoHeader(from, to)) // it fails only for a body of another type
		header := binary.BigEndian.AppendUint16([]byte{ipv6.Version << 4, 0, 0, 0}, uint16(len(payload)))
		return slices.Concat(header, []byte{unix.IPPROTO_ICMPV6, hopLimit}, from, to, payload)
	}
	payload, _ := message.Marshal(nil)
	header, _ := (&ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: e.Size, TTL: hopLimit, Protocol: unix.IPPROTO_ICMP, Src: from, Dst: to,
	}).Marshal()
	sum := 0
	for word := range slices.Chunk(header, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(header[10:], uint16(0xffff-sum%0xffff))
	return append(header, payload...)
}
