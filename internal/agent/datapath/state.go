package datapath

import (
	"net/netip"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/paths"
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
	Ranges   []netip.Prefix
	Gateways []netip.Prefix // with the prefix length of their range
	Local    []netip.Prefix // the node's blocks
	Paths    []paths.Path
	// Segment is what ADD would ask of the node.
	Segment           node.Segment
	MasqueradeToLocal bool

	WireGuard     Usage
	DirectRouting bool
	Relay         bool
	trustsSome    bool // it has trusted subnets
	privateKey    cluster.Key
}

// Tunnel returns the kind of tunnel that the node prefers.
func (s State) Tunnel() paths.Kind {
	if s.WireGuard == InUse {
		return paths.WireGuard
	}
	return paths.VXLAN
}

// switchesLinks reports whether a peer's traffic may move from one link to another.
func (s State) switchesLinks() bool { return s.WireGuard != Unused || s.DirectRouting }

// tunnelLinks returns the tunnels by which other nodes' pods are reached.
func (s State) tunnelLinks() []string {
	if s.WireGuard == Unused {
		return []string{node.UnicastTunnel}
	}
	return []string{node.UnicastTunnel, node.EncryptedTunnel}
}

func newState(c config.Config, f facts, mtu int, usage Usage, all []paths.Path) *State {
	s := &State{
		Node: c.Node, Underlay: *f.underlay, Port: c.Port, MTU: mtu, Ranges: c.Ranges, Paths: all, MasqueradeToLocal: c.MasqueradeToLocal,
		WireGuard: usage, DirectRouting: c.DirectRouting, Relay: f.self(c.Node).Relay,
		trustsSome: len(c.Encryption.Trusted) > 0, privateKey: f.keys.PrivateKey,
	}
	for _, p := range f.plan.Ranges {
		if p.Share.Gateway.IsValid() {
			s.Gateways = append(s.Gateways, p.Share.Gateway)
		}
		s.Local = append(s.Local, p.Share.Blocks...)
		if p.Spare != nil { // keep routing it: an ADD may be taking an address from it
			s.Local = append(s.Local, p.Spare.CIDR)
		}
	}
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
