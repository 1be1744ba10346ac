package datapath

import (
	"cmp"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// TrustedLinks returns the links by which a packet from a pod may arrive. Firewall rules treat one from any other link as spoofed,
// unless the guard of direct paths has labelled its connection.
func TrustedLinks() []string {
	return []string{node.ClusterBridge, node.UnicastTunnel, node.EncryptedTunnel}
}

// Usage is how far the node uses WireGuard.
type Usage int

// The usages.
const (
	Unused Usage = iota
	// Draining means that it sends nothing that way, and still accepts what peers send until they learn of that.
	Draining
	InUse
)

// State is what a node's network should be.
type State struct {
	Node     string
	Underlay underlay.Endpoint
	Port     uint16 // WEAVE_PORT
	MTU      int    // the pods'
	// Ranges are OwnRanges, and then those in which only old pods have addresses, or only other nodes' new ones.
	Ranges, OwnRanges []netip.Prefix
	Gateways          []netip.Prefix // with the prefix length of their range
	Local             []netip.Prefix // the node's blocks
	Paths             []paths.Path
	// Segment is what ADD would ask of the node.
	Segment           node.Segment
	MasqueradeToLocal bool
	Multicast         config.Multicast

	WireGuard     Usage
	DirectRouting bool
	Relay         bool
	trustsSome    bool // it has trusted subnets
	privateKey    cluster.Key

	Stage         move.Stage
	Old           planner.Old
	localHosts    []netip.Prefix // the node's addresses outside its blocks
	clusterHasOld bool           // some node keeps addresses for another network's pods
}

// sources returns the address from which the node sends to pods, in each family: its gateway, or until it has one, an old one.
func (s State) sources() (addrs []netip.Addr) {
	for _, gateway := range slices.Concat(s.Gateways, s.Old.Gateways) {
		if !cluster.OfFamily(addrs, gateway.Addr().Is6()).IsValid() {
			addrs = append(addrs, gateway.Addr())
		}
	}
	return addrs
}

// AllGateways returns the sources, and then the old gateways.
func (s State) AllGateways() []netip.Addr {
	all := s.sources()
	for _, gateway := range s.Old.Gateways {
		if !slices.Contains(all, gateway.Addr()) {
			all = append(all, gateway.Addr())
		}
	}
	return all
}

// tunnelAddrs are the sources that the node may use: a gateway that is planned, but whose block is not claimed yet, is none.
func (s State) tunnelAddrs() (addresses []netip.Prefix) {
	for _, addr := range s.sources() {
		if s.isOldGateway(addr) || cluster.InAny(s.Local, addr) {
			addresses = append(addresses, cluster.HostPrefix(addr))
		}
	}
	return addresses
}

// segmentOf returns the segment with other subnets, for their iptables chains. It leaves out a family that has no gateway yet.
func (s State) segmentOf(ranges ...netip.Prefix) node.Segment {
	segment := s.Segment
	segment.Gateways = slices.DeleteFunc(slices.Clone(ranges), func(whole netip.Prefix) bool {
		return !slices.ContainsFunc(s.tunnelAddrs(), func(a netip.Prefix) bool { return a.Addr().Is4() == whole.Addr().Is4() })
	})
	return segment
}

// OfferedMTU returns the largest MTU that this node lets the cluster's pods have.
func (s State) OfferedMTU() int { return offeredMTU(s.Underlay.PodMTU, s.Old) }

// offeredMTU is no more than the old pods', which would lose large datagrams from new ones.
func offeredMTU(link int, old planner.Old) int { return min(link, cmp.Or(old.MTU, link)) }

// Tunnel returns the kind of tunnel that the node prefers.
func (s State) Tunnel() paths.Kind {
	if s.WireGuard == InUse {
		return paths.WireGuard
	}
	return paths.VXLAN
}

// switchesLinks reports whether a peer's traffic may move from one link to another, or from one gateway to another.
func (s State) switchesLinks() bool {
	return s.WireGuard != Unused || s.DirectRouting || s.Stage.Beside || s.clusterHasOld || len(s.Ranges) > len(s.OwnRanges)
}

// tunnelLinks returns the tunnels by which other nodes' pods are reached.
func (s State) tunnelLinks() []string {
	if s.WireGuard == Unused {
		return []string{node.UnicastTunnel}
	}
	return []string{node.UnicastTunnel, node.EncryptedTunnel}
}

func newState(c config.Config, f facts, mtu int, usage Usage, all []paths.Path) *State {
	s := &State{
		Node: c.Node, Underlay: *f.underlay, Port: c.Port, MTU: mtu, Paths: all, MasqueradeToLocal: c.MasqueradeToLocal,
		Ranges: slices.Concat(c.Ranges, f.plan.Others), OwnRanges: c.Ranges, Stage: f.plan.Stage, Old: f.plan.Old,
		WireGuard: usage, DirectRouting: c.DirectRouting, Relay: f.self(c.Node).Relay,
		Multicast: c.Multicast, trustsSome: len(c.Encryption.Trusted) > 0, privateKey: f.keys.PrivateKey,
	}
	for _, p := range f.plan.Ranges {
		// While old pods depend on the node, it sends from its old gateway until the block of the new one is claimed.
		if p.Share.Gateway.IsValid() && (len(s.Old.Gateways) == 0 || cluster.InAny(p.Share.Blocks, p.Share.Gateway.Addr())) {
			s.Gateways = append(s.Gateways, p.Share.Gateway)
		}
		s.Local = append(s.Local, p.Share.Blocks...)
		if p.Spare != nil { // keep routing it: an ADD may be taking an address from it
			s.Local = append(s.Local, p.Spare.CIDR)
		}
	}
	s.Local = append(s.Local, s.Old.Blocks...)
	for _, addr := range (cluster.Published{OldAddrs: s.Old.Addrs, Fixed: f.plan.Fixed}).Addresses() {
		if !cluster.InAny(s.Local, addr) && !s.isOldGateway(addr) && cmp.Or(f.plan.Located[addr], c.Node) == c.Node {
			s.localHosts = append(s.localHosts, cluster.HostPrefix(addr))
		}
	}
	s.clusterHasOld = len(s.Old.Addrs) > 0 || slices.ContainsFunc(all, func(p paths.Path) bool { return len(p.Published.OldAddrs) > 0 })
	s.Segment = node.Segment{
		Network: f.installed.NetworkName, Masquerade: f.installed.Masquerade,
		Bridge: node.ClusterBridge, IsGateway: true, BackEnd: c.IPTables,
	}
	var pools []ipam.Pool
	shares := f.plan.Grant()
	for _, share := range shares {
		whole, _ := ipam.NewRange(share.Gateway) // the configuration has been checked
		pools = append(pools, share.Within(whole))
	}
	s.Segment.SetPools(pools, shares)
	return s
}
