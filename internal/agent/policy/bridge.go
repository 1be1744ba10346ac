package policy

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/admission"
	"weave-cni/internal/node/grant"
)

// These name the sets of the bridge table that pair a host veth with each of its addresses. An agent reads its
// predecessor's sets, so neither the names nor the keys may change.
var (
	AdmissionSets = [...]string{admission.Admitted + "4", admission.Admitted + "6"}
	// IndexedAdmissionSets are those of the first release, which have the host veth's index in place of its name.
	IndexedAdmissionSets = [...]string{"ports4", "ports6"}
)

// ParseAdmission reads an element of one of the [AdmissionSets].
func ParseAdmission(key string) (addr netip.Addr, veth string) {
	name, addr := cutAddr(key, unix.IFNAMSIZ)
	return addr, unix.ByteSliceToString(name)
}

// ParseIndexedAdmission reads an element of one of the [IndexedAdmissionSets].
func ParseIndexedAdmission(key string) (addr netip.Addr, index int) {
	number, addr := cutAddr(key, 4)
	return addr, int(binary.NativeEndian.Uint32(number))
}

func cutAddr(key string, at int) (before []byte, addr netip.Addr) {
	before = make([]byte, at)
	addr, _ = netip.AddrFromSlice([]byte(key[copy(before, key):]))
	return before, addr
}

// bridgeTable drops by default, so a host veth that the agent has not seen yet passes nothing.
// It admits only plain IP and ARP: a tagged frame would bypass the inet table.
func (b *builder) bridgeTable() nft.Table {
	t := nft.NewTable(nft.Bridge)
	var names, exempt, ownMACs, takenMACs []string
	pairs := map[string][]string{}
	for _, veth := range b.veths {
		name := nft.Name(veth.Name)
		names = append(names, name)
		for _, addr := range veth.Addrs {
			pairs[nft.IPOf(addr).Suffix] = append(pairs[nft.IPOf(addr).Suffix], nft.Key(name, nft.Addr(addr)))
		}
		if len(veth.PodMAC) == 6 {
			ownMACs, takenMACs = append(ownMACs, nft.Key(name, string(veth.PodMAC))), append(takenMACs, string(veth.PodMAC))
		}
	}
	if len(b.BridgeMAC) == 6 {
		takenMACs = append(takenMACs, string(b.BridgeMAC))
	}
	for _, name := range b.Exempt {
		exempt = append(exempt, nft.Name(name))
	}
	addSet(t, admission.Admitted, names, nft.InName)
	addSet(t, admission.NotIsolated, b.open, nft.InName)
	addSet(t, admission.OtherBridges, exempt, nft.InName)
	addSet(t, admission.OwnMACs, ownMACs, nft.InName, nft.SourceMAC)
	addSet(t, admission.TakenMACs, takenMACs, nft.SourceMAC)
	for _, ip := range b.families {
		addSet(t, admission.Admitted+ip.Suffix, pairs[ip.Suffix], nft.InName, ip.Source)
	}
	if slices.Contains(b.families, nft.IPv6) {
		t.Chains[admission.OwnTargets] = nft.Chain{Rules: b.ownTargets()}
	}
	// This priority runs before br_netfilter, so that no connection is tracked for a frame that is dropped here.
	t.Chains["from-pods"] = nft.Chain{Hook: nft.Prerouting(-250), Rules: b.fromPods()}
	t.Chains["to-pods"] = nft.Chain{Hook: nft.Postrouting(0), Rules: b.toPods()}
	return t
}

// The ICMPv6 types by which a pod joins and leaves groups.
const mld1Report, mld1Done, mld2Report uint8 = 131, 132, 143

var isARP = nft.Is(nft.EtherType, nft.Port(unix.ETH_P_ARP))

// isNoPod matches the ports of any bridge that lead to no pod. Flannel's host veths are known only once they are admitted.
func (b *builder) isNoPod(port nft.Field) nft.Rule {
	rule := nft.Rule{nft.Not(nft.Is(port, b.VethPrefix))}
	if slices.ContainsFunc(b.veths, func(v Veth) bool { return !strings.HasPrefix(v.Name, b.VethPrefix) }) {
		return rule.With(nft.Not(nft.In(port, admission.Admitted)))
	}
	return rule
}

func (b *builder) fromPods() []nft.Rule {
	hasOwnMAC := nft.PairIn(nft.InName, nft.SourceMAC, admission.OwnMACs)
	rules := []nft.Rule{
		b.isNoPod(nft.InName).With(nft.Accept),
		// A later plugin may give a pod any MAC except another pod's, which would divert that pod's frames.
		{nft.Not(hasOwnMAC), nft.In(nft.SourceMAC, admission.TakenMACs), nft.Count, nft.Drop},
	}
	for _, ip := range b.families {
		own := func(f nft.Field) nft.Step { return nft.PairIn(nft.InName, f, admission.Admitted+ip.Suffix) }
		if ip == nft.IPv4 {
			rules = append(rules, nft.Rule{ip.Frame, own(ip.Source), nft.Accept}, nft.Rule{isARP, own(nft.ARPSender), nft.Accept})
			continue
		}
		is := func(kind uint8) nft.Step { return nft.Is(nft.ICMPv6Type, nft.Byte(kind)) }
		fromLink, admitted := nft.Within(ip.Source, linkLocal), nft.In(nft.InName, admission.Admitted)
		rules = append(rules,
			nft.Rule{ip.Frame, own(ip.Source), nft.Not(isICMPv6), nft.Accept},
			nft.Rule{ip.Frame, isICMPv6, is(neighbourAdvertisement), own(ip.Source), nft.Jump(admission.OwnTargets)},
			nft.Rule{
				ip.Frame, own(ip.Source), isICMPv6,
				nft.Not(is(routerAdvertisement)), nft.Not(is(neighbourAdvertisement)), nft.Not(is(redirect)), nft.Accept,
			},
			// A link-local address belongs to no Pod, so allow it only the traffic that policy never filters.
			nft.Rule{ip.Frame, isICMPv6, is(neighbourSolicitation), isOnLink, fromLink, admitted, nft.Accept},
			slices.Concat(nft.Rule{ip.Frame, nft.Not(isICMPv6), fromLink}, toGroup(ip), nft.Rule{admitted, nft.Accept}),
		)
		for _, isReport := range []nft.Step{nft.Between(nft.ICMPv6Type, nft.Byte(mld1Report), nft.Byte(mld1Done)), is(mld2Report)} {
			rules = append(rules, nft.Rule{ip.Frame, isICMPv6, isReport, fromLink}.With(toGroup(ip)...).With(admitted, nft.Accept))
		}
	}
	return append(rules, nft.Rule{nft.In(nft.InName, admission.OtherBridges), nft.Accept}, nft.Rule{nft.Count, nft.Drop})
}

// ownTargets accept a neighbour advertisement for one of the pod's own addresses.
// They are rules, and not a lookup, which some versions of nft would list but not load again.
func (b *builder) ownTargets() (rules []nft.Rule) {
	for _, veth := range b.veths {
		for _, addr := range veth.Addrs {
			if addr.Is6() {
				from, target := nft.Is(nft.InName, nft.Name(veth.Name)), nft.Is(nft.NeighbourTarget, nft.Addr(addr))
				rules = append(rules, nft.Rule{from, target, nft.Accept})
			}
		}
	}
	return rules
}

var linkLocal, linkGroups = netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff02::/16")

// toPods filters the frames to pods. It drops broadcast to isolated pods, since the inet table cannot tell which pod a copy is for.
func (b *builder) toPods() []nft.Rule {
	rules := []nft.Rule{b.isNoPod(nft.OutName).With(nft.Accept)}
	admitted, notIsolated := nft.In(nft.OutName, admission.Admitted), nft.In(nft.OutName, admission.NotIsolated)
	for _, ip := range b.families {
		rules = append(rules,
			nft.Rule{ip.Frame, nft.PairIn(nft.OutName, ip.Destination, admission.Admitted+ip.Suffix), nft.Accept},
			slices.Concat(nft.Rule{ip.Frame}, toGroup(ip), nft.Rule{admitted, nft.Accept}))
		if ip == nft.IPv4 {
			rules = append(rules, nft.Rule{isARP, admitted, nft.Accept})
		} else {
			for _, to := range []netip.Prefix{linkLocal, linkGroups} {
				inScope := nft.Within(ip.Destination, to)
				rules = append(rules, nft.Rule{ip.Frame, inScope, isICMPv6, isDiscovery, isOnLink, admitted, nft.Accept})
			}
		}
		for _, broadcast := range b.broadcasts(ip) {
			rules = append(rules, nft.Rule{ip.Frame, nft.Within(ip.Destination, broadcast), notIsolated, nft.Accept})
		}
	}
	return append(rules, nft.Rule{nft.In(nft.OutName, admission.OtherBridges), nft.Accept}, nft.Rule{nft.Count, nft.Drop})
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
