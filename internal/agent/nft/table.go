// Package nft keeps nftables tables equal to plain values that describe them.
package nft

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// A Family is the address family of a table.
type Family = nftables.TableFamily

// The families of our tables.
const (
	Inet   = nftables.TableFamilyINet
	Bridge = nftables.TableFamilyBridge
)

// A Table is all that one table should hold.
type Table struct {
	Family Family
	Sets   map[string]Set
	Chains map[string]Chain
}

// NewTable returns an empty table.
func NewTable(family Family) Table {
	return Table{family, map[string]Set{}, map[string]Chain{}}
}

// A Set is a set, or a map to verdicts. A name must never be reused with another Key, or for another kind of set.
type Set struct {
	Key      []Field
	Elements Keys
	// Verdicts, if not nil, makes it a map, with one for each element.
	Verdicts map[string]Step
	// With Intervals, each element is from [Interval], and none overlaps another.
	// Such a set is never edited, so its name must change when its elements do.
	Intervals bool
	// With Meters, the kernel adds and expires the elements, for [EachUnder]. They keep their rate, so the name must change with that.
	Meters bool
}

// A Chain is a list of rules. If it has a Hook, the kernel calls it there, and accepts what it does not drop.
type Chain struct {
	Hook  Hook
	Rules []Rule
}

// A Hook is a place on a packet's path.
type Hook struct {
	number   *nftables.ChainHook
	priority Priority
	kind     nftables.ChainType
}

func filter(number *nftables.ChainHook, priority Priority) Hook {
	return Hook{number, priority, nftables.ChainTypeFilter}
}

// Input is the hook for packets to the host itself.
func Input(priority Priority) Hook { return filter(nftables.ChainHookInput, priority) }

// Output is the hook for packets from the host itself, and for those that IPVS passes on.
func Output(priority Priority) Hook { return filter(nftables.ChainHookOutput, priority) }

// Forward is the hook for packets that pass through.
func Forward(priority Priority) Hook { return filter(nftables.ChainHookForward, priority) }

// Prerouting is the first hook for all that arrives.
func Prerouting(priority Priority) Hook { return filter(nftables.ChainHookPrerouting, priority) }

// Postrouting is the last hook for all that leaves.
func Postrouting(priority Priority) Hook { return filter(nftables.ChainHookPostrouting, priority) }

// NewConnection is Prerouting for the first packet of each connection. It costs the others nothing.
func NewConnection(priority Priority) Hook {
	return Hook{nftables.ChainHookPrerouting, priority, nftables.ChainTypeNAT}
}

// SourceNAT is the hook for the first packet of each connection that leaves. The first chain to translate it decides.
func SourceNAT(priority Priority) Hook {
	return Hook{nftables.ChainHookPostrouting, priority, nftables.ChainTypeNAT}
}

// Key joins the values of a set's fields into an element, padding each to a multiple of 4 bytes.
func Key(values ...string) (key string) {
	for _, value := range values {
		key += value + "\x00\x00\x00"[:-len(value)&3]
	}
	return key
}

// Interval is the element for the values from first to last.
func Interval(first, last string) string { return first + last }

// bounds returns an element as the kernel has it. That of an interval ends with the first value after it, if there is one.
func (s Set) bounds(element string) []string {
	if !s.Intervals {
		return []string{element}
	}
	first, after := element[:len(element)/2], []byte(element[len(element)/2:])
	for i := range slices.Backward(after) {
		if after[i]++; after[i] != 0 {
			return []string{first, string(after)}
		}
	}
	return []string{first}
}

// kernelKeys returns the keys that the kernel lists for the set, in order.
func (s Set) kernelKeys() (keys []string) {
	for element := range s.Elements.All() {
		keys = append(keys, s.bounds(element)...)
	}
	return keys
}

// Addr is the value of an address field.
func Addr(addr netip.Addr) string { return string(addr.AsSlice()) }

// Port is the value of a port, or of any other 16 bits in a packet.
func Port(port uint16) string { return string(binary.BigEndian.AppendUint16(nil, port)) }

// Byte is the value of a field of 8 bits.
func Byte[T ~uint8](value T) string { return string([]byte{byte(value)}) }

// Name is the value of a link's whole name. Without this padding, a string matches as a prefix.
func Name(name string) string { return name + string(make([]byte, unix.IFNAMSIZ-len(name))) }
