package datapath

import (
	"iter"
	"net/netip"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// Routed returns the node to which an earlier agent has routed each block.
func Routed(host *node.Node, nodes map[string]*cluster.Node) map[netip.Prefix]string {
	routed := map[netip.Prefix]string{}
	for name, r := range routesToPeers(host, nodes) {
		routed[r.Dst] = name
	}
	return routed
}

func (k *kernel) recall(nodes map[string]*cluster.Node) (kinds map[string]paths.Kind, hasWireGuard bool) {
	plain, _ := k.host.Link(node.UnicastTunnel)
	encrypted, err := k.host.Link(node.EncryptedTunnel)
	kinds = map[string]paths.Kind{}
	for name, r := range routesToPeers(k.host, nodes) {
		switch r.Link {
		case plain.Index:
			kinds[name] = paths.VXLAN
		case encrypted.Index:
			kinds[name] = paths.WireGuard
		default:
			kinds[name] = paths.Direct
		}
	}
	return kinds, err == nil
}

// routesToPeers yields an earlier agent's routes, each with the node that its next hop stands for. It leaves out what it cannot read.
func routesToPeers(host *node.Node, nodes map[string]*cluster.Node) iter.Seq2[string, netutil.Route] {
	return func(yield func(string, netutil.Route) bool) {
		tunnel, err := host.Link(node.UnicastTunnel)
		if err != nil {
			return
		}
		byMAC, macs := map[cluster.MAC]string{}, map[netip.Addr]cluster.MAC{}
		for name := range nodes {
			byMAC[cluster.MAC(vxlan.MAC(name))] = name
		}
		neighbours, _ := host.Neighbours(tunnel)
		for _, n := range neighbours {
			if !n.Forwarding {
				macs[n.Addr] = n.MAC
			}
		}
		routes, _ := host.Routes(func(r netutil.Route) bool { return r.Protocol == node.RouteProtocol && r.Gateway.IsValid() })
		for _, r := range routes {
			mac := macs[r.Gateway]
			if r.Gateway.Is6() {
				mac = cluster.MAC(r.Gateway.AsSlice()[16-len(mac):])
			}
			if name := byMAC[mac]; name != "" && !yield(name, r) {
				return
			}
		}
	}
}
