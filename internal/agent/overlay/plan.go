// Package overlay joins the nodes. Unicast is routed into one VXLAN device; multicast and
// broadcast are bridged into another, which copies them to every node. So the kernel's
// state grows with nodes and blocks, never with pods, and ARP stays on its node.
package overlay

import (
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// Port is the tunnels' UDP port. It, the VNIs and [MAC] must be the same in all releases.
const Port = 6784

const (
	unicastVNI = 6784
	floodVNI   = 6785
)

// A Peer is another node.
type Peer struct {
	*cluster.Node
	Addr   netip.Addr // on the underlay; it may have none in our family
	Blocks []netip.Prefix
}

// Peers returns the other nodes in order of name, with their blocks in the ranges.
func Peers(self string, underlay netip.Addr, ranges []netip.Prefix, nodes map[string]*cluster.Node, blocks []*cluster.Block) []Peer {
	owned := make(map[string][]netip.Prefix, len(nodes))
	for _, b := range blocks {
		if slices.Contains(ranges, b.Range) {
			owned[b.Node] = append(owned[b.Node], b.CIDR)
		}
	}
	peers := make([]Peer, 0, len(nodes))
	for name, n := range nodes {
		// A Node with our address is what is left of an earlier machine.
		if addr := n.Underlay(underlay.Is6()); name != self && addr != underlay {
			slices.SortFunc(owned[name], netip.Prefix.Compare)
			peers = append(peers, Peer{n, addr, owned[name]})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return strings.Compare(a.Name, b.Name) })
	return peers
}

// MAC returns that of a node's unicast tunnel. It follows from the name, which is unique even among clones.
func MAC(nodeName string) net.HardwareAddr { return deviceMAC(nodeName, node.UnicastTunnel) }

func deviceMAC(nodeName, device string) net.HardwareAddr {
	const local, multicast = 0x02, 0x01
	sum := sha256.Sum256([]byte(device + "\x00" + nodeName))
	sum[0] = sum[0]&^multicast | local
	return sum[:6]
}

// Overhead returns what the tunnel adds to each packet on an underlay.
func Overhead(underlay netip.Addr) int {
	if underlay.Is4() {
		return 50
	}
	return 70
}

// entries is the part of the kernel's state that grows with the cluster.
type entries struct {
	routes     map[netutil.Route]bool
	neighbours map[netutil.Neighbour]bool
}

// planEntries is pure.
func planEntries(s State, d devices) entries {
	e := entries{map[netutil.Route]bool{}, map[netutil.Neighbour]bool{}}
	for _, whole := range s.Ranges {
		// Without it, a packet for nobody's block would leave by the default route.
		e.routes[netutil.Route{Dst: whole, Refuses: true, Protocol: node.RouteProtocol, Metric: refusalMetric}] = true
	}
	for _, block := range s.Local {
		e.routes[withMetric(node.BlockRoute(block, d.bridge))] = true
	}
	for _, peer := range s.Peers {
		if !peer.Addr.IsValid() || len(peer.Blocks) == 0 {
			continue
		}
		mac := [6]byte(MAC(peer.Name))
		e.neighbours[netutil.Neighbour{Link: d.unicast.Index, MAC: mac, Addr: peer.Addr, Forwarding: true}] = true
		e.neighbours[netutil.Neighbour{Link: d.flood.Index, Addr: peer.Addr, Forwarding: true}] = true
		for _, block := range peer.Blocks {
			// The next hop only names a neighbour entry. For IPv4 it is in the peer's lowest block, so it is unique.
			hop := peer.Blocks[0].Addr().Next()
			if block.Addr().Is6() {
				hop = netip.AddrFrom16([16]byte(append([]byte{0xfe, 0x80, 9: 0}, mac[:]...)))
			}
			e.neighbours[netutil.Neighbour{Link: d.unicast.Index, MAC: mac, Addr: hop}] = true
			e.routes[withMetric(netutil.Route{Dst: block, Gateway: hop, OnLink: hop.Is4(), Link: d.unicast.Index, Protocol: node.RouteProtocol})] = true
		}
	}
	return e
}

// refusalMetric is behind that of a block which is the whole range.
const refusalMetric = 2048

// withMetric fills in the kernel's default, so that the route equals what is read back.
func withMetric(r netutil.Route) netutil.Route {
	if r.Dst.Addr().Is6() {
		r.Metric = 1024
	}
	return r
}
