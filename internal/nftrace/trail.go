package nftrace

import (
	"encoding/binary"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// The verdicts that end a packet's way through a base chain. The others, such as a jump, are negative.
const (
	verdictDrop   = 0
	verdictAccept = 1
	verdictMask   = 0xff // a drop may have an errno in its upper bits
	noVerdict     = -1
)

var families = [...]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_BRIDGE: "bridge", unix.NFPROTO_IPV6: "ip6"}

// An event says that a traced packet has matched a rule, or has reached the end of a chain.
type event struct {
	packet               uint32
	family, table, chain string
	handle               uint64
	verdict              int32
}

// eachAttribute skips the header of a netfilter message, and stops at a malformed attribute.
func eachAttribute(message []byte, use func(*netlink.AttributeDecoder)) {
	const headerSize = 4
	a, err := netlink.NewAttributeDecoder(message[min(headerSize, len(message)):])
	if err != nil {
		return
	}
	for a.ByteOrder = binary.BigEndian; a.Next(); {
		use(a)
	}
}

func parseEvent(message []byte) event {
	e := event{verdict: noVerdict}
	if len(message) > 0 && int(message[0]) < len(families) {
		e.family = families[message[0]]
	}
	eachAttribute(message, func(a *netlink.AttributeDecoder) {
		switch a.Type() {
		case unix.NFTA_TRACE_ID:
			e.packet = a.Uint32()
		case unix.NFTA_TRACE_TABLE:
			e.table = a.String()
		case unix.NFTA_TRACE_CHAIN:
			e.chain = a.String()
		case unix.NFTA_TRACE_RULE_HANDLE:
			e.handle = a.Uint64()
		case unix.NFTA_TRACE_POLICY:
			e.verdict = a.Int32()
		case unix.NFTA_TRACE_VERDICT:
			a.Nested(func(verdict *netlink.AttributeDecoder) error {
				if verdict.Next() && verdict.Type() == unix.NFTA_VERDICT_CODE {
					e.verdict = verdict.Int32()
				}
				return nil
			})
		}
	})
	return e
}

// A trail works out an Outcome from events. It follows only the packets that our table has marked, since others may trace too.
type trail struct {
	Outcome
	ours, ignored string
	packets       map[uint32]*Drop // where each packet is: its Hook, BaseChain and direction
}

func newTrail(ours, ignored string) *trail {
	return &trail{ours: ours, ignored: ignored, packets: map[uint32]*Drop{}}
}

// follow takes the next event, and reports whether the outcome is final.
func (t *trail) follow(e event) bool {
	dropped := e.verdict >= 0 && e.verdict&verdictMask == verdictDrop
	if e.table == t.ours {
		if e.handle != 0 { // the packet has matched our rule, and is not only passing the chain
			hook, reply := strings.CutSuffix(e.chain, replySuffix)
			t.packets[e.packet], t.Held = &Drop{Hook: hook, Reply: reply}, dropped
		}
		return t.Held
	}
	at := t.packets[e.packet]
	if at == nil {
		return false
	}
	if at.BaseChain == "" {
		at.BaseChain = e.chain
	}
	switch {
	case dropped && e.table == t.ignored:
		t.Ignored = true
	case dropped:
		at.Family, at.Table, at.Chain, at.Handle = e.family, e.table, e.chain, e.handle
		t.Drop = at
	case e.verdict == verdictAccept:
		at.BaseChain = ""
	}
	return t.Drop != nil
}
