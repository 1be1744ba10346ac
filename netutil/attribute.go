package netutil

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// attributes yields the kind and value of each netlink attribute in data. Unlike nl.ParseRouteAttr it allocates nothing.
func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for rest := data; len(rest) >= unix.SizeofRtAttr; {
			length, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])&nl.NLA_TYPE_MASK
			if length < unix.SizeofRtAttr || length > len(rest) || !yield(kind, rest[unix.SizeofRtAttr:length]) {
				return
			}
			padded := (length + unix.RTA_ALIGNTO - 1) &^ (unix.RTA_ALIGNTO - 1)
			rest = rest[min(padded, len(rest)):]
		}
	}
}

// attribute returns a copy of an attribute's value, or nil. Each further kind names an attribute nested in the one before.
func attribute(data []byte, kinds ...uint16) []byte {
	if len(kinds) == 0 {
		return bytes.Clone(data)
	}
	for kind, value := range attributes(data) {
		if kind == kinds[0] {
			return attribute(value, kinds[1:]...)
		}
	}
	return nil
}

// intAttribute returns the value of a 32-bit attribute, or 0.
func intAttribute(data []byte, kind uint16) int {
	if value := attribute(data, kind); len(value) == 4 {
		return int(int32(binary.NativeEndian.Uint32(value)))
	}
	return 0
}

func uint32Attr(kind, value int) *nl.RtAttr { return nl.NewRtAttr(kind, nl.Uint32Attr(uint32(value))) }

func stringAttr(kind int, value string) *nl.RtAttr {
	return nl.NewRtAttr(kind, nl.ZeroTerminated(value))
}

func nested(kind int, children ...part) *nl.RtAttr {
	attr := nl.NewRtAttr(kind, nil)
	for _, child := range children {
		attr.AddChild(child)
	}
	return attr
}

func textAttribute(data []byte, kinds ...uint16) string {
	return unix.ByteSliceToString(attribute(data, kinds...))
}

// bigEndian reads a number of nf_tables, of any size. A missing one is 0.
func bigEndian(value []byte) (number uint64) {
	for _, b := range value {
		number = number<<8 | uint64(b)
	}
	return number
}
