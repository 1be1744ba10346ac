package snat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h, where package nl lacks them.
const (
	attrNATSource, attrNATDestination = 6, 13
	natMinIPv4, natPorts, natMinIPv6  = 1, 3, 4
	natMinPort                        = 1
	statusSourceNAT                   = 1 << 4
	statusDestinationNAT              = 1 << 5
	tcpBeLiberal                      = 0x08
)

const replyTimeout = 20 * time.Second

// A Flow is a conntrack entry.
type Flow struct {
	family          byte
	attrs           attributes
	original, reply tuple
}

// Find returns the connections that are translated to one of the sources, and go to an address for which isPod is true.
func Find(sources []netip.Addr, isPod func(netip.Addr) bool) ([]Flow, error) {
	return list(func(f Flow) bool {
		return slices.Contains(sources, f.reply.destination.Addr()) && f.hasStatus(statusSourceNAT) && isPod(f.reply.source.Addr())
	})
}

// IsConnected reports whether an open connection joins the address to a pod, or whether that cannot be told.
func IsConnected(addr netip.Addr, isPod func(netip.Addr) bool) bool {
	flows, err := list(func(f Flow) bool {
		from, to := f.reply.source.Addr(), f.reply.destination.Addr()
		return !f.isClosed() && ((from == addr && isPod(to)) || (to == addr && isPod(from)))
	})
	return len(flows) > 0 || err != nil
}

// list leaves out the protocols that have no ports.
func list(keep func(Flow) bool) (flows []Flow, err error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{})
	err = request.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(message []byte) bool {
		if f := parseFlow(slices.Clone(message)); f.reply.source.Port() != 0 && keep(f) {
			flows = append(flows, f)
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("list conntrack entries: %w", err)
	}
	return flows, nil
}

func (f Flow) isClosed() bool {
	state := f.attrs.in(nl.CTA_PROTOINFO).in(nl.CTA_PROTOINFO_TCP).get(nl.CTA_PROTOINFO_TCP_STATE)
	return len(state) == 1 && (state[0] == nl.TCP_CONNTRACK_TIME_WAIT || state[0] == nl.TCP_CONNTRACK_CLOSE)
}

// Pin makes masqueraded connections forget their link: it deletes each entry, and creates it again with the same translation.
// Both requests go in one write, which the kernel works through without a pause.
func Pin(flows []Flow) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return fmt.Errorf("connect to conntrack: %w", err)
	}
	defer conn.Close()
	var first error
	for _, f := range flows {
		_, err := conn.SendMessages([]netlink.Message{
			f.request(nl.IPCTNL_MSG_CT_DELETE, 0, f.attrs.only(nl.CTA_TUPLE_ORIG, nl.CTA_ZONE)),
			f.request(nl.IPCTNL_MSG_CT_NEW, netlink.Create|netlink.Excl, f.recreation()),
		})
		if err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(replyTimeout))); err != nil {
			return fmt.Errorf("pin conntrack entries: %w", err)
		}
		// The deletion fails if the entry has just expired, and the creation if a datagram has made another. Neither matters.
		_, _ = conn.Receive()
		if _, err := conn.Receive(); first == nil && err != nil && !errors.Is(err, unix.EEXIST) {
			first = fmt.Errorf("pin the connection from %s to %s: %w", f.original.source, f.original.destination, err)
		}
	}
	return first
}

func (f Flow) request(kind netlink.HeaderType, flags netlink.HeaderFlags, attrs attributes) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_CTNETLINK<<8 | kind, Flags: netlink.Request | netlink.Acknowledge | flags},
		Data:   append([]byte{f.family, nl.SizeofNfgenmsg - 1: 0}, attrs.encode()...),
	}
}

// recreation describes the entry as it was before NAT, and then each translation, which the kernel sets up as a rule's would be.
func (f Flow) recreation() attributes {
	attrs := f.attrs.only(nl.CTA_TUPLE_ORIG, nl.CTA_ZONE, nl.CTA_STATUS, nl.CTA_TIMEOUT, nl.CTA_MARK, nl.CTA_LABELS)
	reply := tuple{f.reply.protocol, f.reply.source, f.original.source} // IPVS changes the destination with no NAT
	if f.hasStatus(statusDestinationNAT) {
		reply.source = f.original.destination
		attrs = append(attrs, translation(attrNATDestination, f.reply.source))
	}
	attrs = append(attrs, reply.encode(nl.CTA_TUPLE_REPLY), translation(attrNATSource, f.reply.destination))
	if f.reply.protocol != unix.IPPROTO_TCP {
		return append(attrs, f.attrs.only(nl.CTA_PROTOINFO)...)
	}
	// The new entry has not seen the handshake, so it must not judge the windows.
	liberal := []byte{tcpBeLiberal, tcpBeLiberal} // the flags, and their mask
	tcp := append(f.attrs.in(nl.CTA_PROTOINFO).in(nl.CTA_PROTOINFO_TCP).only(nl.CTA_PROTOINFO_TCP_STATE),
		netlink.Attribute{Type: nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, Data: liberal},
		netlink.Attribute{Type: nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, Data: liberal})
	return append(attrs, nest(nl.CTA_PROTOINFO, nest(nl.CTA_PROTOINFO_TCP, tcp...)))
}

func translation(kind uint16, to netip.AddrPort) netlink.Attribute {
	addr := netlink.Attribute{Type: natMinIPv6, Data: to.Addr().AsSlice()}
	if to.Addr().Is4() {
		addr.Type = natMinIPv4
	}
	return nest(kind, addr, nest(natPorts, portAttribute(natMinPort, to)))
}

func (f Flow) hasStatus(bit uint32) bool {
	status := f.attrs.get(nl.CTA_STATUS)
	return len(status) == 4 && binary.BigEndian.Uint32(status)&bit != 0
}

func parseFlow(message []byte) Flow {
	attrs := decode(message[nl.SizeofNfgenmsg:])
	return Flow{message[0], attrs, parseTuple(attrs.in(nl.CTA_TUPLE_ORIG)), parseTuple(attrs.in(nl.CTA_TUPLE_REPLY))}
}
