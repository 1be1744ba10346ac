package netutil

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"
)

// These functions turn the values in nf_tables' expressions into iptables' words.

func xtTargetText(name string, info []byte) string {
	const group = 4 // in xt_nflog_info
	if name == "NFLOG" && len(info) >= group+2 {
		return fmt.Sprint("-j NFLOG --nflog-group ", binary.NativeEndian.Uint16(info[group:]))
	}
	return "-j " + name
}

// verdictText returns "" for what is no verdict, or one that iptables has no word for.
func verdictText(verdict []byte) string {
	const drop, accept = 0, 1
	if verdict == nil {
		return ""
	}
	chain := textAttribute(verdict, unix.NFTA_VERDICT_CHAIN)
	return map[int32]string{
		drop: "-j DROP", accept: "-j ACCEPT", unix.NFT_RETURN: "-j RETURN", unix.NFT_JUMP: "-j " + chain, unix.NFT_GOTO: "-g " + chain,
	}[int32(bigEndian(attribute(verdict, unix.NFTA_VERDICT_CODE)))]
}

func linkText(name []byte) string {
	if !bytes.Contains(name, []byte{0}) {
		return string(name) + "+"
	}
	return unix.ByteSliceToString(name)
}

// prefixText returns "" if the mask is not a prefix's.
func prefixText(ipv6 bool, value, mask []byte) string {
	full := make([]byte, net.IPv4len)
	if ipv6 {
		full = make([]byte, net.IPv6len)
	}
	copy(full, value)
	length, size := 8*len(value), 1
	if mask != nil {
		length, size = net.IPMask(mask).Size()
	}
	if size == 0 {
		return ""
	}
	addr, _ := netip.AddrFromSlice(full)
	return netip.PrefixFrom(addr, length).String()
}

func markText(value, mask []byte) string {
	text := fmt.Sprintf("%#x", binary.NativeEndian.Uint32(value))
	if len(mask) == 4 && bits.OnesCount32(binary.NativeEndian.Uint32(mask)) < 32 {
		text += fmt.Sprintf("/%#x", binary.NativeEndian.Uint32(mask))
	}
	return text
}

// The bit of each of stateNames, in the three encodings.
var (
	stateNames  = [...]string{"INVALID", "NEW", "RELATED", "ESTABLISHED", "UNTRACKED", "SNAT", "DNAT"}
	xtStates    = stateBits{0x1, 0x8, 0x4, 0x2, 0x100, 0x40, 0x80}
	nftStates   = stateBits{0x1, 0x8, 0x4, 0x2, 0x40}
	nftStatuses = stateBits{5: 0x10, 6: 0x20}
)

type stateBits [len(stateNames)]uint32

// statesText ends in a number if the mask has bits without a name.
func statesText(mask uint32, encoding stateBits) string {
	var names []string
	for i, bit := range encoding {
		if mask&bit != 0 {
			names, mask = append(names, stateNames[i]), mask&^bit
		}
	}
	if mask != 0 {
		names = append(names, fmt.Sprintf("%#x", mask))
	}
	return strings.Join(names, ",")
}
