package paths

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// Self is this node.
type Self struct {
	Name       string
	Addr       netip.Addr
	Port       uint16              // WEAVE_PORT
	MTU        int                 // the pods'
	Encryption *cluster.Encryption // nil if it has no key
	// Preshared returns the key that it shares with a peer, or zero. It is called once for each key that the peer publishes.
	Preshared func(peer string, theirs *cluster.Encryption) cluster.Key
	Subnets   []netip.Prefix // those of its link, if it routes directly
	Detours   []string       // as its Node has them
}

// protection is what the settings of two nodes make of their traffic.
type protection int

const (
	clearByDefault protection = iota // one has no key, and the other accepts that
	clearByTrust
	preferred // both have keys, and both accept the clear
	required
)

// protectionOf gives the same answer on every node. A peer's word can tighten it, but never loosen what the other requires.
func protectionOf(ours *cluster.Encryption, addr netip.Addr, peer Peer) protection {
	switch theirs := peer.Published.Encryption; {
	case ours.Requires(addr, peer.Addr) || theirs.Requires(addr, peer.Addr):
		return required
	case ours.Trusts(addr, peer.Addr) && theirs.Trusts(addr, peer.Addr):
		return clearByTrust
	case ours.IsOn() && theirs.IsOn():
		return preferred
	}
	return clearByDefault
}

// AnyRequires reports whether some peer would refuse the node's traffic in the clear.
func AnyRequires(self netip.Addr, peers []Peer) bool {
	return slices.ContainsFunc(peers, func(p Peer) bool { return p.Published.Encryption.Requires(self, p.Addr) })
}

// allowedPath returns the tunnel that the settings ask for. It keeps a tunnel whose probes fail: a firewall may drop only the probes.
// With keepClear, a pair that is to be encrypted but need not be goes on in the clear.
func allowedPath(self Self, peer Peer, preshared cluster.Key, keepClear bool) Path {
	if !peer.Addr.IsValid() {
		return refused(peer, "its Node has no address in this node's family")
	}
	level := protectionOf(self.Encryption, self.Addr, peer)
	path := Path{Peer: peer, Result: Result{State: api.Pending}, trusted: level == clearByTrust}
	path.Kind, path.Preshared = VXLAN, preshared
	path.MayBeDirect = level != required && peer.Published.DirectMAC != cluster.MAC{} && peer.IsIn(self.Subnets)
	switch {
	case level == preferred && keepClear:
		path.Note, path.awaitsHandshake = api.NotEncrypted+" yet: "+obstacle(self, peer, preshared), true
	case level >= preferred && preshared.IsZero():
		path = refused(peer, obstacle(self, peer, preshared))
		if !peer.hasPublished() {
			path.State = api.Pending
		}
	case level >= preferred:
		path.Kind = WireGuard
	case level == clearByDefault && self.Encryption.IsOn() && !self.Encryption.Trusts(self.Addr, peer.Addr):
		path.Note = api.NotEncrypted + ": " + obstacle(self, peer, preshared)
	}
	if path.Kind == VXLAN && peer.hasPublished() && peer.Port() != self.Port {
		path.Kind, path.MayBeDirect, path.State = None, false, api.Failed
		path.Cause = fmt.Sprintf("its WEAVE_PORT is %d, and this node's is %d; give all nodes the same", peer.Port(), self.Port)
	}
	return path
}

func refused(peer Peer, cause string) Path {
	return Path{Peer: peer, Result: Result{State: api.Failed, Cause: cause}}
}

// obstacle says what keeps a pair from being encrypted.
func obstacle(self Self, peer Peer, preshared cluster.Key) string {
	switch theirs := peer.Published.Encryption; {
	case self.Encryption == nil:
		return "it requires encryption, and this node has none; give this node its WEAVE_PASSWORD"
	case !peer.hasPublished():
		return "its agent has not published a key yet"
	case theirs == nil || (!theirs.IsOn() && !preshared.IsZero()):
		return "the peer has no encryption: it has no WEAVE_PASSWORD, has WEAVE_ENCRYPTION=off, or is of an earlier release"
	case preshared.IsZero():
		return api.WrongPassword + ": the two nodes have none in common; give both the same WEAVE_PASSWORD, " +
			"or the old one as WEAVE_PREVIOUS_PASSWORD"
	}
	return fmt.Sprintf("there has been no handshake; if that lasts, a firewall drops UDP %d", peer.Port())
}
