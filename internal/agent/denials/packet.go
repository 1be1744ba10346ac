package denials

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
)

// parse reads a packet from its IP header on. A pod made it, so it may be cut short or be anything at all.
func parse(packet []byte) (from, to netip.AddrPort, labels Labels) {
	var source, destination netip.Addr
	var protocol byte
	var rest []byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		source, destination = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
		protocol, rest = packet[9], packet[min(len(packet), int(packet[0]&0xf)*4):]
	case len(packet) >= 40:
		source, destination = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
		protocol, rest = packet[6], packet[40:]
	}
	var ports [2]uint16
	labels = unknown
	for name, number := range cluster.Protocols {
		if protocol == byte(number) && len(rest) >= 4 {
			ports = [...]uint16{binary.BigEndian.Uint16(rest), binary.BigEndian.Uint16(rest[2:])}
			labels = Labels{strings.ToLower(name), strconv.Itoa(int(ports[1]))}
		}
	}
	if protocol == unix.IPPROTO_ICMP || protocol == unix.IPPROTO_ICMPV6 {
		labels.Protocol = "icmp"
	}
	return netip.AddrPortFrom(source, ports[0]), netip.AddrPortFrom(destination, ports[1]), labels
}
