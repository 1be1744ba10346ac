package mover

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/hostport"
)

// NewHostPorts returns the controller that removes the host ports of adopted pods that have gone.
// Their DEL misses those rules if the old network had another name than ours.
func NewHostPorts(localPods reconcile.Input[pods.Snapshot]) *reconcile.Loop {
	adopted := map[netip.Addr]bool{}
	remove := func(context.Context) error {
		local := localPods.Load()
		if local == nil {
			return nil
		}
		gone := maps.Clone(adopted)
		for _, veth := range local.HostVeths {
			for _, addr := range local.AddrsOf(veth) {
				delete(gone, addr)
				delete(adopted, addr)
				if veth.Label.Adopted {
					adopted[addr] = true
				}
			}
		}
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
