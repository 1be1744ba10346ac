package netutil

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Neighbour is a permanent entry that pairs an address with a MAC on a link.
type Neighbour struct {
	Addr netip.Addr
	Link int
	MAC  [6]byte
	// Forwarding makes it a tunnel's forwarding entry: frames for MAC go to the host at Addr.
	// The zero MAC is the flood entry, for frames that match no other. It may have many destinations, and so may a group's MAC.
	Forwarding bool

	// overrides are the attributes by which a forwarding entry that was listed departs from its tunnel's port, VNI or link.
	// Such an entry does not equal the plain one, and can be deleted only with them.
	overrides [len(overrideKinds)]override
}

// An override is an attribute's value, if it has a size. It is small, since an agent keeps tens of thousands of entries.
type override struct {
	value [4]byte
	size  uint8
}

func overrideOf(value []byte) (o override) {
	o.size = uint8(copy(o.value[:], value))
	return o
}

var overrideKinds = [...]uint16{unix.NDA_PORT, unix.NDA_VNI, unix.NDA_IFINDEX}

// ToPort returns the forwarding entry for another UDP port than the one on which its tunnel listens.
func (n Neighbour) ToPort(port uint16) Neighbour {
	n.overrides[0] = overrideOf(binary.BigEndian.AppendUint16(nil, port))
	return n
}

func (n Neighbour) parts() []part {
	header := &netlink.Ndmsg{Family: uint8(family(n.Addr)), Index: uint32(n.Link), State: unix.NUD_PERMANENT}
	if n.Forwarding {
		header.Family, header.Flags = unix.AF_BRIDGE, unix.NTF_SELF
	}
	parts := []part{header, nl.NewRtAttr(unix.NDA_DST, n.Addr.AsSlice()), nl.NewRtAttr(unix.NDA_LLADDR, n.MAC[:])}
	for i, o := range n.overrides {
		if o.size > 0 {
			parts = append(parts, nl.NewRtAttr(int(overrideKinds[i]), o.value[:o.size]))
		}
	}
	return parts
}

// SetNeighbour adds an entry, replacing any that conflicts with it.
func (ns *Namespace) SetNeighbour(n Neighbour) error {
	flags := unix.NLM_F_REPLACE
	if n.Forwarding && (n.MAC == [6]byte{} || n.MAC[0]&1 != 0) {
		flags = unix.NLM_F_APPEND
	}
	return wrap(ns.change(unix.RTM_NEWNEIGH, unix.NLM_F_CREATE|flags, n.parts()...), "add the neighbour %s", n.Addr)
}

// DeleteNeighbour removes an entry, and succeeds if it is gone already.
func (ns *Namespace) DeleteNeighbour(n Neighbour) error {
	err := ns.change(unix.RTM_DELNEIGH, 0, n.parts()...)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, ErrNoLink) {
		return nil
	}
	return wrap(err, "delete the neighbour %s", n.Addr)
}

// Neighbours lists a link's permanent entries of both kinds.
func (ns *Namespace) Neighbours(link Link) ([]Neighbour, error) {
	neighbours, err := retryDump(func(n Neighbour) Neighbour { return n }, func(found func(Neighbour)) error {
		visit := func(payload []byte) error {
			if n, permanent := parseNeighbour(payload); permanent && n.Link == link.Index {
				found(n)
			}
			return nil
		}
		return errors.Join(
			ns.query(unix.RTM_GETNEIGH, unix.NLM_F_DUMP, visit, &netlink.Ndmsg{}, uint32Attr(unix.NDA_IFINDEX, link.Index)),
			ns.query(unix.RTM_GETNEIGH, unix.NLM_F_DUMP, visit, &netlink.Ndmsg{Family: unix.AF_BRIDGE, Index: uint32(link.Index)}))
	})
	return neighbours, wrap(err, "list the neighbours of %q", link.Name)
}

func parseNeighbour(payload []byte) (n Neighbour, permanent bool) {
	attrs := payload[unix.SizeofNdMsg:]
	n.Forwarding, n.Link = payload[0] == unix.AF_BRIDGE, int(binary.NativeEndian.Uint32(payload[4:]))
	n.Addr, _ = netip.AddrFromSlice(attribute(attrs, unix.NDA_DST))
	copy(n.MAC[:], attribute(attrs, unix.NDA_LLADDR))
	for i, kind := range overrideKinds {
		n.overrides[i] = overrideOf(attribute(attrs, kind))
	}
	return n, n.Addr.IsValid() && binary.NativeEndian.Uint16(payload[8:])&unix.NUD_PERMANENT != 0
}
