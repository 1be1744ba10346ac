package agent

import (
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/policy"
)

// How the enforcer keeps the next holder of an address from inheriting the connections of the last.

// inherit learns what an earlier agent had admitted, so that an address which changed hands since then is noticed.
func (e *enforcer) inherit() error {
	admitted, guarded := map[netip.Addr]int{}, false
	for _, set := range policy.AdmissionSets {
		keys, err := e.tables.Elements(nft.Bridge, set)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		guarded = true
		for _, key := range keys {
			addr, index := policy.ParseAdmission(key)
			admitted[addr] = index
		}
	}
	e.admitted, e.unguarded = admitted, !guarded
	if guarded { // it may have stopped with some still to forget, and the ports that have come since have passed nothing
		e.flows.forget(e.vacant())
	}
	return nil
}

// screen has the next holder of an address wait until the connections of the last are forgotten.
func (e *enforcer) screen(ports []policy.Port) (cleared, waiting []policy.Port) {
	for _, p := range ports {
		if slices.ContainsFunc(p.Addrs, func(addr netip.Addr) bool {
			last := e.admitted[addr]
			return last != p.Index && (last != 0 || e.flows.await(addr))
		}) {
			waiting = append(waiting, p)
		} else {
			cleared = append(cleared, p)
		}
	}
	return cleared, waiting
}

// vacated lists the addresses whose connections must go. Other nodes' count only while a pod here is isolated.
func (e *enforcer) vacated(before map[netip.Addr]int, w *policy.World, isolating bool) []netip.Addr {
	addrs := slices.Collect(maps.Keys(before))
	if isolating {
		addrs = append(addrs, w.Vacated(e.world.Load())...)
	}
	addrs = slices.DeleteFunc(addrs, e.inUse)
	if e.unguarded {
		addrs = append(addrs, e.vacant()...)
	}
	return addrs
}

func (e *enforcer) vacant() (addrs []netip.Addr) {
	for _, block := range e.ownBlocks() {
		for addr := block.Addr(); block.Contains(addr); addr = addr.Next() {
			addrs = append(addrs, addr)
		}
	}
	return slices.DeleteFunc(addrs, e.inUse)
}

func (e *enforcer) inUse(addr netip.Addr) bool { return e.admitted[addr] != 0 || e.host.IsLocal(addr) }
