package cluster

import (
	"bytes"
	"maps"
	"net/netip"
	"slices"
)

// Members are the multicast groups that have a member on a node.
type Members struct {
	AllGroups bool // they are not known, so the node needs every group
	// Groups are by the members' namespace, each list in order. The node's own are under "".
	Groups map[string][]netip.Addr
}

// A MulticastReport is what other nodes keep of a node's [Members]. They forward by MAC, which is also a quarter of the size.
type MulticastReport struct {
	AllGroups  bool
	Namespaces []NamespaceGroups // in order of name
}

// NamespaceGroups is an entry in a [MulticastReport].
type NamespaceGroups struct {
	Name   string
	Groups []MAC // in order, and each only once
}

// Report leaves out the addresses that are no group's.
func (m Members) Report() *MulticastReport {
	report := &MulticastReport{AllGroups: m.AllGroups}
	for _, name := range slices.Sorted(maps.Keys(m.Groups)) {
		macs := make([]MAC, 0, len(m.Groups[name]))
		for _, group := range m.Groups[name] {
			if group.IsMulticast() {
				macs = append(macs, GroupMAC(group))
			}
		}
		if slices.SortFunc(macs, MAC.Compare); len(macs) > 0 {
			report.Namespaces = append(report.Namespaces, NamespaceGroups{name, slices.Compact(macs)})
		}
	}
	return report
}

// GroupMAC returns the MAC to which a group's frames are sent. Several groups share each.
func GroupMAC(group netip.Addr) MAC {
	b := group.As16()
	if group.Is4() {
		return MAC{0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]}
	}
	return MAC{0x33, 0x33, b[12], b[13], b[14], b[15]}
}

// Compare orders MACs by their bytes.
func (m MAC) Compare(other MAC) int { return bytes.Compare(m[:], other[:]) }

// IsGroup reports whether the MAC is for multicast or broadcast.
func (m MAC) IsGroup() bool { return m[0]&1 != 0 }
