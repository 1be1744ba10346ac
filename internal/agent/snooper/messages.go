package snooper

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/multicast"
)

// The types of IGMP and MLD messages.
const (
	igmpQuery, igmp1Report, igmp2Report, igmp2Leave, igmp3Report = 0x11, 0x12, 0x16, 0x17, 0x22
	mldQuery, mld1Report, mld1Done, mld2Report                   = 130, 131, 132, 143
)

// The types of a record in a report of IGMPv3 or MLDv2 that matter here.
const modeIsExclude, changeToExclude, blockOldSources = 2, 4, 6

// A report is what one message says. Sources are not kept: a member gets the whole group, and its kernel filters.
type report struct {
	joined []netip.Addr
	left   []netip.Addr // the sender may have left these; only a query can tell, since it may want other sources still
}

func (r *report) add(address []byte, joined bool) {
	switch group, _ := netip.AddrFromSlice(address); {
	case !multicast.IsReported(group):
	case joined:
		r.joined = append(r.joined, group)
	default:
		r.left = append(r.left, group)
	}
}

// parseReport reads a packet from its IP header on. Any pod can send one, so it may be anything.
func parseReport(packet []byte) (r report) {
	const headerSize = 8
	switch message, isMLD := messageOf(packet); {
	case len(message) < headerSize:
	case !isMLD && slices.Contains([]byte{igmp1Report, igmp2Report, igmp2Leave}, message[0]):
		r.add(message[4:8], message[0] != igmp2Leave)
	case !isMLD && message[0] == igmp3Report:
		r.addRecords(message, 4)
	case isMLD && (message[0] == mld1Report || message[0] == mld1Done) && len(message) >= headerSize+16:
		r.add(message[headerSize:headerSize+16], message[0] == mld1Report)
	case isMLD && message[0] == mld2Report:
		r.addRecords(message, 16)
	}
	return r
}

func messageOf(packet []byte) (message []byte, isMLD bool) {
	from := func(offset int) []byte { return packet[min(offset, len(packet)):] }
	switch {
	case len(packet) >= ipv4.HeaderLen && packet[0]>>4 == ipv4.Version && packet[9] == unix.IPPROTO_IGMP:
		return from(4 * int(packet[0]&0x0f)), false
	case len(packet) < ipv6.HeaderLen+2 || packet[0]>>4 != ipv6.Version:
	case packet[6] == unix.IPPROTO_HOPOPTS && packet[ipv6.HeaderLen] == unix.IPPROTO_ICMPV6: // the router alert
		return from(ipv6.HeaderLen + 8 + 8*int(packet[ipv6.HeaderLen+1])), true
	}
	return nil, false
}

// addRecords reads a report of IGMPv3 or MLDv2, which differ only in the size of an address.
func (r *report) addRecords(message []byte, size int) {
	count, rest := binary.BigEndian.Uint16(message[6:]), message[8:]
	for ; count > 0 && len(rest) >= 4+size; count-- {
		kind, auxiliaryWords, sources := rest[0], int(rest[1]), int(binary.BigEndian.Uint16(rest[2:]))
		r.add(rest[4:4+size], kind == modeIsExclude || kind == changeToExclude || (sources > 0 && kind != blockOldSources))
		rest = rest[min(len(rest), 4+size+sources*size+4*auxiliaryWords):]
	}
}

// Queries are of the newest versions, which leave a pod's own version as it is. They ask for an answer within 100 ms.
const robustness, intervalSeconds = 2, 60

// igmpGeneralQuery comes from 0.0.0.0, as a switch's does, so that it wins no election against a router.
func igmpGeneralQuery() []byte {
	const tenthsOfASecond = 1
	query := []byte{igmpQuery, tenthsOfASecond, 8: robustness, intervalSeconds, 0, 0}
	binary.BigEndian.PutUint16(query[2:], checksum(query))
	routerAlert := []byte{0x94, 4, 0, 0}
	header := slices.Concat([]byte{0x46, 0xc0, 8: 1, unix.IPPROTO_IGMP, 15: 0}, multicast.AllHosts4.AsSlice(), routerAlert)
	binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(query)))
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return append(header, query...)
}

// mldGeneralQuery comes from the highest link-local address, for the same reason.
func mldGeneralQuery() []byte {
	const milliseconds = 100
	query := []byte{mldQuery, 5: milliseconds, 24: robustness, intervalSeconds, 0, 0}
	addrs := slices.Concat(netip.MustParseAddr("fe80::ffff:ffff:ffff:ffff").AsSlice(), multicast.AllHosts6.AsSlice())
	binary.BigEndian.PutUint16(query[2:], checksum(slices.Concat(addrs, []byte{3: byte(len(query)), 7: unix.IPPROTO_ICMPV6}, query)))
	routerAlert := []byte{unix.IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0}
	return slices.Concat([]byte{0x60, 5: byte(len(routerAlert) + len(query)), unix.IPPROTO_HOPOPTS, 1}, addrs, routerAlert, query)
}

// checksum is the Internet checksum of an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}
