package nft

import (
	"math"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// meterTimeout is how long a [Set] with Meters keeps an idle key. It then starts again with a full bucket.
const meterTimeout = 10 * time.Second

// A Rate is a token bucket.
type Rate struct {
	PerSecond, Burst uint32
	Bytes            bool // it counts bytes, and not packets
}

// PacketRate has a burst of one second's packets, and at least a few.
func PacketRate(perSecond int) Rate {
	return Rate{PerSecond: uint32(perSecond), Burst: uint32(max(5, perSecond))}
}

// ByteRate returns the rate of so many packets of a size. Its burst has room for the largest packet that the kernel handles as one.
func ByteRate(packets, size int) Rate {
	return Rate{PerSecond: uint32(min(int64(packets)*int64(size), math.MaxUint32)), Burst: 1 << 17, Bytes: true}
}

// Under matches the packets within a rate, and [Not] those beyond it.
func Under(r Rate) Step { return Step{op: opRate, rate: r} }

// EachUnder is [Under] with a bucket for each value of a field, in a set with Meters.
func EachUnder(r Rate, f Field, set string) Step { return Step{op: opRate, rate: r, field: f, a: set} }

func (s Step) rateExpressions() []expr.Any {
	limit := &expr.Limit{Rate: uint64(s.rate.PerSecond), Unit: expr.LimitTimeSecond, Burst: s.rate.Burst, Over: s.not}
	if s.rate.Bytes {
		limit.Type = expr.LimitTypePktBytes
	}
	if s.a == "" {
		return []expr.Any{limit}
	}
	return append(s.load(), &expr.Dynset{
		SrcRegKey: unix.NFT_REG32_00, SetName: s.a, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{limit},
	})
}
