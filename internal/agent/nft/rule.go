package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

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
	rate     Rate
}

type operation uint8

const (
	opCompare operation = iota
	opBetween
	opPrefix
	opLookup
	opDispatch
	opState
	opStatus
	opUnmark
	opSNAT
	opKeepSource
	opSet
	opFromHost
	opSetLabel
	opHasLabel
	opNoTrack
	opReset
	opLimit
	opRate
	opLog
	opTap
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
	Established = Step{op: opState, quantity: int(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)}
	// Confirmed is "ct status confirmed": an earlier packet of the connection has passed every hook.
	Confirmed = Step{op: opStatus, quantity: 1 << 3}
	// NoConnection is "ct state new,invalid".
	NoConnection = Step{op: opState, quantity: int(expr.CtStateBitNEW | expr.CtStateBitINVALID)}
	IsTCP        = Is(Protocol, Byte(uint8(unix.IPPROTO_TCP)))
	IsUDP        = Is(Protocol, Byte(uint8(unix.IPPROTO_UDP)))
	// HasSYN must follow IsTCP.
	HasSYN = hasBits(tcpFlags, "\x02")
	// ToGroupMAC matches a multicast or broadcast frame.
	ToGroupMAC = hasBits(DestinationMAC, "\x01\x00\x00\x00\x00\x00")
	// IsARPRequest must follow a match of the EtherType.
	IsARPRequest = Is(arpOperation, Port(1))
	// FromEthernet must come before SourceMAC in an inet table.
	FromEthernet = Is(inType, string(binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)))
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

// Source matches a packet from the prefix.
func Source(p netip.Prefix) Rule {
	return Rule{IPOf(p.Addr()).Packet, Within(IPOf(p.Addr()).Source, p)}
}

// Destination matches a packet to the prefix.
func Destination(p netip.Prefix) Rule {
	return Rule{IPOf(p.Addr()).Packet, Within(IPOf(p.Addr()).Destination, p)}
}

// ToUDPPort matches a datagram for the port.
func ToUDPPort(port uint16) Rule { return Rule{IsUDP, Is(DestinationPort, Port(port))} }

// With returns a new rule that has more steps.
func (r Rule) With(steps ...Step) Rule { return slices.Concat(r, steps) }

func hasBits(f Field, bits string) Step { return Step{op: opPrefix, field: f, a: bits, b: bits} }

// Marked matches a packet whose mark has the bits.
func Marked(bits uint32) Step {
	return hasBits(mark, string(binary.NativeEndian.AppendUint32(nil, bits)))
}

// Unmark clears bits of a packet's mark.
func Unmark(bits uint32) Step {
	return Step{op: opUnmark, a: string(binary.NativeEndian.AppendUint32(nil, ^bits))}
}

// SNAT is "snat to addr fully-random": with a random port, two new connections seldom race for one.
func SNAT(addr netip.Addr) Step { return Step{op: opSNAT, a: Addr(addr)} }

// KeepSource is "snat to ip saddr". It changes nothing, and keeps later chains from masquerading the connection.
func KeepSource(ip IP) Step { return Step{op: opKeepSource, field: ip.Source} }

// SetUDPPort rewrites one of a datagram's ports, with no conntrack.
func SetUDPPort(f Field, port uint16) Step { return Step{op: opSet, field: f, a: Port(port)} }

// ToHost has a bridge take a frame as if it had been sent to the bridge's MAC.
func ToHost(bridgeMAC net.HardwareAddr) []Step {
	return []Step{
		{op: opSet, field: packetType, a: Byte(uint8(unix.PACKET_HOST))},
		SetDestinationMAC(bridgeMAC),
	}
}

// SetDestinationMAC rewrites a frame.
func SetDestinationMAC(mac net.HardwareAddr) Step {
	return Step{op: opSet, field: DestinationMAC, a: string(mac)}
}

// In matches a field that is in the set.
func In(f Field, set string) Step { return Step{op: opLookup, field: f, a: set} }

// PairIn matches two fields that are in the set together.
func PairIn(f, second Field, set string) Step {
	return Step{op: opLookup, field: f, second: second, a: set}
}

// Not inverts Is, Within, In, PairIn, Under or EachUnder.
func Not(s Step) Step {
	s.not = !s.not
	return s
}

// NotFromLinks matches a packet that arrived by none of the named links.
func NotFromLinks(names []string) Rule { return noneOf(InName, names) }

// NotToLinks matches a packet that leaves by none of the named links.
func NotToLinks(names []string) Rule { return noneOf(OutName, names) }

func noneOf(link Field, names []string) (steps Rule) {
	for _, name := range names {
		steps = append(steps, Not(Is(link, Name(name))))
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
