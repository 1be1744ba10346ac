package policy

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// owners say which node decides who holds an address: the one to which the packets go.
type owners struct{ cluster.Owners }

func (w *World) owners() owners { return owners{cluster.NewOwners(w.Ranges, w.AllBlocks, w.Located)} }

// holders returns the Pod that lists each address, or nil if two do. In a block, only the Pods of its owner count.
// The exception is a Pod on this node, which an earlier network may have attached: it counts if none of the owner's does.
func (o owners) holders(self string, pods []*cluster.Pod) map[netip.Addr]*cluster.Pod {
	holders, foreign := make(map[netip.Addr]*cluster.Pod, len(pods)), map[netip.Addr]*cluster.Pod{}
	for _, pod := range pods {
		for _, addr := range pod.Addrs {
			switch owner := o.Of(addr); {
			case pod.HostNetwork:
			case owner == "" || owner == pod.Node:
				addHolder(holders, addr, pod)
			case pod.Node == self:
				addHolder(foreign, addr, pod)
			}
		}
	}
	for addr, pod := range foreign {
		if _, listed := holders[addr]; !listed {
			holders[addr] = pod
		}
	}
	return holders
}

func addHolder(holders map[netip.Addr]*cluster.Pod, addr netip.Addr, pod *cluster.Pod) {
	if _, listed := holders[addr]; listed {
		pod = nil
	}
	holders[addr] = pod
}

// gateways returns the Node that sends from each gateway address.
func (o owners) gateways(nodes map[string]*cluster.Node) map[netip.Addr]*cluster.Node {
	gateways := make(map[netip.Addr]*cluster.Node, len(nodes))
	for _, n := range nodes {
		for _, gateway := range n.Published.Gateways {
			if o.Of(gateway) == n.Name {
				gateways[gateway] = n
			}
		}
	}
	return gateways
}

// withReported gives Pods the addresses that their own nodes have reported, beside those in their status.
func withReported(pods []*cluster.Pod, reports []*cluster.Report) []*cluster.Pod {
	type podOnNode struct{ uid, node string }
	reported := map[podOnNode][]netip.Addr{}
	for _, report := range reports {
		for _, pod := range report.Pods {
			reported[podOnNode{pod.UID, report.Node}] = pod.Addrs
		}
	}
	if len(reported) == 0 {
		return pods
	}
	pods = slices.Clone(pods)
	for i, pod := range pods {
		for _, addr := range reported[podOnNode{pod.UID, pod.Node}] {
			if !slices.Contains(pods[i].Addrs, addr) {
				pods[i] = new(*pods[i])
				pods[i].Addrs = append(slices.Clip(pods[i].Addrs), addr)
			}
		}
	}
	return pods
}
