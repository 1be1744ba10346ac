package netutil

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ForgetFlows deletes the tracked connections that have an end, before or after NAT, for which stale is true.
func ForgetFlows(stale func(netip.Addr) bool) error {
	const subsystem = unix.NFNL_SUBSYS_CTNETLINK << 8
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer s.close()
	var doomed [][]part
	err = s.exchange(subsystem|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, func(payload []byte) error {
		attrs := payload[nl.SizeofNfgenmsg:]
		original := attribute(attrs, nl.CTA_TUPLE_ORIG)
		if !hasEnd(original, stale) && !hasEnd(attribute(attrs, nl.CTA_TUPLE_REPLY), stale) {
			return nil
		}
		flow := []part{&nl.Nfgenmsg{NfgenFamily: payload[0]}, nl.NewRtAttr(nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, original)}
		if zone := attribute(attrs, nl.CTA_ZONE); zone != nil {
			flow = append(flow, nl.NewRtAttr(nl.CTA_ZONE, zone))
		}
		doomed = append(doomed, flow)
		return nil
	}, &nl.Nfgenmsg{})
	for _, flow := range doomed {
		if failure := s.exchange(subsystem|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK, ignore, flow...); !errors.Is(failure, unix.ENOENT) && err == nil {
			err = failure
		}
	}
	return wrap(err, "forget tracked connections")
}

func hasEnd(tuple []byte, match func(netip.Addr) bool) bool {
	ends, _ := nl.ParseRouteAttr(attribute(tuple, nl.CTA_TUPLE_IP))
	for _, end := range ends {
		if addr, ok := netip.AddrFromSlice(end.Value); ok && match(addr) {
			return true
		}
	}
	return false
}
