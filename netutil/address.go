package netutil

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const anyLink = -1

func family(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// Addresses lists a link's addresses, each with its prefix length.
func (ns *Namespace) Addresses(link Link) ([]netip.Prefix, error) {
	addrs, err := ns.addresses(link.Index)
	return addrs, wrap(err, "list the addresses of %q", link.Name)
}

// AllAddresses lists the addresses of all links.
func (ns *Namespace) AllAddresses() ([]netip.Prefix, error) {
	addrs, err := ns.addresses(anyLink)
	return addrs, wrap(err, "list addresses")
}

// PeerAddresses lists the addresses of a veth's peer, if the peer is in another namespace.
func (ns *Namespace) PeerAddresses(link Link) ([]netip.Prefix, error) {
	if !link.peerElsewhere || link.peerNamespace < 0 {
		return nil, nil
	}
	addrs, err := ns.addresses(link.Peer, uint32Attr(unix.IFA_TARGET_NETNSID, link.peerNamespace))
	if errors.Is(err, ErrNoLink) || errors.Is(err, unix.EINVAL) { // the peer or its namespace has just been deleted
		return nil, nil
	}
	return addrs, wrap(err, "list the addresses behind %q", link.Name)
}

func (ns *Namespace) addresses(index int, where ...part) ([]netip.Prefix, error) {
	header := nl.NewIfAddrmsg(unix.AF_UNSPEC)
	header.Index = uint32(max(index, 0))
	return retryDump(func(p netip.Prefix) netip.Prefix { return p }, func(found func(netip.Prefix)) error {
		return ns.query(unix.RTM_GETADDR, unix.NLM_F_DUMP, func(payload []byte) error {
			reply, attrs := nl.DeserializeIfAddrmsg(payload), payload[unix.SizeofIfAddrmsg:]
			value := attribute(attrs, unix.IFA_LOCAL)
			if value == nil {
				value = attribute(attrs, unix.IFA_ADDRESS)
			}
			if addr, ok := netip.AddrFromSlice(value); ok && (index == anyLink || reply.Index == header.Index) {
				found(netip.PrefixFrom(addr, int(reply.Prefixlen)))
			}
			return nil
		}, append([]part{header}, where...)...)
	})
}

// AddAddress gives a link an address, without duplicate address detection, and if onLink with a route
// to its subnet. The error wraps [io/fs.ErrExist] if the link has the address already.
func (ns *Namespace) AddAddress(link Link, address netip.Prefix, onLink bool) error {
	parts := addressParts(link, address)
	if !onLink {
		parts = append(parts, uint32Attr(unix.IFA_FLAGS, unix.IFA_F_NODAD|unix.IFA_F_NOPREFIXROUTE))
	}
	if address.Addr().Is4() && address.Bits() < 31 {
		broadcast := binary.BigEndian.Uint32(address.Addr().AsSlice()) | ^uint32(0)>>address.Bits()
		parts = append(parts, nl.NewRtAttr(unix.IFA_BROADCAST, binary.BigEndian.AppendUint32(nil, broadcast)))
	}
	err := ns.change(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL, parts...)
	if address.Addr().Is6() && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EOPNOTSUPP)) {
		err = fmt.Errorf("%w; turn IPv6 on, or use an IPv4 range", err)
	}
	return wrap(err, "give %q the address %s", link.Name, address)
}

// DeleteAddress removes an address from a link, and succeeds if it is gone already.
func (ns *Namespace) DeleteAddress(link Link, address netip.Prefix) error {
	err := ns.change(unix.RTM_DELADDR, 0, addressParts(link, address)...)
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		return nil
	}
	return wrap(err, "remove the address %s from %q", address, link.Name)
}

func addressParts(link Link, address netip.Prefix) []part {
	header := nl.NewIfAddrmsg(family(address.Addr()))
	header.Index, header.Prefixlen = uint32(link.Index), uint8(address.Bits())
	if address.Addr().Is6() {
		header.Flags = unix.IFA_F_NODAD
	}
	bytes := address.Addr().AsSlice()
	return []part{header, nl.NewRtAttr(unix.IFA_LOCAL, bytes), nl.NewRtAttr(unix.IFA_ADDRESS, bytes)}
}

// IsLocal reports whether packets for addr are delivered to this namespace.
// For a new IPv6 address that becomes true a moment after AddAddress returns.
func (ns *Namespace) IsLocal(addr netip.Addr) bool { return ns.Holder(addr) != 0 }

// HasAddress reports whether any link has addr, even one that is down. It takes one request.
func (ns *Namespace) HasAddress(addr netip.Addr) bool {
	if addr.Is4() {
		return ns.IsLocal(addr)
	}
	// An IPv6 address has no local route while it is tentative. Only IPv6 can look up a single address.
	return ns.query(unix.RTM_GETADDR, 0, ignore, nl.NewIfAddrmsg(unix.AF_INET6), nl.NewRtAttr(unix.IFA_ADDRESS, addr.AsSlice())) == nil
}

// Holder returns the index of the link that has addr, or 0.
func (ns *Namespace) Holder(addr netip.Addr) (index int) {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family(addr)), Dst_len: uint8(addr.BitLen()), Flags: unix.RTM_F_FIB_MATCH}}
	// Ignore the error: the lookup fails for an address without a route, which no link has.
	_ = ns.query(unix.RTM_GETROUTE, 0, func(payload []byte) error {
		if nl.DeserializeRtMsg(payload).Type == unix.RTN_LOCAL {
			index = intAttribute(payload[unix.SizeofRtMsg:], unix.RTA_OIF)
		}
		return nil
	}, header, nl.NewRtAttr(unix.RTA_DST, addr.AsSlice()))
	return index
}
