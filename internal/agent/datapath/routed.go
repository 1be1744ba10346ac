package datapath

import (
	"net/netip"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// Routed returns the node to which an earlier agent has routed each block. It leaves out what it cannot read.
func Routed(host *node.Node, nodes map[string]*cluster.Node) map[netip.Prefix]string {
	tunnel, err := host.Link(node.UnicastTunnel)
	if err != nil {
		return nil
	}
	byMAC, byHop, routed := map[[6]byte]string{}, map[netip.Addr]string{}, map[netip.Prefix]string{}
	for name := range nodes {
		byMAC[[6]byte(vxlan.MAC(name))] = name
	}
	neighbours, _ := host.Neighbours(tunnel)
	for _, n := range neighbours {
		if !n.Forwarding {
			byHop[n.Addr] = byMAC[n.MAC]
		}
	}
	routes, _ := host.Routes(func(r netutil.Route) bool { return r.Protocol == node.RouteProtocol && r.Link == tunnel.Index })
	for _, r := range routes {
		if name := byHop[r.Gateway]; name != "" {
			routed[r.Dst] = name
		}
	}
	return routed
}
