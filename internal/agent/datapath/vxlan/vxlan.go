// Package vxlan is the driver of VXLAN paths. Unicast is routed into one device; multicast and broadcast are bridged
// into another, which copies them to a group's nodes or to all. So the kernel's state grows with nodes, blocks and groups,
// never with pods, and ARP stays on its node.
package vxlan

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// The VNIs, and [MAC], must be the same in all releases.
const (
	unicastVNI        = 6784
	floodVNI          = 6785
	encryptedFloodVNI = 6786
)

// VNIs returns all of ours.
func VNIs() []uint32 { return []uint32{unicastVNI, floodVNI, encryptedFloodVNI} }

func hasVNI(vni uint32) nft.Step {
	return nft.Is(nft.VNI, string(binary.BigEndian.AppendUint32(nil, vni<<8)))
}

// OwnVNIs returns a match for each of ours.
func OwnVNIs() (matches []nft.Step) {
	for _, vni := range VNIs() {
		matches = append(matches, hasVNI(vni))
	}
	return matches
}

// OfOthers matches the VXLAN packets to a port that are another network's.
func OfOthers(port uint16) nft.Rule {
	rule := nft.ToUDPPort(port)
	for _, ours := range OwnVNIs() {
		rule = append(rule, nft.Not(ours))
	}
	return rule
}

// ProbePort is the TCP port of a gateway that other nodes probe.
const ProbePort = 6785

// Config is this node's end of the tunnels.
type Config struct {
	Node     string
	Underlay netip.Addr
	Port     uint16
	// ListenPort is another than Port while Weave Net holds that. Its packets must then pass the filter untouched.
	ListenPort uint16
	MTU        int
	Ranges     []netip.Prefix
	Gateways   []netip.Prefix
	// OldGateways are those that the node keeps for old pods.
	OldGateways []netip.Prefix
	// Encrypted asks for a second flood device, whose packets go from gateway to gateway, and so through WireGuard.
	Encrypted bool
	Multicast Multicast
}

// floodGateway returns the address of that device, or zero if there is to be none.
// An old gateway comes first: peers drop what comes from a new one until they have learnt of it.
func (c Config) floodGateway() netip.Addr {
	all := slices.Concat(c.OldGateways, c.Gateways)
	if i := slices.IndexFunc(all, func(g netip.Prefix) bool { return g.Addr().Is6() == IPv6Only(c.Ranges) }); i >= 0 && c.Encrypted {
		return all[i].Addr()
	}
	return netip.Addr{}
}

// IPv6Only reports whether the encrypted flood must use the gateways of that family. It has the larger headers.
func IPv6Only(ranges []netip.Prefix) bool {
	return len(ranges) > 0 && !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() })
}

// Links are the indexes of the devices. EncryptedFlood may be 0.
type Links struct {
	Unicast, Flood, EncryptedFlood int
	IPv6Only                       bool // as in [IPv6Only]
}

// A Driver makes the devices and the nftables tables that guard them. It is not safe for concurrent use.
type Driver struct {
	host     *node.Node
	features nft.Features
	filter   *nft.Keeper
	tracking tracking

	// What the tables were last made from.
	config Config
	inet   nft.Table
	groups Groups

	rebuilt bool // the filter or the flood device has been, since serial last grew
	serial  int
}

// NewDriver returns a driver, and does not touch the kernel.
func NewDriver(host *node.Node, features nft.Features) *Driver {
	return &Driver{
		host: host, features: features, filter: nft.NewKeeper(node.TunnelTable, features), tracking: tracking{tracked: !features.NoTrack},
	}
}

// MAC returns the MAC of a node's unicast device: a hash of the node's name, which is unique even among cloned machines.
func MAC(nodeName string) net.HardwareAddr { return deviceMAC(nodeName, node.UnicastTunnel) }

func deviceMAC(nodeName, device string) net.HardwareAddr {
	const local, multicast = 0x02, 0x01
	sum := sha256.Sum256([]byte(device + "\x00" + nodeName))
	sum[0] = sum[0]&^multicast | local
	return sum[:6]
}

// NextHop returns the gateway of the routes to a peer's blocks in one family. It only names a neighbour entry, so any address
// will do that is unique to the peer: for IPv4 one in its lowest block, and for IPv6 a link-local one that ends in its MAC.
func NextHop(peer paths.Peer, ipv6 bool) netip.Addr {
	if ipv6 {
		return netip.AddrFrom16([16]byte(append([]byte{0xfe, 0x80, 9: 0}, MAC(peer.Name)...)))
	}
	if peer.Hop.IsValid() {
		return peer.Hop
	}
	return peer.Blocks[0].Addr().Next()
}

// Neighbours returns the neighbours and forwarding entries for a peer. It keeps its next hops on the unicast device whatever its
// path is: they cost nothing, and tell the next agent whose routes are whose.
func (l Links) Neighbours(path paths.Path) (neighbours []netutil.Neighbour) {
	destinations := path.Destinations()
	if len(destinations) == 0 || path.Kind == paths.None {
		return nil
	}
	mac := [6]byte(MAC(path.Name))
	for _, ipv6 := range []bool{false, true} {
		if slices.ContainsFunc(destinations, func(p netip.Prefix) bool { return p.Addr().Is6() == ipv6 }) {
			neighbours = append(neighbours, netutil.Neighbour{Link: l.Unicast, MAC: mac, Addr: NextHop(path.Peer, ipv6)})
		}
	}
	if path.Kind.IsClear() {
		neighbours = append(neighbours, netutil.Neighbour{Link: l.Unicast, MAC: mac, Addr: path.Addr, Forwarding: true})
	}
	if peer, floods := FloodPeer(path, l.IPv6Only); floods && l.Of(peer.Tunnel) != 0 {
		neighbours = append(neighbours, netutil.Neighbour{Link: l.Of(peer.Tunnel), Addr: peer.Addr, Forwarding: true})
	}
	return neighbours
}

// Of returns the index of a flood device, or 0.
func (l Links) Of(tunnel multicast.Tunnel) int {
	return [...]int{multicast.Clear: l.Flood, multicast.Encrypted: l.EncryptedFlood}[tunnel]
}

// FloodPeer returns the way by which multicast and broadcast reach a peer, if there is one.
func FloodPeer(path paths.Path, ipv6Only bool) (peer multicast.Peer, floods bool) {
	switch {
	case len(path.Blocks)+len(path.Hosts) == 0 || path.Kind == paths.None:
		return peer, false
	case path.Kind.IsClear():
		return multicast.Peer{Node: path.Node, Tunnel: multicast.Clear, Addr: path.Addr}, true
	}
	gateway := cluster.OfFamily(path.Gateways(), ipv6Only)
	return multicast.Peer{Node: path.Node, Tunnel: multicast.Encrypted, Addr: gateway}, gateway.IsValid()
}

// ReadNeighbours returns the neighbours and forwarding entries that the kernel has on the devices.
func (d *Driver) ReadNeighbours(l Links) (all []netutil.Neighbour, err error) {
	indexes := map[string]int{node.UnicastTunnel: l.Unicast, node.FloodTunnel: l.Flood, node.EncryptedFlood: l.EncryptedFlood}
	for name, index := range indexes {
		if index != 0 {
			neighbours, readErr := d.host.Neighbours(netutil.Link{Index: index, Name: name})
			all, err = append(all, neighbours...), errors.Join(err, readErr)
		}
	}
	return all, err
}
