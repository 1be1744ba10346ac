package doctor

import (
	"fmt"
	"net/netip"
)

// specialUses are the ranges that hosts or routers treat unlike others. The allocator refuses loopback and multicast.
// Those for documentation, benchmarks and carrier-grade NAT are left out: they work, and clusters do use them.
var specialUses = []struct{ prefix, use string }{
	{"169.254.0.0/16", "link-local addresses, such as a cloud's metadata service"},
	{"192.0.0.0/24", "protocols such as DS-Lite and 464XLAT"},
	{"192.88.99.0/24", "6to4 relays"},
	{"240.0.0.0/4", "future use, which some hosts and routers drop"},
	{"fe80::/10", "link-local addresses, which are never routed"},
	{"fec0::/10", "site-local addresses, which are deprecated"},
	{"64:ff9b::/96", "NAT64"},
	{"64:ff9b:1::/48", "NAT64"},
	{"100::/64", "traffic that is to be discarded"},
	{"2001::/32", "Teredo"},
	{"2002::/16", "6to4"},
}

// specialUse describes the special range that subnet overlaps, or returns "".
func specialUse(subnet netip.Prefix) string {
	for _, special := range specialUses {
		if netip.MustParsePrefix(special.prefix).Overlaps(subnet) {
			return special.prefix + ", which is reserved for " + special.use
		}
	}
	return ""
}

func (e *exam) checkSpecialUse(subnet netip.Prefix) {
	if special := specialUse(subnet); special != "" {
		e.warn("pods cannot reach some addresses, or cannot be reached", fmt.Sprintf("the range %s overlaps %s", subnet, special),
			e.changeRangeCommand("a private range"))
	}
}
