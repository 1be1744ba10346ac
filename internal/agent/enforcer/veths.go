package enforcer

import (
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// hostVeths returns the host veths on the cluster's bridge that have addresses, and the names of those on other bridges.
// A veth's Pod comes from its lease, which exists long before the Pod's status lists the addresses.
func hostVeths(local *pods.Snapshot) (veths []policy.Veth, onOtherBridges []string) {
	leases := map[int]ipam.Lease{}
	for _, lease := range local.Leases {
		leases[lease.Link.Index] = lease
	}
	for _, v := range local.HostVeths {
		lease := leases[v.Index]
		veth := policy.Veth{Name: v.Name, PodMAC: v.PodMAC(), Addrs: local.AddrsOf(v)}
		if strings.Contains(lease.Pod, "/") { // Podman gives its containers a pod name too, but no namespace
			veth.Pod, veth.UID = lease.Pod, lease.PodUID
		}
		veth.Leased = lease.Sandbox != "" || veth.Pod != "" // a lease that was restored from its host veth names no sandbox, and no Pod
		if v.Label.Bridge != node.ClusterBridge {
			onOtherBridges = append(onOtherBridges, v.Name)
		} else if len(veth.Addrs) > 0 {
			veths = append(veths, veth)
		}
	}
	for addr, link := range local.OldPods() {
		pod, uid := local.OldNames[link.Index].Pod()
		veths = append(veths, policy.Veth{Name: link.Name, Addrs: []netip.Addr{addr}, Leased: pod != "", Pod: pod, UID: uid})
	}
	slices.SortFunc(veths, func(a, b policy.Veth) int { return strings.Compare(a.Name, b.Name) })
	return veths, onOtherBridges
}
