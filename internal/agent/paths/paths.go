// Package paths decides how each other node is reached, from what the nodes publish and what probes have found. It is pure.
package paths

import (
	"fmt"
	"net/netip"

	"weave-cni/internal/api"
)

// A Kind is a way to carry packets to a peer. Each has a driver under package datapath.
type Kind int

// The kinds of path.
const (
	None Kind = iota
	VXLAN
)

// VXLANPort is the tunnels' UDP port. It must be the same in all releases.
const VXLANPort = 6784

// VXLANOverhead returns the bytes that VXLAN adds to each packet that is sent from or to an underlay address.
func VXLANOverhead(underlay netip.Addr) int {
	if underlay.Is4() {
		return 50
	}
	return 70
}

// A Path is the way to one peer, and how well it works.
type Path struct {
	Peer
	Kind   Kind
	Target Target // zero if there is nothing to probe
	Result
}

// A Target is what to probe. If any field changes, the last result no longer applies.
type Target struct {
	Peer              string
	Underlay, Gateway netip.Addr
	MTU               int
	ProbePort         uint16 // 0 if the peer answers only pings
}

// NoAnswer starts the cause of a path that carries nothing.
const NoAnswer = "no answer through the tunnel"

// A Result is the outcome of a target's last probe.
type Result struct {
	State, Cause string // Cause is empty if State is api.Established
	Lasting      bool   // it has failed several times in a row
	MTU          int    // the largest packet that passes, if that is less than the target's
	Unanswered   bool   // nothing at all passes
	// These qualify Unanswered, as in [cluster.Unanswered].
	Heard, OthersAnswer bool
}

// Probes are the latest results.
type Probes struct {
	Results      map[Target]Result
	Terminations int  // how often an established path has failed
	ReachesAny   bool // some peer has answered lately
}

// Choose returns the path to each peer, for pods with the given MTU.
func Choose(peers []Peer, mtu int, probes Probes) []Path {
	all := make([]Path, len(peers))
	for i, peer := range peers {
		all[i] = choose(peer, mtu, probes)
	}
	return all
}

// choose keeps a path whose probes fail: there is no other to try, and a firewall may drop only the probes.
func choose(peer Peer, mtu int, probes Probes) Path {
	if !peer.Addr.IsValid() {
		return Path{Peer: peer, Result: Result{State: api.Failed, Cause: "its Node has no address in this node's family"}}
	}
	path := Path{Peer: peer, Kind: VXLAN, Result: Result{State: api.Pending}}
	gateway := peer.gateway()
	if !gateway.IsValid() {
		path.Cause = "its agent has not claimed a block and a gateway yet"
		return path
	}
	path.Target, path.Cause = Target{peer.Name, peer.Addr, gateway, mtu, peer.Published.ProbePort}, "not probed yet"
	return path.Probed(probes)
}

// Probed returns the path with the latest result of its target, if there is one.
func (p Path) Probed(probes Probes) Path {
	if result, probed := probes.Results[p.Target]; probed {
		p.Result = result
		p.OthersAnswer = p.OthersAnswer && probes.ReachesAny // in a large cluster the result may be minutes old
	}
	// A block in one direction fails the probes of both ends. The end that it lies towards does not hear the other's.
	const oneWay = "%s, which is blocked in one direction: UDP %d is dropped from %s to %s, and passes the other way"
	switch {
	case !p.Unanswered || p.Heard == p.SaysOfUs.Heard:
	case p.Heard:
		p.Cause = fmt.Sprintf(oneWay, NoAnswer, VXLANPort, "this node", p.Name)
	default:
		p.Cause = fmt.Sprintf(oneWay, NoAnswer, VXLANPort, p.Name, "this node")
	}
	return p
}
