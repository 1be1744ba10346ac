package paths

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
)

const (
	// An attempt has attemptTimeout to bring a handshake. WireGuard goes on trying by itself, so failed ones are repeated ever more seldom.
	attemptTimeout, maxAttemptInterval = 4 * time.Second, time.Minute
	// maxAttempts bounds those of one choice, since the kernel takes milliseconds to remove an entry.
	maxAttempts = 4
)

// A Session is what WireGuard tells of a peer.
type Session struct {
	Endpoint  netip.AddrPort // where its packets last came from, or else where it was said to be
	Handshake time.Time      // zero if there has been none
	Received  int64          // bytes
}

// An entry is what a chooser keeps of a peer's entry in WireGuard.
//
// WireGuard takes an address from one peer only, so while a pair is relayed no probe can go the short way. A handshake can, and it
// takes a packet in each direction. An attempt drops the session, to force one. That is also the quick way to a peer that has
// lost its session, which WireGuard notices only after 15 s.
type entry struct {
	nodeAddr  netip.AddrPort // the Node's address and port, from which endpoint began
	endpoint  netip.AddrPort
	heardAt   netip.AddrPort // where its packets came from at the last handshake
	behindNAT bool
	handshake time.Time
	received  int64
	receiving bool // since the reading before

	attempts, failures int // failures counts the latest attempts that have brought no handshake
	attemptedAt        time.Time
}

func (e *entry) follow(peer Peer, sessions map[cluster.Key]Session) {
	if nodeAddr := netip.AddrPortFrom(peer.Addr, peer.Port()); nodeAddr != e.nodeAddr {
		e.nodeAddr, e.endpoint, e.heardAt = nodeAddr, nodeAddr, netip.AddrPort{}
	}
	session, known := sessions[peer.Published.Encryption.PublicKey]
	if !known {
		return
	}
	e.handshake, e.received, e.receiving = session.Handshake, session.Received, session.Received > e.received
	if !session.Handshake.IsZero() {
		e.heardAt = session.Endpoint
		e.behindNAT = session.Endpoint.Port() != peer.Port() || !slices.Contains(peer.Addrs, session.Endpoint.Addr())
	}
}

func (e *entry) attemptSucceeded() bool {
	return !e.attemptedAt.IsZero() && e.handshake.After(e.attemptedAt)
}

// judgeWireGuard decides whether the short way is down, from the last result of the path's probes, and whether to force a handshake.
func (m *memory) judgeWireGuard(now time.Time, path *Path, last Result) (needsHandshake bool) {
	switch {
	case path.Kind != WireGuard:
		m.wireGuard = damper{}
		return path.awaitsHandshake && !path.Preshared.IsZero()
	case m.kind != WireGuard: // so last is another path's
	case m.target.Via != "":
		needsHandshake = m.judgeByHandshakes(now, last)
	default:
		needsHandshake = m.judgeByProbes(now, last) && !path.Silent
	}
	path.detour = m.wireGuard.down
	return needsHandshake
}

// judgeByProbes is for a peer that is not relayed.
func (m *memory) judgeByProbes(now time.Time, last Result) (needsHandshake bool) {
	if last.Repeated {
		m.wireGuard.fail(now)
	} else if last.State != "" && !last.Unanswered {
		m.wireGuard.release()
	}
	// If packets arrive, or a handshake has not helped, the fault is not the session's.
	futile := m.entry.receiving || (m.entry.attemptSucceeded() && now.Sub(m.entry.attemptedAt) < maxAttemptInterval)
	return last.Unanswered && !futile
}

// judgeByHandshakes is for one that is, so that last is the result through the relay.
func (m *memory) judgeByHandshakes(now time.Time, last Result) (needsHandshake bool) {
	if m.entry.attemptSucceeded() && last.Repeated {
		m.wireGuard.release()
	} else if m.entry.attemptSucceeded() {
		m.wireGuard.pass(now)
	}
	return m.wireGuard.down
}

// attempt starts one, unless it is too soon after the last.
func (m *memory) attempt(now time.Time, self Self, peer Peer) bool {
	e, failures := &m.entry, m.entry.failures+1
	if e.attemptedAt.IsZero() || e.attemptSucceeded() {
		failures = 0
	}
	interval := min(attemptTimeout*time.Duration(max(failures, 1)), maxAttemptInterval)
	if self.Name < peer.Name { // two handshakes that cross both fail, so the ends must not keep in step
		interval += time.Second
	}
	if now.Sub(e.attemptedAt) < interval {
		return false
	}
	if failures == 0 {
		e.endpoint = cmp.Or(e.heardAt, e.endpoint)
	} else {
		m.wireGuard.doubt()
		e.endpoint = nextEndpoint(peer, e.endpoint)
	}
	e.attempts, e.failures, e.attemptedAt = e.attempts+1, failures, now
	return true
}

// nextEndpoint takes turns between a peer's own address and its ExternalIP, which is the only one that works from another site.
func nextEndpoint(peer Peer, last netip.AddrPort) netip.AddrPort {
	if external := cluster.OfFamily(peer.External, peer.Addr.Is6()); last.Addr() == peer.Addr && external.IsValid() {
		return netip.AddrPortFrom(external, peer.Port())
	}
	return netip.AddrPortFrom(peer.Addr, peer.Port())
}
