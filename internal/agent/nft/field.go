package nft

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Field is something that a rule can read of a packet.
type Field struct {
	kind   *nftables.SetDatatype
	meta   bool
	key    expr.MetaKey
	route  expr.RtKey // 0 unless it is read from the packet's route
	base   expr.PayloadBase
	offset uint32
}

func meta(key expr.MetaKey, kind *nftables.SetDatatype) Field {
	return Field{kind: kind, meta: true, key: key}
}

func payload(base expr.PayloadBase, offset uint32, kind *nftables.SetDatatype) Field {
	return Field{kind: kind, base: base, offset: offset}
}

// The fields that are the same in both families. A rule must match a header's protocol before it reads that header.
var (
	// Links go by name: nft lists an index as a name too, but cannot load that once the link is gone, as after a reboot.
	InName   = meta(expr.MetaKeyIIFNAME, &nftables.TypeIFName)
	OutName  = meta(expr.MetaKeyOIFNAME, &nftables.TypeIFName)
	Protocol = meta(expr.MetaKeyL4PROTO, &nftables.TypeInetProto)
	network  = meta(expr.MetaKeyNFPROTO, &nftables.TypeNFProto)
	inType   = meta(expr.MetaKeyIIFTYPE, &nftables.TypeARPHRD)
	mark     = meta(expr.MetaKeyMARK, &nftables.TypeMark)

	packetType = meta(expr.MetaKeyPKTTYPE, &nftables.TypePktType)

	DestinationMAC = payload(expr.PayloadBaseLLHeader, 0, &nftables.TypeEtherAddr)
	SourceMAC      = payload(expr.PayloadBaseLLHeader, 6, &nftables.TypeEtherAddr)
	// EtherType is as on the wire: for a tagged frame it is the tag's, even for VLAN 0.
	EtherType       = payload(expr.PayloadBaseLLHeader, 12, &nftables.TypeEtherType)
	ARPSender       = payload(expr.PayloadBaseNetworkHeader, 14, &nftables.TypeIPAddr)
	ARPTarget       = payload(expr.PayloadBaseNetworkHeader, 24, &nftables.TypeIPAddr)
	arpOperation    = payload(expr.PayloadBaseNetworkHeader, 6, &nftables.TypeInetService)
	SourcePort      = payload(expr.PayloadBaseTransportHeader, 0, &nftables.TypeInetService)
	UDPStart        = payload(expr.PayloadBaseTransportHeader, 8, &nftables.TypeMark) // the first 4 bytes of its data
	DestinationPort = payload(expr.PayloadBaseTransportHeader, 2, &nftables.TypeInetService)
	VNI             = payload(expr.PayloadBaseTransportHeader, 12, &nftables.TypeMark) // with the zero byte that follows it
	tcpFlags        = payload(expr.PayloadBaseTransportHeader, 13, &nftables.TypeTCPFlag)
	ICMPv6Type      = payload(expr.PayloadBaseTransportHeader, 0, &nftables.TypeICMP6Type)
	HopLimit        = payload(expr.PayloadBaseNetworkHeader, 7, &nftables.TypeInetProto)
	NeighbourTarget = payload(expr.PayloadBaseTransportHeader, 8, &nftables.TypeIP6Addr)
)

// An IP is what differs between IPv4 and IPv6 in a rule.
type IP struct {
	Suffix              string // for the names of its sets
	Packet, Frame       Step   // match this version: Packet in an inet table, Frame in a bridge table
	Source, Destination Field
	NextHop             Field
	Multicast           netip.Prefix
}

// The versions.
var (
	IPv4 = IP{
		"4", Is(network, Byte(uint8(unix.NFPROTO_IPV4))), Is(EtherType, Port(unix.ETH_P_IP)),
		payload(expr.PayloadBaseNetworkHeader, 12, &nftables.TypeIPAddr),
		payload(expr.PayloadBaseNetworkHeader, 16, &nftables.TypeIPAddr),
		Field{kind: &nftables.TypeIPAddr, route: expr.RtNexthop4},
		netip.MustParsePrefix("224.0.0.0/4"),
	}
	IPv6 = IP{
		"6", Is(network, Byte(uint8(unix.NFPROTO_IPV6))), Is(EtherType, Port(unix.ETH_P_IPV6)),
		payload(expr.PayloadBaseNetworkHeader, 8, &nftables.TypeIP6Addr),
		payload(expr.PayloadBaseNetworkHeader, 24, &nftables.TypeIP6Addr),
		Field{kind: &nftables.TypeIP6Addr, route: expr.RtNexthop6},
		netip.MustParsePrefix("ff00::/8"),
	}
)

// IPOf returns an address's version.
func IPOf(addr netip.Addr) IP {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Has reports whether addr is of this version.
func (ip IP) Has(addr netip.Addr) bool { return addr.BitLen() == ip.Multicast.Addr().BitLen() }

func (f Field) load(register uint32) expr.Any {
	if f.meta {
		return &expr.Meta{Key: f.key, Register: register}
	}
	if f.route != 0 {
		return &expr.Rt{Key: f.route, Register: register}
	}
	return &expr.Payload{DestRegister: register, Base: f.base, Offset: f.offset, Len: f.kind.Bytes}
}

func (f Field) store(register uint32) expr.Any {
	if f.meta {
		return &expr.Meta{Key: f.key, Register: register, SourceRegister: true}
	}
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: register, Base: f.base, Offset: f.offset, Len: f.kind.Bytes}
	if f.base == expr.PayloadBaseTransportHeader {
		write.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR // this way leaves a checksum of 0, which in UDP means none
	}
	return write
}

func keyType(fields []Field) nftables.SetDatatype {
	if len(fields) == 1 {
		return *fields[0].kind
	}
	return nftables.MustConcatSetType(*fields[0].kind, *fields[1].kind)
}
