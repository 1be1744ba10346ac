package mover

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/ping"
)

// ThisNode returns the real machine.
func ThisNode(host *node.Node, network string) Node {
	nothing := func() error { return nil }
	n := Node{
		Find:     func() (move.Host, netip.Prefix) { return migrate.Find(host, network) },
		Inspect:  func() api.OldNetwork { return migrate.Inspect(host, network) },
		Prepare:  func(old move.Host) error { return migrate.EnsureFlannelGateway(host, old) },
		HasEnded: func() bool { return migrate.HasEnded(network) },
		Stop:     nothing, Conclude: nothing,
		TakeOver: func(old move.Host, whole netip.Prefix, local *pods.Snapshot, own []*cluster.Pod) error {
			if err := migrate.Adopt(host, oldPods(local, own), old.Gateways); err != nil {
				return err
			} else if network == api.Flannel {
				return migrate.RemoveFlannel(host, old, whole)
			}
			return migrate.RemoveWeaveNet(host)
		},
		Ping: func(addr netip.Addr, byTunnel bool) bool {
			mark := map[bool]ping.Mark{true: node.ProbeMark}[byTunnel]
			return mark.Until(addr, ping.Small, time.Second) == nil
		},
	}
	if network == api.Flannel {
		n.Guard, n.Stop, n.Conclude = migrate.GuardFlannel, migrate.StopFlannel, migrate.RemoveFlannelConfig
	}
	return n
}

// oldPods takes a pod's name from the runtime's record, or else from the only Pod that lists its address.
func oldPods(local *pods.Snapshot, own []*cluster.Pod) []migrate.OldPod {
	byVeth, links := map[int]migrate.OldPod{}, local.OldPods()
	listers := map[netip.Addr][]*cluster.Pod{}
	for _, pod := range own {
		for _, addr := range pod.Addrs {
			if _, isOld := links[addr]; isOld && !pod.HostNetwork {
				listers[addr] = append(listers[addr], pod)
			}
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(links), netip.Addr.Compare) {
		link := links[addr]
		old := byVeth[link.Index]
		old.Veth, old.Addrs, old.Record = link, append(old.Addrs, addr), local.OldNames[link.Index]
		if old.Pod == "" {
			old.Pod, old.UID = old.Record.Pod()
		}
		if len(listers[addr]) == 1 {
			old.Pod, old.UID = cmp.Or(old.Pod, listers[addr][0].String()), cmp.Or(old.UID, listers[addr][0].UID)
		}
		byVeth[link.Index] = old
	}
	return slices.Collect(maps.Values(byVeth))
}
