package mover

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/hostport"
)

// adoptedAddrs are those of adopted pods whose host ports may still be there.
type adoptedAddrs map[netip.Addr]bool

// recall returns those that the last agent published, so that a pod which went while none ran is not missed.
func recall(self *cluster.Node) adoptedAddrs {
	adopted := adoptedAddrs{}
	if self != nil && !self.Published.Move.IsUnderWay() {
		for _, addr := range self.Published.OldAddrs {
			adopted[addr] = true
		}
	}
	return adopted
}

// update returns the addresses that no pod here has any longer.
func (a adoptedAddrs) update(local *pods.Snapshot) (gone adoptedAddrs) {
	gone = maps.Clone(a)
	for _, veth := range local.HostVeths {
		for _, addr := range local.AddrsOf(veth) {
			delete(gone, addr)
			delete(a, addr)
			if veth.Label.Adopted {
				a[addr] = true
			}
		}
	}
	return gone
}

// NewHostPorts returns the controller that removes the host ports of adopted pods that have gone.
// Their DEL misses those rules if the old network had another name than ours.
func NewHostPorts(self string, nodes *cluster.Store[cluster.Node], localPods reconcile.Input[pods.Snapshot]) *reconcile.Loop {
	var adopted adoptedAddrs
	remove := func(context.Context) error {
		if adopted == nil {
			adopted = recall(nodes.Get(self))
		}
		local := localPods.Load()
		if local == nil || local.LeasesUnknown {
			return nil
		}
		gone := adopted.update(local)
		if len(gone) == 0 {
			return nil
		}
		mappings := slices.DeleteFunc(hostport.List(), func(m hostport.Mapping) bool { return !gone[m.To] })
		if err := hostport.Remove(mappings); err != nil {
			return fmt.Errorf("an old pod has gone: %w", err)
		}
		for _, m := range mappings {
			slog.Info("removed an old pod's host port", "port", m, "address", m.To)
		}
		maps.DeleteFunc(adopted, func(addr netip.Addr, _ bool) bool { return gone[addr] })
		return nil
	}
	return (&reconcile.Loop{Name: "hostports", Reconcile: remove}).Watch(reconcile.Settle, localPods)
}
