package netutil

import (
	"errors"
	"net/netip"
	"slices"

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

// DeleteNFTables removes the nftables tables of that name in the inet and bridge families, and reports whether there was one.
func DeleteNFTables(name string) (found bool, err error) {
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return false, nil //nolint:nilerr // a kernel without netfilter has none
	}
	defer s.close()
	const subsystem = unix.NFNL_SUBSYS_NFTABLES << 8
	bracket := func(kind int) []byte {
		request := nl.NewNetlinkRequest(kind, 0)
		request.AddRawData([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES})
		return request.Serialize()
	}
	for _, family := range []uint8{unix.NFPROTO_INET, unix.NFPROTO_BRIDGE} {
		request := nl.NewNetlinkRequest(subsystem|unix.NFT_MSG_DELTABLE, unix.NLM_F_ACK)
		request.Data = []part{&nl.Nfgenmsg{NfgenFamily: family}, stringAttr(unix.NFTA_TABLE_NAME, name)}
		if s.exchange(subsystem|unix.NFT_MSG_GETTABLE, 0, ignore, request.Data...) != nil {
			continue
		}
		batch := slices.Concat(bracket(unix.NFNL_MSG_BATCH_BEGIN), request.Serialize(), bracket(unix.NFNL_MSG_BATCH_END))
		found, err = true, errors.Join(err, s.send(batch, request.Seq, ignore))
	}
	return found, wrap(err, "delete the nftables table %s", name)
}
