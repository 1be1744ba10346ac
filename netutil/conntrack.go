package netutil

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ForgetFlows flushes the conntrack entries that have an address, before or after NAT, for which stale is true.
// It streams the table, which vishvananda/netlink would read into memory whole.
func ForgetFlows(stale func(netip.Addr) bool) error {
	const subsystem = unix.NFNL_SUBSYS_CTNETLINK << 8
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer s.close()
	var deletions [][]part
	err = s.exchange(subsystem|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, func(payload []byte) error {
		attrs := payload[nl.SizeofNfgenmsg:]
		original := attribute(attrs, nl.CTA_TUPLE_ORIG)
		if !tupleMatches(original, stale) && !tupleMatches(attribute(attrs, nl.CTA_TUPLE_REPLY), stale) {
			return nil
		}
		flow := []part{&nl.Nfgenmsg{NfgenFamily: payload[0]}, nl.NewRtAttr(nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, original)}
		if zone := attribute(attrs, nl.CTA_ZONE); zone != nil {
			flow = append(flow, nl.NewRtAttr(nl.CTA_ZONE, zone))
		}
		deletions = append(deletions, flow)
		return nil
	}, &nl.Nfgenmsg{})
	for _, flow := range deletions {
		deleteErr := s.exchange(subsystem|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK, ignore, flow...)
		if err == nil && !errors.Is(deleteErr, unix.ENOENT) { // ENOENT: the entry has expired since the dump
			err = deleteErr
		}
	}
	return wrap(err, "flush conntrack entries")
}

func tupleMatches(tuple []byte, match func(netip.Addr) bool) bool {
	for _, value := range attributes(attribute(tuple, nl.CTA_TUPLE_IP)) {
		if addr, ok := netip.AddrFromSlice(value); ok && match(addr) {
			return true
		}
	}
	return false
}
