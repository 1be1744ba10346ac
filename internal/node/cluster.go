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

// What the agent makes on a cluster's node. These names outlive the binary too.
const (
	ClusterBridge = "weave"
	UnicastTunnel = "weave-vxlan"
	FloodTunnel   = "weave-flood" // a port of the bridge, for multicast and broadcast
	TunnelTable   = "weave-tunnel"
	PolicyTable   = "weave-policy"
	// RouteProtocol marks our routes: ip route show proto 87.
	RouteProtocol = 87
)

// SetPools fills in the gateways that the pools need, and the blocks of those that are a cluster's.
func (s *Segment) SetPools(pools []ipam.Pool, shares grant.Grant) {
	s.Gateways, s.Blocks = nil, nil
	for _, r := range slices.Concat(pools...) {
		gateway := netip.PrefixFrom(r.Gateway, r.Subnet.Bits())
		if slices.Contains(s.Gateways, gateway) {
			continue
		}
		s.Gateways = append(s.Gateways, gateway)
		if share, _ := shares.Find(r.Gateway); share.Gateway == gateway {
			s.Blocks = append(s.Blocks, share.Blocks...)
		}
	}
}

// shared reports whether the gateway's subnet is a cluster's range, of which only some blocks are on this link.
func (s Segment) shared(gateway netip.Prefix) bool {
	return slices.ContainsFunc(s.Blocks, gateway.Overlaps)
}

// BlockRoute leads to a block of the node's own.
func BlockRoute(block netip.Prefix, bridge netutil.Link) netutil.Route {
	r := netutil.OnLinkRoute(block)
	r.Link, r.Protocol = bridge.Index, RouteProtocol
	return r
}

// routeBlocks lets ADD bring a bridge back while the agent is down.
func (n *Node) routeBlocks(bridge netutil.Link, blocks []netip.Prefix) error {
	for _, block := range blocks {
		if err := n.AddRoute(BlockRoute(block, bridge)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// ForeignPods returns the addresses in the ranges that pods hold behind veths that are not
// our ports, and the host's end of each. They are what an earlier network has left running.
func (n *Node) ForeignPods(links []netutil.Link, ranges []netip.Prefix) (map[netip.Addr]netutil.Link, error) {
	foreign := map[netip.Addr]netutil.Link{}
	for _, link := range links {
		if _, ours := parseLabel(link.Alias); ours || link.Kind != "veth" {
			continue
		}
		held, err := n.PeerAddresses(link)
		if err != nil {
			return nil, err
		}
		for _, h := range held {
			if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(h.Addr()) }) {
				foreign[h.Addr()] = link
			}
		}
	}
	return foreign, nil
}
