package snat

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
)

// A tuple is one direction of a connection. Its ports are 0 if the protocol has none.
type tuple struct {
	protocol            byte
	source, destination netip.AddrPort
}

func parseTuple(attrs attributes) (t tuple) {
	addrs, transport := attrs.in(nl.CTA_TUPLE_IP), attrs.in(nl.CTA_TUPLE_PROTO)
	end := func(ipv4, ipv6, portKind uint16) netip.AddrPort {
		var port [2]byte
		copy(port[:], transport.get(portKind))
		addr, _ := netip.AddrFromSlice(slices.Concat(addrs.get(ipv4), addrs.get(ipv6)))
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
	}
	if number := transport.get(nl.CTA_PROTO_NUM); len(number) > 0 {
		t.protocol = number[0]
	}
	t.source = end(nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT)
	t.destination = end(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT)
	return t
}

func (t tuple) encode(kind uint16) netlink.Attribute {
	source := netlink.Attribute{Type: nl.CTA_IP_V6_SRC, Data: t.source.Addr().AsSlice()}
	destination := netlink.Attribute{Type: nl.CTA_IP_V6_DST, Data: t.destination.Addr().AsSlice()}
	if t.source.Addr().Is4() {
		source.Type, destination.Type = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	return nest(kind, nest(nl.CTA_TUPLE_IP, source, destination), nest(nl.CTA_TUPLE_PROTO,
		netlink.Attribute{Type: nl.CTA_PROTO_NUM, Data: []byte{t.protocol}},
		portAttribute(nl.CTA_PROTO_SRC_PORT, t.source), portAttribute(nl.CTA_PROTO_DST_PORT, t.destination)))
}

func portAttribute(kind uint16, of netip.AddrPort) netlink.Attribute {
	return netlink.Attribute{Type: kind, Data: binary.BigEndian.AppendUint16(nil, of.Port())}
}

// attributes are the kernel's own, or made of those, so they always decode and encode.
type attributes []netlink.Attribute

func decode(data []byte) attributes {
	attrs, _ := netlink.UnmarshalAttributes(data)
	return attrs
}

func (a attributes) encode() []byte {
	data, _ := netlink.MarshalAttributes(a)
	return data
}

func nest(kind uint16, children ...netlink.Attribute) netlink.Attribute {
	return netlink.Attribute{Type: kind | netlink.Nested, Data: attributes(children).encode()}
}

func kindOf(attr netlink.Attribute) uint16 { return attr.Type &^ netlink.Nested }

func (a attributes) only(kinds ...uint16) attributes {
	return slices.DeleteFunc(slices.Clone(a), func(attr netlink.Attribute) bool { return !slices.Contains(kinds, kindOf(attr)) })
}

func (a attributes) get(kind uint16) []byte {
	if i := slices.IndexFunc(a, func(attr netlink.Attribute) bool { return kindOf(attr) == kind }); i >= 0 {
		return a[i].Data
	}
	return nil
}

func (a attributes) in(kind uint16) attributes { return decode(a.get(kind)) }
