package netutil

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// encodeRule returns a rule of the chain FORWARD as the kernel would send it.
func encodeRule(t *testing.T, ipv6 bool, userData string, exprs ...expr.Any) []byte {
	list := nested(unix.NFTA_RULE_EXPRESSIONS)
	for _, e := range exprs {
		data, err := expr.Marshal(nftHeader(ipv6).NfgenFamily, e)
		if err != nil {
			t.Fatal(err)
		}
		list.AddRtAttr(unix.NFTA_LIST_ELEM, data)
	}
	return slices.Concat(nftHeader(ipv6).Serialize(), stringAttr(unix.NFTA_RULE_CHAIN, "FORWARD").Serialize(), list.Serialize(),
		nl.NewRtAttr(unix.NFTA_RULE_USERDATA, []byte(userData)).Serialize())
}

func TestNativeRulesAreReadInIPTablesWords(t *testing.T) {
	type exprs = []expr.Any
	word := func(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
	mask := func(mask ...byte) expr.Any {
		return &expr.Bitwise{Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
	}
	is := func(data ...byte) expr.Any { return &expr.Cmp{Data: data} }
	isNot := func(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Data: data} }
	header := func(offset, length uint32) expr.Any {
		return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length}
	}
	drop, out := &expr.Verdict{Kind: expr.VerdictDrop}, &expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}
	for want, rule := range map[string]exprs{
		"-j DROP":        {&expr.Counter{}, &expr.Log{}, drop},
		"-j REJECT":      {&expr.Reject{}},
		"-g other":       {&expr.Verdict{Kind: expr.VerdictGoto, Chain: "other"}},
		"-o veth+ -j OK": {out, is([]byte("veth")...), &expr.Verdict{Kind: expr.VerdictJump, Chain: "OK"}},
		"-s 10.32.0.0/12 ! -d 10.1.0.0/16 ! -o weave -j MASQUERADE": {
			out, isNot([]byte("weave\x00\x00")...), header(12, 4), mask(255, 240, 0, 0), is(10, 32, 0, 0),
			header(16, 2), isNot(10, 1), &expr.Masq{},
		},
		"-m conntrack --ctstate RELATED,ESTABLISHED": {&expr.Ct{Key: expr.CtKeySTATE, Register: 1}, mask(word(6)...), isNot(word(0)...)},
		"-m conntrack ! --ctstate DNAT":              {&expr.Ct{Key: expr.CtKeySTATUS, Register: 1}, mask(word(0x20)...), is(word(0)...)},
		"-m mark --mark 0x4000/0x4000": {
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, mask(word(0x4000)...), is(word(0x4000)...),
		},
		"-j NFLOG --nflog-group 86": {&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: 86}},

		// What is not understood is still a condition.
		"-m limit -j DROP":      {&expr.Limit{Rate: 1, Unit: expr.LimitTimeSecond}, drop},
		"-m lookup -j DROP":     {out, &expr.Lookup{SourceRegister: 1, SetName: "links"}, drop},
		"-m fib -m cmp -j DROP": {&expr.Fib{Register: 1, ResultADDRTYPE: true}, is(word(2)...), drop},
		"-m cmp -j DROP":        {header(12, 4), mask(255, 0, 255, 0), is(10, 0, 1, 0), drop},
		"-m cmp":                {header(12, 4), &expr.Cmp{Op: expr.CmpOpLt, Data: []byte{10, 0, 0, 0}}},
	} {
		if got := parseNFTRule(encodeRule(t, false, "", rule...)).spec(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := parseNFTRule(encodeRule(t, true, "", header(24, 2), is(0xfd, 0))).spec(); got != "-d fd00::/16" {
		t.Errorf("got %q", got)
	}
}

func TestARulesUserDataMayBeAnything(t *testing.T) {
	for data, want := range map[string]string{"\x00\x04end\x00": "end", "another program's key": "", "\x00\xff": "", "\x00": ""} {
		if got := parseNFTRule(encodeRule(t, false, data)).comment; got != want {
			t.Errorf("%q: got %q, want %q", data, got, want)
		}
	}
}
