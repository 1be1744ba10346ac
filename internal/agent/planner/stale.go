package planner

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
)

// findStalePods lists the local pods that need a restart to reach the whole cluster.
func findStalePods(c config.Config, own []*cluster.Pod, local *pods.Snapshot, plan *Plan) (stale []api.StalePod) {
	names := map[netip.Addr]string{}
	add := func(addr netip.Addr, cause string) {
		samePod := func(s api.StalePod) bool { return s.Address == addr || (s.Pod != "" && s.Pod == names[addr]) }
		if !slices.ContainsFunc(stale, samePod) {
			stale = append(stale, api.StalePod{Pod: names[addr], Address: addr, Cause: cause})
		}
	}
	for _, lease := range local.Leases {
		for _, addr := range lease.Addrs {
			names[addr] = lease.Pod
		}
	}
	for _, pod := range own {
		if pod.Node != c.Node || pod.HostNetwork || len(pod.Addrs) == 0 {
			continue
		}
		for _, addr := range pod.Addrs {
			if names[addr] == "" {
				names[addr] = pod.String()
			}
			if !cluster.InAny(plan.AllRanges, addr) {
				add(addr, "its address is outside the cluster's range")
			}
		}
	}
	for addr := range local.Foreign {
		add(addr, "an earlier network attached it")
	}
	for _, p := range plan.Ranges {
		for _, addr := range p.Lost {
			add(addr, "its block belongs to another node now")
		}
		for _, veth := range local.HostVeths {
			for _, addr := range veth.Addrs() {
				if p.Range.Contains(addr) && !slices.Contains(veth.Label.Gateways, p.Share.Gateway) && !hasOldGateway(veth, plan.Old) {
					add(addr, "its gateway is no longer the node's")
				}
			}
		}
	}
	for _, veth := range local.HostVeths {
		if addrs := veth.Addrs(); len(addrs) > 0 && veth.Master != 0 && veth.Master == local.Bridge.Index && veth.MTU != local.Bridge.MTU {
			add(addrs[0], api.StaleMTU)
		}
	}
	slices.SortFunc(stale, func(a, b api.StalePod) int { return a.Address.Compare(b.Address) })
	return stale
}

func hasOldGateway(veth node.HostVeth, old Old) bool {
	return slices.ContainsFunc(veth.Label.Gateways, func(gateway netip.Prefix) bool {
		return slices.ContainsFunc(old.Gateways, func(kept netip.Prefix) bool { return kept.Addr() == gateway.Addr() })
	})
}
