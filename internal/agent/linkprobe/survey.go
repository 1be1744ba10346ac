package linkprobe

import (
	"net/netip"

	"github.com/vishvananda/netlink"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/ping"
)

// maxSurveyed is enough to tell what kind of network it is.
const maxSurveyed = 3

// Survey returns some of the peers that direct routing would reach, on a node that does not use it. It needs nothing of them:
// an echo to a peer's gateway shows that the link carries a pod's address as destination, and its reply as source.
func Survey(routed *datapath.Status, macs map[netip.Addr]cluster.MAC, send func(Echo) bool) (peers []string) {
	var echoes []Echo
	var names []string
	for _, path := range routed.Paths {
		mac, resolved := macs[path.Addr]
		staysClear := path.Kind == paths.VXLAN && path.Note == ""
		if !staysClear || path.State != api.Established || !resolved || !path.IsIn(routed.Underlay.Link.Subnets) {
			continue
		}
		if from := linkAddr(&routed.State, path.Target.Gateway); from.IsValid() && len(echoes) < maxSurveyed {
			echo := Echo{Link: routed.Underlay.Link.Index, To: mac, From: from, At: path.Target.Gateway, Size: ping.Small, OnLink: true}
			echoes, names = append(echoes, echo), append(names, path.Name)
		}
	}
	for i, answered := range inParallel(echoes, send) {
		if answered {
			peers = append(peers, names[i])
		}
	}
	return peers
}

// Neighbours returns the MACs that the kernel has resolved on a link. It leaves out what it cannot read.
func Neighbours(link int) map[netip.Addr]cluster.MAC {
	macs := map[netip.Addr]cluster.MAC{}
	neighbours, _ := netlink.NeighList(link, netlink.FAMILY_ALL)
	for _, n := range neighbours {
		if addr, ok := netip.AddrFromSlice(n.IP); ok && len(n.HardwareAddr) == len(cluster.MAC{}) {
			macs[addr.Unmap()] = cluster.MAC(n.HardwareAddr)
		}
	}
	return macs
}
