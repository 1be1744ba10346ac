package enforcer

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/conntrack"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/policy"
)

// A handover keeps the next holder of an address from inheriting the last holder's connections:
// the new pod is admitted only once conntrack has been flushed for the address.
type handover struct {
	isLocal func(netip.Addr) bool
	// admitted is the name of the host veth that the kernel lets use each address. It is nil while there are no tables.
	admitted map[netip.Addr]string
	// needsFullFlush: the policy tables were missing for a time, so flush conntrack for every unused local address.
	needsFullFlush bool
	flush          conntrack.Request
}

// reset cancels pending flushes when the last policy goes: pods no longer wait, so a late flush could cut a new pod's connections.
func (h *handover) reset() { h.admitted, h.flush = nil, h.flush.Cancelled() }

// inherit reads what an earlier agent had admitted, so that an address which has changed hands since is noticed.
func (h *handover) inherit(kernel Kernel, ownBlocks []netip.Prefix) error {
	admitted, hadTables := map[netip.Addr]string{}, false
	for _, set := range slices.Concat(policy.AdmissionSets[:], policy.IndexedAdmissionSets[:]) {
		keys, found, err := kernel.Tables.Elements(nft.Bridge, set)
		if err != nil {
			return err
		}
		hadTables = hadTables || found
		for _, key := range keys {
			if slices.Contains(policy.AdmissionSets[:], set) {
				addr, veth := policy.ParseAdmission(key)
				admitted[addr] = veth
			} else {
				addr, index := policy.ParseIndexedAdmission(key)
				admitted[addr] = cmp.Or(kernel.LinkName(index), "a link that is gone")
			}
		}
	}
	h.admitted, h.needsFullFlush = admitted, !hadTables
	if hadTables {
		// Flush every unused address, since that agent may have left flushes pending. Pods added since have no connections yet.
		// Leave those that it had recorded as clean, or an agent in a crash loop would leave ADD none.
		unused := h.unused(ownBlocks)
		for _, set := range policy.CleanSets {
			keys, _, _ := kernel.Tables.Elements(nft.Inet, set) // if it cannot be read, all are flushed
			clean := policy.ParseClean(keys)
			unused = slices.DeleteFunc(unused, func(addr netip.Addr) bool { return slices.Contains(clean, addr) })
		}
		h.flush = h.flush.With(unused)
	}
	return nil
}

// clean returns the addresses in the blocks that a new pod could have at once.
func (h *handover) clean(blocks []netip.Prefix) []netip.Addr {
	if h.needsFullFlush {
		return nil
	}
	return slices.DeleteFunc(addrsIn(blocks), func(addr netip.Addr) bool { return h.admitted[addr] != "" || h.flush.Has(addr) })
}

// noteFlushed reports whether a flush is done that a pod was waiting for, and whether one has cleaned an address in the blocks.
func (h *handover) noteFlushed(done conntrack.Serial, blocks []netip.Prefix) (released, cleaned bool) {
	before := h.flush
	if h.flush = before.After(done); h.flush.Len() == before.Len() {
		return false, false
	}
	return before.Urgent, slices.ContainsFunc(addrsIn(blocks), func(addr netip.Addr) bool { return before.Has(addr) && !h.flush.Has(addr) })
}

// partition separates the host veths that must wait: one of their addresses is still admitted for another veth, or not flushed.
func (h *handover) partition(veths []policy.Veth) (clean, waiting []policy.Veth) {
	for _, veth := range veths {
		mustWait := slices.ContainsFunc(veth.Addrs, func(addr netip.Addr) bool {
			holder := h.admitted[addr]
			return holder != veth.Name && (holder != "" || h.flush.Has(addr))
		})
		if mustWait {
			waiting = append(waiting, veth)
		} else {
			clean = append(clean, veth)
		}
	}
	return clean, waiting
}

// commit records what the kernel's tables admit now, and asks for a flush of the addresses that have lost their holder.
func (h *handover) commit(admitted map[netip.Addr]string, vacatedAnywhere []netip.Addr, ownBlocks []netip.Prefix) {
	vacated := slices.AppendSeq(vacatedAnywhere, maps.Keys(h.admitted))
	h.admitted = admitted
	vacated = slices.DeleteFunc(vacated, h.inUse)
	if h.needsFullFlush {
		vacated = append(vacated, h.unused(ownBlocks)...)
	}
	h.flush, h.needsFullFlush = h.flush.With(vacated), false
}

// noteWaiting makes the flush urgent if any host veth is waiting. It reports whether one of them needs no flush after all.
func (h *handover) noteWaiting(waiting []policy.Veth) (anyReady bool) {
	h.flush.Urgent = len(waiting) > 0
	return slices.ContainsFunc(waiting, func(veth policy.Veth) bool { return !slices.ContainsFunc(veth.Addrs, h.flush.Has) })
}

func (h *handover) unused(blocks []netip.Prefix) []netip.Addr {
	return slices.DeleteFunc(addrsIn(blocks), h.inUse)
}

func addrsIn(blocks []netip.Prefix) (addrs []netip.Addr) {
	for _, block := range blocks {
		for addr := block.Addr(); block.Contains(addr); addr = addr.Next() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (h *handover) inUse(addr netip.Addr) bool { return h.admitted[addr] != "" || h.isLocal(addr) }
