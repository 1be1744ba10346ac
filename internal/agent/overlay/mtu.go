package overlay

import (
	"fmt"
	"net/netip"

	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
)

// DetectMTU returns the most that the tunnel can carry from an address of this node.
func DetectMTU(host *node.Node, underlay netip.Addr) (int, error) {
	index := host.Holder(underlay)
	if index == 0 {
		return 0, fmt.Errorf("no link here has the Node's InternalIP, %s; correct the kubelet's --node-ip", underlay)
	}
	link, err := host.LinkAt(index)
	if err != nil {
		return 0, err
	}
	if link.Name == "lo" || link.Kind == "dummy" { // an address that a routing daemon announces
		if link, err = host.Uplink(); err != nil || link.Index == 0 {
			return 1500 - Overhead(underlay), err
		}
	}
	return min(link.MTU, settings.MaxMTU) - Overhead(underlay), nil
}

// ClusterMTU returns the least of the nodes' MTUs. A link drops a frame that is too large
// without a word, so pods could not discover that of a path for themselves.
func ClusterMTU(own, floor int, peers []Peer) int {
	for _, peer := range peers {
		if peer.Published.MTU >= floor {
			own = min(own, peer.Published.MTU)
		}
	}
	return own
}
