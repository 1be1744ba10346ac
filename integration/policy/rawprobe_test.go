//go:build e2e

package policy

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

// First packets are sent and received raw, since a kernel may have no SCTP sockets.

var protocolNumbers = map[string]int{"TCP": unix.IPPROTO_TCP, "UDP": unix.IPPROTO_UDP, "SCTP": unix.IPPROTO_SCTP}

type rawKind struct {
	ipv6     bool
	protocol string
}

type rawSockets map[rawKind]int

func openRaw(p *harness.Pod) rawSockets {
	sockets := rawSockets{}
	p.Do(func() {
		for _, addr := range p.Addrs {
			family := unix.AF_INET
			if addr.Is6() {
				family = unix.AF_INET6
			}
			for protocol, number := range protocolNumbers {
				fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, number)
				p.Node.Must(err)
				p.Node.Must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20))
				p.Node.Must(unix.Bind(fd, sockaddr(addr)))
				sockets[rawKind{addr.Is6(), protocol}] = fd
			}
		}
	})
	return sockets
}

func (s rawSockets) close() {
	for _, fd := range s {
		_ = unix.Close(fd)
	}
}

func sockaddr(addr netip.Addr) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4()}
	}
	return &unix.SockaddrInet6{Addr: addr.As16()}
}

// send sends a SYN, a datagram or an INIT that ends in the tag.
func (s rawSockets) send(f flow, tag uint32) error {
	packet := binary.BigEndian.AppendUint16([]byte{0x75, 0x30}, uint16(f.port))
	packet = append(packet, map[string][]byte{
		"TCP":  {0, 0, 0, 1, 0, 0, 0, 0, 5 << 4, 0x02, 0xff, 0xff, 0, 0, 0, 0},
		"UDP":  {0, 12, 0, 0},
		"SCTP": {0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 20, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1},
	}[f.protocol]...)
	packet = binary.BigEndian.AppendUint32(packet, tag)
	if at, summed := map[string]int{"TCP": 16, "UDP": 6}[f.protocol]; summed {
		pseudo := []byte{0, byte(protocolNumbers[f.protocol]), 0, byte(len(packet))}
		binary.BigEndian.PutUint16(packet[at:], harness.Checksum(slices.Concat(f.fromAddr.AsSlice(), f.toAddr.AsSlice(), pseudo, packet)))
	} else {
		binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	}
	return unix.Sendto(s[rawKind{f.toAddr.Is6(), f.protocol}], packet, 0, sockaddr(f.toAddr))
}

// receive reports the tags of all that has arrived.
func (s rawSockets) receive(arrived func(tag uint32)) {
	buffer := make([]byte, 128)
	for _, fd := range s {
		for n, err := unix.Read(fd, buffer); err == nil; n, err = unix.Read(fd, buffer) {
			arrived(binary.BigEndian.Uint32(buffer[n-4:]))
		}
	}
}
