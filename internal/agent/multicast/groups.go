// Package multicast decides which groups a node reports, and to which nodes it sends each group. It is pure.
package multicast

import (
	"maps"
	"net/netip"
	"slices"
)

// The limits on what a node reports. A join beyond them gets only what is sent on its own node, or is flooded.
const (
	MaxGroupsPerPod  = 512
	MaxGroupsPerNode = 1024
)

// Every host is in these groups and reports neither, so they are flooded like broadcast.
var (
	AllHosts4 = netip.MustParseAddr("224.0.0.1")
	AllHosts6 = netip.MustParseAddr("ff02::1")
)

// OnNode6 are the IPv6 groups that never leave a node: the interface-local ones, solicited nodes,
// and all routers, which every node's bridge is in.
var OnNode6 = []netip.Prefix{
	netip.MustParsePrefix("ff01::/16"), netip.MustParsePrefix("ff02::1:ff00:0/104"),
	netip.MustParsePrefix("ff02::2/128"), netip.MustParsePrefix("ff05::2/128"),
}

// IsReported tells whether other nodes must know that a group has a member.
func IsReported(group netip.Addr) bool {
	return group.IsMulticast() && !group.Is4In6() && group != AllHosts4 && group != AllHosts6 &&
		!slices.ContainsFunc(OnNode6, func(p netip.Prefix) bool { return p.Contains(group) })
}

// Share cuts the namespaces' groups down to [MaxGroupsPerNode] in all. A namespace loses none while another has more.
func Share(joined map[string]map[netip.Addr]bool) (kept map[string][]netip.Addr, ignored int) {
	names := smallestFirst(joined, func(groups map[netip.Addr]bool) int { return len(groups) })
	kept = map[string][]netip.Addr{}
	room := MaxGroupsPerNode
	for i, name := range names {
		groups := slices.SortedFunc(maps.Keys(joined[name]), netip.Addr.Compare)
		count := min(len(groups), room/(len(names)-i))
		if count > 0 {
			kept[name] = groups[:count]
		}
		room, ignored = room-count, ignored+len(groups)-count
	}
	return kept, ignored
}

// smallestFirst breaks ties by name.
func smallestFirst[T any](byName map[string]T, size func(T) int) []string {
	names := slices.Sorted(maps.Keys(byName))
	slices.SortStableFunc(names, func(a, b string) int { return size(byName[a]) - size(byName[b]) })
	return names
}
