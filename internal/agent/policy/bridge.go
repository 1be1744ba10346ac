package policy

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/grant"
)

// AdmissionSets name the sets of the bridge table that pair a host veth with each of its addresses.
// An agent reads its predecessor's sets, so neither the names nor the keys may change.
var AdmissionSets = [...]string{"ports4", "ports6"}

// ParseAdmission reads an element of one of the [AdmissionSets].
func ParseAdmission(key string) (addr netip.Addr, index int) {
	if len(key) < 4 {
		return addr, 0
	}
	addr, _ = netip.AddrFromSlice([]byte(key[4:]))
	return addr, int(binary.NativeEndian.Uint32([]byte(key)))
}

// bridgeTable drops by default, so a host veth that the agent has not seen yet passes nothing.
// It admits only plain IP and ARP: a tagged frame would bypass the inet table.
func (c *compiler) bridgeTable() nft.Table {
	t := nft.NewTable(nft.Bridge)
	var indexes, exempt, ownMACs, takenMACs []string
	pairs := map[string][]string{}
	for _, veth := range c.veths {
		index := nft.Index(veth.Index)
		indexes = append(indexes, index)
		for _, addr := range veth.Addrs {
			pairs[nft.IPOf(addr).Suffix] = append(pairs[nft.IPOf(addr).Suffix], nft.Key(index, nft.Addr(addr)))
		}
		if len(veth.PodMAC) == 6 {
			ownMACs, takenMACs = append(ownMACs, nft.Key(index, string(veth.PodMAC))), append(takenMACs, string(veth.PodMAC))
		}
	}
	if len(c.BridgeMAC) == 6 {
		takenMACs = append(takenMACs, string(c.BridgeMAC))
	}
	for _, index := range c.Exempt {
		exempt = append(exempt, nft.Index(index))
	}
	addSet(t, "ports", indexes, nft.InIndex)
	addSet(t, "open-ports", c.open, nft.InIndex)
	addSet(t, "other-bridges", exempt, nft.InIndex)
	addSet(t, "own-macs", ownMACs, nft.InIndex, nft.SourceMAC)
	addSet(t, "taken-macs", takenMACs, nft.SourceMAC)
	for _, ip := range c.families {
		addSet(t, "ports"+ip.Suffix, pairs[ip.Suffix], nft.InIndex, ip.Source)
	}
	// This priority runs before br_netfilter, so that no connection is tracked for a frame that is dropped here.
	t.Chains["from-pods"] = nft.Chain{Hook: nft.Prerouting(-250), Rules: c.fromPods()}
	t.Chains["to-pods"] = nft.Chain{Hook: nft.Postrouting(0), Rules: c.toPods()}
	return t
}

var isARP = nft.Is(nft.EtherType, nft.Port(unix.ETH_P_ARP))

func (c *compiler) fromPods() []nft.Rule {
	rules := []nft.Rule{
		{nft.Not(nft.Is(nft.InName, c.VethPrefix)), nft.Accept},
		// A later plugin may give a pod any MAC except another pod's, which would divert that pod's frames.
		{nft.Not(nft.PairIn(nft.InIndex, nft.SourceMAC, "own-macs")), nft.In(nft.SourceMAC, "taken-macs"), nft.Count, nft.Drop},
	}
	for _, ip := range c.families {
		own := func(f nft.Field) nft.Step { return nft.PairIn(nft.InIndex, f, "ports"+ip.Suffix) }
		if ip == nft.IPv4 {
			rules = append(rules, nft.Rule{ip.Frame, own(ip.Source), nft.Accept}, nft.Rule{isARP, own(nft.ARPSender), nft.Accept})
			continue
		}
		is := func(kind uint8) nft.Step { return nft.Is(nft.ICMPv6Type, nft.Byte(kind)) }
		fromLink, admitted := nft.Within(ip.Source, linkLocal), nft.In(nft.InIndex, "ports")
		rules = append(rules,
			nft.Rule{ip.Frame, own(ip.Source), nft.Not(isICMPv6), nft.Accept},
			nft.Rule{ip.Frame, isICMPv6, is(neighbourAdvertisement), own(nft.NeighbourTarget), own(ip.Source), nft.Accept},
			nft.Rule{
				ip.Frame, own(ip.Source), isICMPv6,
				nft.Not(is(routerAdvertisement)), nft.Not(is(neighbourAdvertisement)), nft.Not(is(redirect)), nft.Accept,
			},
			// A link-local address belongs to no Pod, so allow it only the traffic that policy never filters.
			nft.Rule{ip.Frame, isICMPv6, is(neighbourSolicitation), fromLink, admitted, nft.Accept},
			slices.Concat(nft.Rule{ip.Frame, nft.Not(isICMPv6), fromLink}, toGroup(ip), nft.Rule{admitted, nft.Accept}),
		)
	}
	return append(rules, nft.Rule{nft.In(nft.InIndex, "other-bridges"), nft.Accept}, nft.Rule{nft.Count, nft.Drop})
}

var linkLocal = netip.MustParsePrefix("fe80::/10")

// toPods filters the frames to pods. It drops broadcast to isolated pods, since the inet table cannot tell which pod a copy is for.
func (c *compiler) toPods() []nft.Rule {
	rules := []nft.Rule{{nft.Not(nft.Is(nft.OutName, c.VethPrefix)), nft.Accept}}
	admitted, notIsolated := nft.In(nft.OutIndex, "ports"), nft.In(nft.OutIndex, "open-ports")
	for _, ip := range c.families {
		rules = append(rules,
			nft.Rule{ip.Frame, nft.PairIn(nft.OutIndex, ip.Destination, "ports"+ip.Suffix), nft.Accept},
			slices.Concat(nft.Rule{ip.Frame}, toGroup(ip), nft.Rule{admitted, nft.Accept}))
		if ip == nft.IPv4 {
			rules = append(rules, nft.Rule{isARP, admitted, nft.Accept})
		} else {
			rules = append(rules, nft.Rule{ip.Frame, isICMPv6, isDiscovery, admitted, nft.Accept})
		}
		for _, broadcast := range c.broadcasts(ip) {
			rules = append(rules, nft.Rule{ip.Frame, nft.Within(ip.Destination, broadcast), notIsolated, nft.Accept})
		}
	}
	return append(rules, nft.Rule{nft.In(nft.OutIndex, "other-bridges"), nft.Accept}, nft.Rule{nft.Count, nft.Drop})
}

// broadcasts returns the broadcast addresses, and the multicast groups that every pod is in.
func (w *World) broadcasts(ip nft.IP) []netip.Prefix {
	all := slices.Clone(implicitGroups)
	for _, whole := range append([]netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0)}, w.Ranges...) {
		if whole.Addr().Is4() {
			all = append(all, netip.PrefixFrom(grant.LastAddr(whole), 32))
		}
	}
	return slices.DeleteFunc(all, func(p netip.Prefix) bool { return !ip.Has(p.Addr()) })
}
