package nft

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A Rule is a list of steps. A packet goes through them until one does not match, or gives a verdict.
type Rule []Step

// A Step is a match or an action. Steps compare with ==.
type Step struct {
	op       operation
	not      bool
	field    Field
	second   Field
	a, b     string // values, or the name of a set or chain
	quantity int
}

type operation uint8

const (
	opCompare operation = iota
	opBetween
	opPrefix
	opLookup
	opDispatch
	opEstablished
	opFromHost
	opSetLabel
	opHasLabel
	opNoTrack
	opReset
	opLimit
	opLog
	opCount
	opVerdict
)

// The steps that take no argument.
var (
	Accept = Step{op: opVerdict, quantity: int(expr.VerdictAccept)}
	Drop   = Step{op: opVerdict, quantity: int(expr.VerdictDrop)}
	Return = Step{op: opVerdict, quantity: int(expr.VerdictReturn)}
	Count  = Step{op: opCount}
	// Established is "ct state established,related".
	Established = Step{op: opEstablished}
	// FromHost is "fib saddr type local".
	FromHost = Step{op: opFromHost}
	// SetLabel and HasLabel are "ct label set 86" and "ct label 86".
	SetLabel = Step{op: opSetLabel}
	HasLabel = Step{op: opHasLabel}
	NoTrack  = Step{op: opNoTrack}
	// Reset is "reject with tcp reset".
	Reset = Step{op: opReset}
)

// Is matches a field that has the value.
func Is(f Field, value string) Step { return Step{op: opCompare, field: f, a: value} }

// Between matches a field from first to last.
func Between(f Field, first, last string) Step {
	return Step{op: opBetween, field: f, a: first, b: last}
}

// Within matches an address in the prefix.
func Within(f Field, p netip.Prefix) Step {
	return Step{op: opPrefix, field: f, a: Addr(p.Addr()), b: string(net.CIDRMask(p.Bits(), p.Addr().BitLen()))}
}

// In matches a field that is in the set.
func In(f Field, set string) Step { return Step{op: opLookup, field: f, a: set} }

// PairIn matches two fields that are in the set together.
func PairIn(f, second Field, set string) Step {
	return Step{op: opLookup, field: f, second: second, a: set}
}

// Not inverts Is, Within, In or PairIn.
func Not(s Step) Step {
	s.not = !s.not
	return s
}

// NotFromLinks matches a packet that arrived by none of the named links.
func NotFromLinks(names []string) (steps Rule) {
	for _, name := range names {
		steps = append(steps, Not(Is(InName, Name(name))))
	}
	return steps
}

// Dispatch is "vmap": it looks a field up in a verdict map, and takes the verdict if there is one.
func Dispatch(f Field, verdicts string) Step { return Step{op: opDispatch, field: f, a: verdicts} }

// Jump visits a chain, and goes on with the next rule if that gives no verdict.
func Jump(chain string) Step { return Step{op: opVerdict, quantity: int(expr.VerdictJump), a: chain} }

// Limit matches at most perSecond packets a second, with a burst of five times that.
func Limit(perSecond int) Step { return Step{op: opLimit, quantity: perSecond} }

// Log sends a packet's headers to whoever has called [Listen].
func Log(prefix string) Step { return Step{op: opLog, a: prefix} }

func (r Rule) expressions() (all []expr.Any) {
	for _, s := range r {
		all = append(all, s.expressions()...)
	}
	return all
}

func (s Step) expressions() []expr.Any {
	const register = unix.NFT_REG32_00
	compare := &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte(s.a)}
	if s.not {
		compare.Op = expr.CmpOpNeq
	}
	mask := func(bits []byte) expr.Any {
		size := uint32(len(bits))
		return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: size, Mask: bits, Xor: make([]byte, size)}
	}
	switch s.op {
	case opCompare:
		return append(s.load(), compare)
	case opBetween:
		return append(s.load(), &expr.Range{Op: expr.CmpOpEq, Register: register, FromData: []byte(s.a), ToData: []byte(s.b)})
	case opPrefix:
		return append(s.load(), mask([]byte(s.b)), compare)
	case opLookup:
		return append(s.load(), &expr.Lookup{SourceRegister: register, SetName: s.a, Invert: s.not})
	case opDispatch:
		const verdict = unix.NFT_REG_VERDICT
		return append(s.load(), &expr.Lookup{SourceRegister: register, SetName: s.a, IsDestRegSet: true, DestRegister: verdict})
	case opEstablished:
		return []expr.Any{
			&expr.Ct{Register: register, Key: expr.CtKeySTATE},
			mask(binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)),
			&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: make([]byte, 4)},
		}
	case opFromHost:
		return []expr.Any{
			&expr.Fib{Register: register, FlagSADDR: true, ResultADDRTYPE: true},
			&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
		}
	case opSetLabel:
		return []expr.Any{
			&expr.Immediate{Register: register, Data: label()},
			&expr.Ct{Register: register, Key: expr.CtKeyLABELS, SourceRegister: true},
		}
	case opHasLabel:
		return []expr.Any{
			&expr.Ct{Register: register, Key: expr.CtKeyLABELS},
			mask(label()),
			&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: make([]byte, len(label()))},
		}
	case opNoTrack:
		return []expr.Any{&expr.Notrack{}}
	case opReset:
		return []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
	case opLimit:
		rate := uint64(s.quantity)
		return []expr.Any{&expr.Limit{Type: expr.LimitTypePkts, Rate: rate, Unit: expr.LimitTimeSecond, Burst: uint32(5 * rate)}}
	case opLog:
		return []expr.Any{&expr.Log{Key: 1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX, Group: logGroup, Data: []byte(s.a)}}
	case opCount:
		return []expr.Any{&expr.Counter{}}
	}
	return []expr.Any{s.verdict()}
}

// label returns conntrack's 128 label bits, with only ours set.
func label() []byte {
	const bit = 86
	return binary.NativeEndian.AppendUint64(make([]byte, 8), 1<<(bit-64))
}

// load puts the step's fields in consecutive registers of 32 bits.
func (s Step) load() []expr.Any {
	loads := []expr.Any{s.field.load(unix.NFT_REG32_00)}
	if s.second.kind != nil {
		loads = append(loads, s.second.load(unix.NFT_REG32_00+(s.field.kind.Bytes+3)/4))
	}
	return loads
}

func (s Step) verdict() *expr.Verdict {
	return &expr.Verdict{Kind: expr.VerdictKind(s.quantity), Chain: s.a}
}
