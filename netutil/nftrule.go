package netutil

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// An nftRule is a rule of nf_tables in iptables' words, whether iptables or nft wrote it.
//
// It is decoded here because google/nftables skips the expressions that it does not know, so a conditional rule
// would look unconditional. Here such an expression becomes the match "-m NAME".
type nftRule struct {
	chain   string
	handle  uint64
	matches []string // such as "! -o weave", in the order of iptables -S
	comment string
	target  string // such as "-j DROP", or empty
}

// spec is the rule's arguments, without its comment.
func (r nftRule) spec() string {
	return strings.TrimSpace(strings.Join(r.matches, " ") + " " + r.target)
}

// String is the rule as iptables -S would print it, as far as it is understood.
func (r nftRule) String() string {
	if r.comment != "" {
		r.matches = append(slices.Clip(r.matches), "-m comment --comment "+strconv.Quote(r.comment))
	}
	return "-A " + r.chain + " " + r.spec()
}

// endsChain reports whether no packet gets past the rule.
func (r nftRule) endsChain() bool {
	return len(r.matches) == 0 && (r.refuses() || r.target == "-j ACCEPT" || r.target == "-j RETURN" || strings.HasPrefix(r.target, "-g "))
}

func (r nftRule) refuses() bool { return r.target == "-j DROP" || r.target == "-j REJECT" }

// refusesProtocol recognises the likes of "meta l4proto tcp reject with tcp reset".
func (r nftRule) refusesProtocol() bool {
	return r.refuses() && len(r.matches) == 1 && strings.HasPrefix(r.matches[0], "-p ")
}

// parseNFTRule decodes the payload of an NFT_MSG_NEWRULE message.
func parseNFTRule(payload []byte) nftRule {
	attrs := payload[nl.SizeofNfgenmsg:]
	d := ruleDecoder{ipv6: payload[0] == unix.NFPROTO_IPV6}
	d.chain, d.handle = textAttribute(attrs, unix.NFTA_RULE_CHAIN), bigEndian(attribute(attrs, unix.NFTA_RULE_HANDLE))
	d.comment = userComment(attribute(attrs, unix.NFTA_RULE_USERDATA))
	for _, e := range attributes(attribute(attrs, unix.NFTA_RULE_EXPRESSIONS)) {
		if name := textAttribute(e, unix.NFTA_EXPR_NAME); !d.decode(name, attribute(e, unix.NFTA_EXPR_DATA)) {
			d.matches, d.loaded = append(d.matches, "-m "+name), field{}
		}
	}
	slices.SortStableFunc(d.matches, func(a, b string) int { return printOrder(a) - printOrder(b) })
	return d.nftRule
}

// userComment returns a comment of nft's, or of an old iptables'. Other programs keep any bytes there, on which the library panics.
func userComment(data []byte) string {
	const commentType = 0
	if len(data) < 2 || data[0] != commentType {
		return ""
	}
	return unix.ByteSliceToString(data[2:])
}

func printOrder(match string) int {
	return strings.Index("-s-d-i-o-p-m--", strings.TrimPrefix(match, "! ")[:2])
}

// A field is a part of the packet that one expression has loaded, for a later one to compare.
type field struct {
	option string // empty if it is not understood
	mask   []byte
}

const (
	markOption    = "-m mark --mark"
	ctStateOption = "-m conntrack --ctstate"
	ctStatus      = "ct status" // iptables has its DNAT bit among the states
)

type ruleDecoder struct {
	nftRule
	ipv6   bool
	loaded field
}

// decode adds an expression to the rule, and reports whether it was understood.
func (d *ruleDecoder) decode(name string, data []byte) bool {
	number := func(kind uint16) uint64 { return bigEndian(attribute(data, kind)) }
	switch name {
	case "counter":
		return true
	case "log":
		if attribute(data, unix.NFTA_LOG_GROUP) != nil {
			d.target = fmt.Sprint("-j NFLOG --nflog-group ", number(unix.NFTA_LOG_GROUP))
		}
		return true
	case "meta":
		return attribute(data, unix.NFTA_META_DREG) != nil && d.load(map[uint64]string{
			unix.NFT_META_IIFNAME: "-i", unix.NFT_META_OIFNAME: "-o", unix.NFT_META_L4PROTO: "-p", unix.NFT_META_MARK: markOption,
		}[number(unix.NFTA_META_KEY)])
	case "ct":
		return attribute(data, unix.NFTA_CT_DREG) != nil &&
			d.load(map[uint64]string{unix.NFT_CT_STATE: ctStateOption, unix.NFT_CT_STATUS: ctStatus}[number(unix.NFTA_CT_KEY)])
	case "payload":
		return attribute(data, unix.NFTA_PAYLOAD_DREG) != nil &&
			d.load(headerOption(d.ipv6, number(unix.NFTA_PAYLOAD_BASE), number(unix.NFTA_PAYLOAD_OFFSET), number(unix.NFTA_PAYLOAD_LEN)))
	case "bitwise":
		d.loaded.mask = attribute(data, unix.NFTA_BITWISE_MASK, unix.NFTA_DATA_VALUE)
		return d.loaded.mask != nil && isZero(attribute(data, unix.NFTA_BITWISE_XOR, unix.NFTA_DATA_VALUE))
	case "cmp":
		return d.compare(number(unix.NFTA_CMP_OP), attribute(data, unix.NFTA_CMP_DATA, unix.NFTA_DATA_VALUE))
	case "immediate":
		d.target = verdictText(attribute(data, unix.NFTA_IMMEDIATE_DATA, unix.NFTA_DATA_VERDICT))
	case "reject":
		d.target = "-j REJECT"
	case "masq":
		d.target = "-j MASQUERADE"
	case "match":
		d.addXTMatch(textAttribute(data, unix.NFTA_MATCH_NAME), attribute(data, unix.NFTA_MATCH_INFO))
		return true
	case "target":
		d.target = xtTargetText(textAttribute(data, unix.NFTA_TARGET_NAME), attribute(data, unix.NFTA_TARGET_INFO))
	default:
		return false
	}
	return d.target != ""
}

func (d *ruleDecoder) load(option string) bool {
	d.loaded = field{option: option}
	return option != ""
}

// headerOption names a range of a header's bytes. A prefix of whole bytes is loaded alone, without the rest of the address.
func headerOption(ipv6 bool, base, offset, length uint64) string {
	var protocol, source, size uint64 = 9, 12, net.IPv4len
	if ipv6 {
		protocol, source, size = 6, 8, net.IPv6len
	}
	switch {
	case base == unix.NFT_PAYLOAD_TRANSPORT_HEADER && offset == 2 && length == 2:
		return "--dport"
	case base != unix.NFT_PAYLOAD_NETWORK_HEADER || length > size:
	case offset == protocol && length == 1:
		return "-p"
	case offset == source:
		return "-s"
	case offset == source+size:
		return "-d"
	}
	return ""
}

func (d *ruleDecoder) compare(operator uint64, value []byte) bool {
	f, negated, text := d.loaded, operator == unix.NFT_CMP_NEQ, ""
	if operator != unix.NFT_CMP_EQ && !negated {
		return false
	}
	isFlagTest := len(f.mask) == 4 && isZero(value)
	switch {
	case f.option == "-s" || f.option == "-d":
		text = prefixText(d.ipv6, value, f.mask)
	case f.option == markOption && len(value) == 4:
		text = markText(value, f.mask)
	case f.option == ctStateOption && isFlagTest:
		text, negated = statesText(binary.NativeEndian.Uint32(f.mask), nftStates), !negated
	case f.option == ctStatus && isFlagTest:
		f.option, text, negated = ctStateOption, statesText(binary.NativeEndian.Uint32(f.mask), nftStatuses), !negated
	case f.mask != nil:
	case f.option == "-i" || f.option == "-o":
		text = linkText(value)
	case f.option == "-p" || f.option == "--dport":
		text = strconv.FormatUint(bigEndian(value), 10)
	}
	if text != "" {
		d.addMatch(f.option, text, negated)
	}
	d.loaded = field{}
	return text != ""
}

func (d *ruleDecoder) addMatch(option, value string, negated bool) {
	if negated {
		last := strings.LastIndexByte(option, ' ') + 1
		option = option[:last] + "! " + option[last:]
	}
	d.matches = append(d.matches, option+" "+value)
}

// addXTMatch adds a match of iptables' own, whose info is a C struct.
func (d *ruleDecoder) addXTMatch(name string, info []byte) {
	const (
		markInvert                       = 8             // in xt_mark_mtinfo1, after the mark and the mask
		ctFlags, ctInvertFlags, ctStates = 146, 148, 150 // in xt_conntrack_mtinfo2 and 3
		ctStateFlag, ctStateAliasFlag    = 1, 1 << 13    // the alias is -m state
	)
	word := func(offset int) uint32 { return uint32(binary.NativeEndian.Uint16(info[offset:])) }
	switch {
	case name == "comment":
		d.comment = unix.ByteSliceToString(info)
	case name == "mark" && len(info) > markInvert:
		d.addMatch(markOption, markText(info[:4], info[4:8]), info[markInvert] != 0)
	case name == "conntrack" && len(info) >= ctStates+2 && word(ctFlags)&^ctStateAliasFlag == ctStateFlag:
		d.addMatch(ctStateOption, statesText(word(ctStates), xtStates), word(ctInvertFlags)&ctStateFlag != 0)
	default:
		d.matches = append(d.matches, "-m "+name)
	}
}

func isZero(value []byte) bool { return len(bytes.Trim(value, "\x00")) == 0 }
