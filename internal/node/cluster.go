package node

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// The names of what the agent creates on a cluster's node. They must stay the same across releases.
const (
	ClusterBridge = "weave"
	UnicastTunnel = "weave-vxlan"
	FloodTunnel   = "weave-flood" // a bridge port, for multicast and broadcast
	TunnelTable   = "weave-tunnel"
	PolicyTable   = "weave-policy"

	// A node has these only if it encrypts, or routes directly.
	EncryptedTunnel = "weave-wg"
	EncryptedFlood  = "weave-wgflood" // like FloodTunnel, for the peers behind EncryptedTunnel
	PathsTable      = "weave-paths"
	EncryptionTable = "weave-encryption"
	EncryptionFile  = "/var/lib/weave/encryption.json"

	// It has these only during a move from another network, and while it has old pods.
	MoveTable    = "weave-move"
	OldPodsTable = "weave-old-pods"

	// RouteProtocol marks our routes: ip route show proto 87.
	RouteProtocol = 87
)

// Tunnels returns the names of all the tunnels that a node may have.
func Tunnels() []string { return []string{UnicastTunnel, FloodTunnel, EncryptedTunnel, EncryptedFlood} }

// Tables returns the names of all the nftables tables that a node may have.
func Tables() []string {
	return []string{TunnelTable, PolicyTable, PathsTable, EncryptionTable, MoveTable, OldPodsTable}
}

// SetPools fills in the gateways that the pools need, and the node's blocks for the pools in a cluster's range.
func (s *Segment) SetPools(pools []ipam.Pool, shares grant.Grant) {
	s.Gateways, s.Blocks = nil, nil
	for _, r := range slices.Concat(pools...) {
		known := len(s.Gateways)
		s.AddGateway(r.Subnet, r.Gateway)
		if share, _ := shares.Find(r.Gateway); len(s.Gateways) > known && share.Gateway == s.Gateways[known] {
			s.Blocks = append(s.Blocks, share.Blocks...)
		}
	}
}

// inClusterRange reports whether the gateway's subnet is a cluster's range, of which only some blocks are on this link.
func (s Segment) inClusterRange(gateway netip.Prefix) bool {
	return slices.ContainsFunc(s.Blocks, gateway.Overlaps)
}

// BlockRoute returns the route to one of the node's own blocks.
func BlockRoute(block netip.Prefix, bridge netutil.Link) netutil.Route {
	r := netutil.OnLinkRoute(block)
	r.Link, r.Protocol = bridge.Index, RouteProtocol
	return r
}

// routeBlocks adds the routes to the node's blocks, so that ADD can restore the bridge while the agent is down.
func (n *Node) routeBlocks(bridge netutil.Link, blocks []netip.Prefix) error {
	for _, block := range blocks {
		if err := n.AddRoute(BlockRoute(block, bridge)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// EnsureSourceAddresses adds the gateway addresses to a tunnel, so that the node sends to remote pods from its gateway.
func (n *Node) EnsureSourceAddresses(link netutil.Link, gateways []netip.Prefix) error {
	var wanted []netip.Prefix
	for _, gateway := range gateways {
		wanted = append(wanted, netip.PrefixFrom(gateway.Addr(), gateway.Addr().BitLen()))
	}
	present, err := n.Addresses(link)
	for _, address := range wanted {
		if slices.Contains(present, address) {
			continue
		}
		if address.Addr().Is6() {
			err = errors.Join(err, n.EnsureSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "0"))
		}
		err = errors.Join(err, n.AddAddress(link, address, false))
	}
	for _, address := range present { // only now: with its last address a link loses its routes
		if address.Addr().IsGlobalUnicast() && !slices.Contains(wanted, address) {
			err = errors.Join(err, n.DeleteAddress(link, address))
		}
	}
	return err
}

// OwnAddrs returns the host's own addresses in the ranges.
func (n *Node) OwnAddrs(ranges []netip.Prefix) ([]netip.Addr, error) {
	addrs, err := witness{node: n}.Addrs()
	return slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		return !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(addr) })
	}), err
}

// ForeignPods returns the addresses in the ranges that belong to foreign pods, each with its host veth.
// A foreign pod is one that another plugin attached, and left running.
func (n *Node) ForeignPods(links []netutil.Link, ranges []netip.Prefix) (map[netip.Addr]netutil.Link, error) {
	foreign := map[netip.Addr]netutil.Link{}
	for _, link := range links {
		if _, ours := parseLabel(link.Alias); ours || link.Kind != "veth" {
			continue
		}
		assigned, err := n.PeerAddresses(link)
		if err != nil {
			return nil, err
		}
		for _, h := range assigned {
			if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(h.Addr()) }) {
				foreign[h.Addr()] = link
			}
		}
	}
	return foreign, nil
}
