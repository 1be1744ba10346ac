package ping

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

func TestTheSizeIncludesTheIPHeader(t *testing.T) {
	for addr, want := range map[string]struct{ kind, length int }{"192.0.2.1": {8, 1356}, "2001:db8::1": {128, 1336}} {
		request := echoRequest(netip.MustParseAddr(addr), 1376, 7)
		packet, err := request.Marshal(nil)
		if err != nil || int(packet[0]) != want.kind || len(packet) != want.length {
			t.Errorf("%s: type %d and %d bytes, want %v; %v", addr, packet[0], len(packet), want, err)
		}
	}
}

// A queue is a socket that returns each of its messages or errors, and then times out.
type queue struct {
	net.PacketConn
	reads []any
}

func (*queue) SetReadDeadline(time.Time) error { return nil }

func (q *queue) ReadFrom(buffer []byte) (int, net.Addr, error) {
	if len(q.reads) == 0 {
		return 0, nil, os.ErrDeadlineExceeded
	}
	next := q.reads[0]
	q.reads = q.reads[1:]
	if err, ok := next.(error); ok {
		return 0, nil, err
	}
	packet, err := next.(*icmp.Message).Marshal(nil)
	return copy(buffer, packet), nil, err
}

func TestOnlyTheReplyToOurRequestCounts(t *testing.T) {
	const id = 7
	echo := func(kind icmp.Type, id int) any {
		return &icmp.Message{Type: kind, Body: &icmp.Echo{ID: id, Data: make([]byte, 1400)}}
	}
	for request, reply := range map[icmp.Type]icmp.Type{
		ipv4.ICMPTypeEcho: ipv4.ICMPTypeEchoReply, ipv6.ICMPTypeEchoRequest: ipv6.ICMPTypeEchoReply,
	} {
		noise := []any{echo(request, id), echo(reply, id+1), syscall.EHOSTUNREACH}
		if await(&queue{reads: noise}, request.Protocol(), interval, isReply(id)) {
			t.Errorf("%v: another packet passed for the reply", request)
		}
		if !await(&queue{reads: append(noise, echo(reply, id))}, request.Protocol(), interval, isReply(id)) {
			t.Errorf("%v: the reply was missed", request)
		}
	}
}
