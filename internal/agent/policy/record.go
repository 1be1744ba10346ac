package policy

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/admission"
)

// addRecord adds the sets from which ADD learns, while the agent is away, which pods it may admit itself. No rule reads them.
func (b *builder) addRecord() {
	var open []string
	for name := range b.openNamespaces() {
		open = append(open, admission.NamespaceKey(name))
	}
	addSet(b.Table, admission.OpenNamespaces, open, nft.IPv6.Source)
	for _, ip := range b.families {
		var clean []string
		for _, addr := range b.Clean {
			if _, listed := b.holders.holder(addr); ip.Has(addr) && !listed {
				clean = append(clean, nft.Addr(addr))
			}
		}
		addSet(b.Table, admission.CleanAddresses+ip.Suffix, clean, ip.Source)
	}
}

// openNamespaces returns those that have no policy, so that none can select a pod there, whatever its labels.
func (w *World) openNamespaces() map[string]bool {
	open := make(map[string]bool, len(w.Namespaces))
	for name := range w.Namespaces {
		open[name] = true
	}
	for _, p := range w.Policies {
		delete(open, p.Namespace)
	}
	return open
}

// CleanSets name the sets of the inet table that have [World.Clean].
var CleanSets = [...]string{admission.CleanAddresses + "4", admission.CleanAddresses + "6"}

// ParseClean reads the elements of one of the [CleanSets].
func ParseClean(keys []string) (addrs []netip.Addr) {
	for _, key := range keys {
		addr, _ := netip.AddrFromSlice([]byte(key))
		addrs = append(addrs, addr)
	}
	return slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return !addr.IsValid() })
}
