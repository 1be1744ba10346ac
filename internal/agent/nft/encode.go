package nft

import (
	"encoding/binary"
	"net"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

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
	case opState, opStatus:
		key := expr.CtKeySTATE
		if s.op == opStatus {
			key = expr.CtKeySTATUS
		}
		return []expr.Any{
			&expr.Ct{Register: register, Key: key},
			mask(binary.NativeEndian.AppendUint32(nil, uint32(s.quantity))),
			&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: make([]byte, 4)},
		}
	case opUnmark:
		return []expr.Any{mark.load(register), mask([]byte(s.a)), &expr.Meta{Key: mark.key, Register: register, SourceRegister: true}}
	case opSNAT:
		nat := &expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV6, RegAddrMin: register, FullyRandom: true}
		if len(s.a) == net.IPv4len {
			nat.Family = unix.NFPROTO_IPV4
		}
		return []expr.Any{&expr.Immediate{Register: register, Data: []byte(s.a)}, nat}
	case opKeepSource:
		nat := &expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV6, RegAddrMin: register}
		if s.field == IPv4.Source {
			nat.Family = unix.NFPROTO_IPV4
		}
		return append(s.load(), nat)
	case opSet:
		return []expr.Any{&expr.Immediate{Register: register, Data: []byte(s.a)}, s.field.store(register)}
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
	case opRate:
		return s.rateExpressions()
	case opTap:
		return []expr.Any{&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: tapGroup}}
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
