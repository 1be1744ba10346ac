package enforcer

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// hostVeths returns the host veths on the cluster's bridge that have addresses, and the indexes of those on other bridges.
// A veth's Pod comes from its lease, which exists long before the Pod's status lists the addresses.
func hostVeths(local *pods.Snapshot) (veths []policy.Veth, onOtherBridges []int) {
	leases := map[int]ipam.Lease{}
	for _, lease := range local.Leases {
		leases[lease.Link.Index] = lease
	}
	for _, v := range local.HostVeths {
		lease := leases[v.Index]
		veth := policy.Veth{Index: v.Index, Name: v.Name, PodMAC: v.PodMAC(), Addrs: v.Addrs(), Pod: lease.Pod, UID: lease.PodUID}
		veth.Leased = lease.Sandbox != "" // a lease that was restored from its host veth names no sandbox, and no Pod
		if v.Label.Bridge != node.ClusterBridge {
			onOtherBridges = append(onOtherBridges, v.Index)
		} else if len(veth.Addrs) > 0 {
			veths = append(veths, veth)
		}
	}
	for addr, link := range local.Foreign {
		if link.Master == local.Bridge.Index && link.Master != 0 {
			veths = append(veths, policy.Veth{Index: link.Index, Name: link.Name, Addrs: []netip.Addr{addr}})
		}
	}
	slices.SortFunc(veths, func(a, b policy.Veth) int { return a.Index - b.Index })
	return veths, onOtherBridges
}
