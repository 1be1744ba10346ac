package doctor

import (
	"net/netip"
	"slices"

	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// unknownRange stands in a remedy for the pods' addresses, where the configuration does not tell them from other machines'.
const unknownRange = "POD_CIDR"

// A podLink is a link by which pods' packets come to the node.
type podLink struct {
	name   string
	shared bool           // other machines' packets come by it too, so a remedy must also match the pods' addresses
	pods   []netip.Prefix // those addresses, or none if they are unknown
}

// sources returns the pods' addresses of one family, for a rule. It returns none if the link alone says enough.
func (l podLink) sources(ipv6 bool) (sources []string) {
	if l.shared && len(l.pods) == 0 {
		return []string{unknownRange}
	}
	for _, prefix := range l.pods {
		if prefix.Addr().Is6() == ipv6 {
			sources = append(sources, prefix.String())
		}
	}
	return sources
}

func (e *exam) podLinks() []podLink {
	if e.Settings.Cluster {
		return append([]podLink{{name: e.Network.Bridge}}, e.tunnelLinks()...)
	}
	link := podLink{name: e.Network.Bridge, shared: e.bridgeIsShared()}
	if link.shared {
		routes, _ := e.Node.Routes(func(r netutil.Route) bool { return r.Gateway.IsValid() }) // without them, IsGateway decides
		link.pods = podPrefixes(slices.Concat(e.Network.Pools...), e.Network.IsGateway, routes)
	}
	return []podLink{link}
}

// tunnelLinks returns those by which other nodes' pods reach a cluster's node.
func (e *exam) tunnelLinks() []podLink {
	if _, err := e.Node.Link(node.EncryptedTunnel); err == nil {
		return []podLink{{name: node.UnicastTunnel}, {name: node.EncryptedTunnel}}
	}
	return []podLink{{name: node.UnicastTunnel}}
}

// podPrefixes covers the ranges exactly. It returns none if one of them is the whole of a subnet that has another machine's router.
func podPrefixes(ranges []ipam.Range, isGateway bool, routes []netutil.Route) (prefixes []netip.Prefix) {
	for _, r := range ranges {
		whole, _ := ipam.NewRange(r.Subnet)
		hasRouter := !isGateway || slices.ContainsFunc(routes, func(route netutil.Route) bool { return r.Subnet.Contains(route.Gateway) })
		switch {
		case r.First != whole.First || r.Last != whole.Last:
			if r.Last == whole.Last {
				r.Last = lastIn(r.Subnet) // the broadcast address is no machine's, and saves several prefixes
			}
			prefixes = append(prefixes, prefixesBetween(r.First, r.Last)...)
		case hasRouter:
			return nil
		default:
			prefixes = append(prefixes, r.Subnet)
		}
	}
	return prefixes
}

// prefixesBetween returns the fewest prefixes that hold exactly the addresses from first to last.
func prefixesBetween(first, last netip.Addr) (prefixes []netip.Prefix) {
	for bits := 0; first.IsValid() && !last.Less(first); bits++ {
		if p := netip.PrefixFrom(first, bits); p == p.Masked() && !last.Less(lastIn(p)) {
			prefixes, first, bits = append(prefixes, p), lastIn(p).Next(), 0
		}
	}
	return prefixes
}

func lastIn(p netip.Prefix) netip.Addr {
	bytes := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}
