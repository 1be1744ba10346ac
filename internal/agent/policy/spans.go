package policy

import (
	"net/netip"
	"slices"
	"sort"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/grant"
)

// A span is the addresses from first to last.
type span struct{ first, last netip.Addr }

// spans are in order, and neither overlap nor touch. They may be of both families.
type spans []span

func spanOf(p netip.Prefix) span { return span{p.Addr(), grant.LastAddr(p)} }

// merged reuses the slice.
func merged(all []span) spans {
	slices.SortFunc(all, func(a, b span) int { return a.first.Compare(b.first) })
	kept := all[:0]
	for _, s := range all {
		switch last := len(kept) - 1; {
		case last < 0 || (kept[last].last.Less(s.first) && kept[last].last.Next() != s.first):
			kept = append(kept, s)
		case kept[last].last.Less(s.last):
			kept[last].last = s.last
		}
	}
	return kept
}

// spansOf returns the addresses that any of the peers' ipBlocks covers.
func spansOf(peers []cluster.Peer) spans {
	var all []span
	for _, peer := range peers {
		if peer.CIDR.IsValid() {
			all = appendBlock(all, peer)
		}
	}
	return merged(all)
}

func appendBlock(all []span, block cluster.Peer) []span {
	holes := make([]span, 0, len(block.Except))
	for _, except := range block.Except {
		if except.Overlaps(block.CIDR) {
			holes = append(holes, spanOf(except))
		}
	}
	rest := spanOf(block.CIDR)
	for _, hole := range merged(holes) {
		if rest.first.Less(hole.first) {
			all = append(all, span{rest.first, hole.first.Prev()})
		}
		if !hole.last.Less(rest.last) {
			return all
		}
		rest.first = hole.last.Next()
	}
	return append(all, rest)
}

func (s spans) contain(addr netip.Addr) bool {
	i := sort.Search(len(s), func(i int) bool { return !s[i].last.Less(addr) })
	return i < len(s) && !addr.Less(s[i].first)
}

// An addressList is spans as the kernel's sets.
type addressList struct {
	spans
	id   string
	sets map[nft.IP]nft.Set // only for the families that it has
}

// newAddressList returns nil if there are no spans.
func newAddressList(all spans) *addressList {
	if len(all) == 0 {
		return nil
	}
	keys := make([]string, len(all))
	for i, s := range all {
		keys[i] = nft.Interval(nft.Addr(s.first), nft.Addr(s.last))
	}
	l := &addressList{all, digest(keys...), map[nft.IP]nft.Set{}}
	firstIPv6 := sort.Search(len(all), func(i int) bool { return all[i].first.Is6() })
	for ip, keys := range map[nft.IP][]string{nft.IPv4: keys[:firstIPv6], nft.IPv6: keys[firstIPv6:]} {
		if len(keys) > 0 {
			l.sets[ip] = nft.Set{Key: []nft.Field{ip.Source}, Elements: nft.KeysOf(keys), Intervals: true}
		}
	}
	return l
}

func (l *addressList) setName(ip nft.IP) string { return "addresses" + ip.Suffix + "-" + l.id }
