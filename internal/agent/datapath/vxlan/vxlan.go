// Package vxlan is the driver of VXLAN paths. Unicast is routed into one device; multicast and broadcast are bridged
// into another, which copies them to every node. So the kernel's state grows with nodes and blocks, never with pods,
// and ARP stays on its node.
package vxlan

import (
	"crypto/sha256"
	"errors"
	"net"
	"net/netip"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// The VNIs, and [MAC], must be the same in all releases.
const (
	unicastVNI = 6784
	floodVNI   = 6785
)

// probePort is the TCP port of a gateway that other nodes probe.
const probePort = 6785

// Config is this node's end of the tunnels.
type Config struct {
	Node     string
	Underlay netip.Addr
	MTU      int
	Ranges   []netip.Prefix
	Gateways []netip.Prefix
}

// Links are the indexes of the two devices.
type Links struct{ Unicast, Flood int }

// A Driver makes the devices and the nftables tables that guard them. It is not safe for concurrent use.
type Driver struct {
	host     *node.Node
	features nft.Features
	filter   *nft.Keeper
	tracking tracking
}

// NewDriver returns a driver, and does not touch the kernel.
func NewDriver(host *node.Node, features nft.Features) *Driver {
	return &Driver{host, features, nft.NewKeeper(node.TunnelTable, features), tracking{tracked: !features.NoTrack}}
}

// MAC returns the MAC of a node's unicast device: a hash of the node's name, which is unique even among cloned machines.
func MAC(nodeName string) net.HardwareAddr { return deviceMAC(nodeName, node.UnicastTunnel) }

func deviceMAC(nodeName, device string) net.HardwareAddr {
	const local, multicast = 0x02, 0x01
	sum := sha256.Sum256([]byte(device + "\x00" + nodeName))
	sum[0] = sum[0]&^multicast | local
	return sum[:6]
}

// Entries returns the routes, neighbours and forwarding entries that lead to a peer's blocks.
func (l Links) Entries(peer paths.Peer) (routes []netutil.Route, neighbours []netutil.Neighbour) {
	if len(peer.Blocks) == 0 {
		return nil, nil
	}
	mac := [6]byte(MAC(peer.Name))
	neighbours = []netutil.Neighbour{
		{Link: l.Unicast, MAC: mac, Addr: peer.Addr, Forwarding: true},
		{Link: l.Flood, Addr: peer.Addr, Forwarding: true},
	}
	for _, block := range peer.Blocks {
		// The next hop only names a neighbour entry, so any address will do that is unique to the peer:
		// for IPv4 one in its lowest block, and for IPv6 a link-local one made from its MAC.
		hop := peer.Blocks[0].Addr().Next()
		if block.Addr().Is6() {
			hop = netip.AddrFrom16([16]byte(append([]byte{0xfe, 0x80, 9: 0}, mac[:]...)))
		}
		neighbours = append(neighbours, netutil.Neighbour{Link: l.Unicast, MAC: mac, Addr: hop})
		routes = append(routes, netutil.Route{Dst: block, Gateway: hop, OnLink: hop.Is4(), Link: l.Unicast})
	}
	return routes, neighbours
}

// Neighbours returns the neighbours and forwarding entries that the kernel has on the devices.
func (d *Driver) Neighbours(l Links) ([]netutil.Neighbour, error) {
	unicast, unicastErr := d.host.Neighbours(netutil.Link{Index: l.Unicast, Name: node.UnicastTunnel})
	flood, floodErr := d.host.Neighbours(netutil.Link{Index: l.Flood, Name: node.FloodTunnel})
	return append(unicast, flood...), errors.Join(unicastErr, floodErr)
}
