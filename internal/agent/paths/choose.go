package paths

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// Findings are what is known of the paths as they are.
type Findings struct {
	Probes
	Link     LinkProbes
	Sessions map[cluster.Key]Session // by public key; nil unless they have just been read
}

// A Chooser chooses paths, and remembers enough to keep them from flapping. It is not safe for concurrent use.
type Chooser struct {
	peers map[string]*memory
	// What an earlier agent had chosen. A restart must change no path.
	earlier map[string]Kind
}

// A memory is what a chooser keeps of one peer.
type memory struct {
	target Target // of the last choice
	kind   Kind
	// inClear means that pods' traffic is flowing in the clear. Where encryption is optional that lasts until the first handshake,
	// and never starts again while both have keys: whoever can block a port must not be able to turn encryption off.
	inClear bool

	published *cluster.Encryption // that preshared was derived from
	preshared cluster.Key
	entry     entry
	// These say whether the short way fails: WireGuard's with no relay, and the link with no tunnel.
	wireGuard, link damper
}

// NewChooser takes the kind of path that the kernel has to each peer.
func NewChooser(earlier map[string]Kind) *Chooser {
	return &Chooser{peers: map[string]*memory{}, earlier: earlier}
}

// Choose returns the path to each peer.
func (c *Chooser) Choose(now time.Time, self Self, peers []Peer, found Findings) []Path {
	all, attempts := make([]Path, len(peers)), maxAttempts
	for i, peer := range peers {
		m := c.recall(self, peer)
		m.follow(self, peer, found.Sessions)
		all[i] = allowedPath(self, peer, m.preshared, m.inClear && m.entry.handshake.IsZero())
		m.chooseDirect(now, &all[i], found.Link, self.Name)
		needsHandshake := m.judgeWireGuard(now, &all[i], found.Results[m.target])
		if needsHandshake && found.Sessions != nil && attempts > 0 && m.attempt(now, self, peer) {
			attempts--
		}
	}
	relays := findRelays(self, all, c.peers, found.Probes)
	for i := range all {
		all[i].Via, all[i].Urgent = relays.choose(all[i]), len(relays.usable) > 0 && !all[i].Preshared.IsZero()
		all[i] = c.peers[all[i].Name].settle(self, all[i]).Probed(found.Probes)
	}
	c.earlier = nil
	if len(c.peers) > len(peers) {
		c.forgetAllBut(peers)
	}
	return all
}

func (c *Chooser) recall(self Self, peer Peer) *memory {
	m := c.peers[peer.Name]
	if m == nil {
		kind := c.earlier[peer.Name]
		m = &memory{kind: kind, inClear: kind.IsClear(), link: damper{down: kind != Direct}}
		if kind == WireGuard && lists(self.Detours, peer.Name) {
			m.wireGuard = damper{down: true, hold: minHold}
		}
		c.peers[peer.Name] = m
	}
	return m
}

func (c *Chooser) forgetAllBut(peers []Peer) {
	kept := make(map[string]*memory, len(peers))
	for _, peer := range peers {
		kept[peer.Name] = c.peers[peer.Name]
	}
	c.peers = kept
}

// follow takes in what the peer has published, and what its WireGuard entry has seen.
func (m *memory) follow(self Self, peer Peer, sessions map[cluster.Key]Session) {
	theirs := peer.Published.Encryption
	if self.Encryption == nil || theirs == nil || !peer.Addr.IsValid() {
		m.published, m.preshared, m.entry = nil, cluster.Key{}, entry{}
		return
	}
	if m.published == nil || m.published.PublicKey != theirs.PublicKey {
		m.entry = entry{}
	}
	if m.published == nil || m.published.PublicKey != theirs.PublicKey || !slices.Equal(m.published.Proofs, theirs.Proofs) {
		m.preshared = self.Preshared(peer.Name, theirs)
	}
	m.published = theirs
	m.entry.follow(peer, sessions)
}

// settle completes a path whose way has been chosen, and remembers it.
func (m *memory) settle(self Self, path Path) Path {
	switches := m.target.switches
	if path.Kind != m.kind || path.Via != m.target.Via {
		switches++
	}
	path.Address = netip.AddrPortFrom(path.Addr, VXLAN.Port(path.Port()))
	if !path.Preshared.IsZero() {
		path.Endpoint, path.Attempt, path.BehindNAT = m.entry.endpoint, m.entry.attempts, m.entry.behindNAT
	}
	if path.Kind == WireGuard || (path.Kind == None && self.Encryption != nil) {
		path.Address = cmp.Or(m.entry.heardAt, netip.AddrPortFrom(path.Addr, path.Port()))
	}
	switch gateway := path.gateway(); {
	case path.Kind == None:
	case !gateway.IsValid():
		path.Cause = "its agent has not claimed a block and a gateway yet"
	default:
		path.State, path.Cause = api.Pending, "not probed yet"
		path.Target = Target{
			Peer: path.Name, Underlay: path.Addr, Gateway: gateway, MTU: self.MTU, ProbePort: path.Published.ProbePort,
			Kind: path.Kind, Port: path.Kind.Port(path.Port()), Via: path.Via, switches: switches,
		}
	}
	m.kind, m.target = path.Kind, path.Target
	m.target.Via, m.target.switches = path.Via, switches // even if there is nothing to probe
	m.inClear = path.Kind.IsClear() && path.Target.Gateway.IsValid()
	return path
}
