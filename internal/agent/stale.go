package agent

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/api"
)

// findStalePods lists the local pods that only a restart will join to the cluster.
func (a *agent) findStalePods(local survey, plans []blocks.Plan) (stale []api.StalePod) {
	names := map[netip.Addr]string{}
	add := func(addr netip.Addr, cause string) {
		if !slices.ContainsFunc(stale, func(s api.StalePod) bool { return s.Address == addr || (s.Pod != "" && s.Pod == names[addr]) }) {
			stale = append(stale, api.StalePod{Pod: names[addr], Address: addr, Cause: cause})
		}
	}
	for _, lease := range local.leases {
		for _, addr := range lease.Addrs {
			names[addr] = lease.Pod
		}
	}
	for _, pod := range a.cache.Pods.List() {
		if pod.Node != a.Node || pod.HostNetwork || len(pod.Addrs) == 0 {
			continue
		}
		for _, addr := range pod.Addrs {
			if names[addr] == "" {
				names[addr] = pod.String()
			}
			if !a.inRange(addr) {
				add(addr, "its address is outside the cluster's range")
			}
		}
	}
	for addr := range local.strangers {
		add(addr, "an earlier network attached it")
	}
	for _, p := range plans {
		for _, addr := range p.Lost {
			add(addr, "its block belongs to another node now")
		}
		for _, port := range local.ports {
			for _, addr := range port.Addrs() {
				if p.Range.Contains(addr) && !slices.Contains(port.Label.Gateways, p.Share.Gateway) {
					add(addr, "its gateway is no longer the node's")
				}
			}
		}
	}
	slices.SortFunc(stale, func(a, b api.StalePod) int { return a.Address.Compare(b.Address) })
	return stale
}

func (a *agent) inRange(addr netip.Addr) bool {
	return slices.ContainsFunc(a.Ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
}
