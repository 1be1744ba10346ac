package denials

import (
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
)

// parse reads a packet from its IP header on. A pod made it, so it may be cut short or be anything at all.
func parse(packet []byte) (from, to netip.AddrPort, labels Labels) {
	var source, destination netip.Addr
	var protocol int
	var rest []byte
	if h, err := ipv4.ParseHeader(packet); err == nil && h.Version == ipv4.Version {
		source, destination = netip.AddrFrom4([4]byte(h.Src.To4())), netip.AddrFrom4([4]byte(h.Dst.To4()))
		protocol, rest = h.Protocol, packet[h.Len:]
	} else if h, err := ipv6.ParseHeader(packet); err == nil && h.Version == ipv6.Version {
		source, destination = netip.AddrFrom16([16]byte(h.Src)), netip.AddrFrom16([16]byte(h.Dst))
		protocol, rest = h.NextHeader, packet[ipv6.HeaderLen:]
	}
	var ports [2]uint16
	labels = unknown
	for name, number := range cluster.Protocols {
		if protocol == int(number) && len(rest) >= 4 {
			ports = [...]uint16{binary.BigEndian.Uint16(rest), binary.BigEndian.Uint16(rest[2:])}
			labels = Labels{strings.ToLower(name), strconv.Itoa(int(ports[1]))}
		}
	}
	if protocol == unix.IPPROTO_ICMP || protocol == unix.IPPROTO_ICMPV6 {
		labels.Protocol = "icmp"
	}
	return netip.AddrPortFrom(source, ports[0]), netip.AddrPortFrom(destination, ports[1]), labels
}
