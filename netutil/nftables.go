package netutil

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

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

// A ForwardChain is a chain of nftables that sees forwarded IP packets.
type ForwardChain struct {
	Family, Table, Name string // as the nft command takes them
	DropsByDefault      bool

	family uint8
}

// ForwardChains lists them, those of iptables' nft back end too. A kernel without nf_tables has none.
func ForwardChains() (chains []ForwardChain) {
	const drop = 0 // NF_DROP
	families := map[uint8]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}
	is := func(value []byte, number uint32) bool {
		return len(value) == 4 && binary.BigEndian.Uint32(value) == number
	}
	dumpNFTables(unix.NFT_MSG_GETCHAIN, func(payload []byte) {
		family, attrs := payload[0], payload[nl.SizeofNfgenmsg:]
		if families[family] != "" && is(attribute(attribute(attrs, unix.NFTA_CHAIN_HOOK), unix.NFTA_HOOK_HOOKNUM), unix.NF_INET_FORWARD) {
			chains = append(chains, ForwardChain{
				families[family], unix.ByteSliceToString(attribute(attrs, unix.NFTA_CHAIN_TABLE)), unix.ByteSliceToString(attribute(attrs, unix.NFTA_CHAIN_NAME)),
				is(attribute(attrs, unix.NFTA_CHAIN_POLICY), drop), family,
			})
		}
	}, &nl.Nfgenmsg{})
	return chains
}

// TableMentions reports whether a rule in the chain's table has the text, such as a link's name.
func (c ForwardChain) TableMentions(text string) (found bool) {
	dumpNFTables(unix.NFT_MSG_GETRULE, func(payload []byte) {
		found = found || bytes.Contains(payload, []byte(text))
	}, &nl.Nfgenmsg{NfgenFamily: c.family}, stringAttr(unix.NFTA_RULE_TABLE, c.Table))
	return found
}

// dumpNFTables gives what it can.
func dumpNFTables(kind int, each func(payload []byte), request ...part) {
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return
	}
	defer s.close()
	_ = s.exchange(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_DUMP, func(payload []byte) error {
		each(payload)
		return nil
	}, request...)
}
