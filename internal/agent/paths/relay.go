package paths

import (
	"hash/fnv"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// maxDetoursSize bounds the names in a node's detours, in bytes.
const maxDetoursSize = 48 << 10

// lists reports whether a node's detours name a peer.
func lists(detours []string, name string) bool {
	_, found := slices.BinarySearch(detours, name)
	return found
}

// relays chooses the relay for each pair. WireGuard passes nothing until both ends have chosen the same, so the choice rests on
// what both know: the detours that the nodes publish. A node also acts on its own findings at once, which is all that it takes
// in a small cluster that has lost its API: there the other end finds the same.
type relays struct {
	self   Self
	usable []Peer
}

// findRelays returns those that this node reaches, and marks the rest as detours, so that its peers do not choose them.
func findRelays(self Self, all []Path, memories map[string]*memory, probes Probes) relays {
	r := relays{self: self}
	for i, path := range all {
		if !path.Relay || self.Encryption == nil || !path.gateway().IsValid() {
			continue
		}
		// A relay sends on by its own path to the other end, which must be in the clear only by trust.
		reached := path.Kind == WireGuard || (path.trusted && path.Kind != None && !probes.Results[memories[path.Name].target].Repeated)
		if !reached || path.Preshared.IsZero() {
			all[i].detour = true
		} else if !r.isDetoured(path) {
			r.usable = append(r.usable, path.Peer)
		}
	}
	return r
}

// isDetoured goes by this node's published word too, so that both ends return to the short way on one event from the API.
func (r relays) isDetoured(path Path) bool {
	return path.detour || lists(r.self.Detours, path.Name) || lists(path.Published.Detours, r.self.Name)
}

// choose returns "" for the short way. It spreads the pairs over the relays by a hash, which must be the same in all releases.
func (r relays) choose(path Path) (via string) {
	if path.Kind != WireGuard || len(r.usable) == 0 || !r.isDetoured(path) {
		return ""
	}
	var best uint64
	for _, relay := range r.usable {
		reaches := !lists(path.Published.Detours, relay.Name) && !lists(relay.Published.Detours, path.Name)
		if relay.Name == path.Name || !reaches || protectionOf(relay.Published.Encryption, relay.Addr, path.Peer) == clearByDefault {
			continue
		}
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(relay.Name + " " + min(r.self.Name, path.Name) + " " + max(r.self.Name, path.Name))) // it never fails
		if score := hash.Sum64(); via == "" || score > best {
			via, best = relay.Name, score
		}
	}
	return via
}

// Detours returns what a node should publish about the peers that it does not reach the short way.
//
// Every write to a Node goes to all nodes. So it is silent where no relay could help, and about a peer that several have named
// already and that no relay is seen to reach, which is what a dead node looks like.
func Detours(self *cluster.Node, all []Path) (detours []string) {
	witnesses, hasRelays, needsRelay := map[string]int{}, self.Relay, false
	for _, path := range all {
		for _, name := range path.Published.Detours {
			witnesses[name]++
		}
		hasRelays = hasRelays || path.Relay
		needsRelay = needsRelay || path.Via != "" || (path.Kind == WireGuard && path.detour && !path.Relay)
	}
	isWorthAWrite := func(path Path) bool {
		switch {
		case path.Relay && needsRelay: // or the other end of that pair might choose this relay
			return true
		case path.Relay && path.Kind != WireGuard, path.Kind == WireGuard && !hasRelays:
			return false
		case path.Via != "" && path.State == api.Established:
			return true
		}
		return !path.Silent && (witnesses[path.Name] < maxWitnesses || lists(self.Published.Detours, path.Name))
	}
	size := 0
	for _, path := range all {
		if !path.detour || !isWorthAWrite(path) {
			continue
		}
		if size += len(`"",` + path.Name); size <= maxDetoursSize {
			detours = append(detours, path.Name)
		}
	}
	return detours
}

// SuggestRelay returns a node that could relay for a path that has failed, or "" if a relay is not seen to help.
func SuggestRelay(failed Path, all []Path) (name string) {
	reachesOthers := slices.ContainsFunc(failed.Published.Testimony, func(u cluster.Unanswered) bool { return u.OthersAnswer })
	if failed.Kind != WireGuard || failed.Via != "" || !failed.Unanswered || failed.Silent || !reachesOthers {
		return ""
	}
	for _, path := range all {
		reachesBoth := path.State == api.Established && path.Via == "" && !path.Preshared.IsZero() &&
			failed.Published.Testimony.About(path.Name).Node == "" && path.Published.Testimony.About(failed.Name).Node == ""
		if reachesBoth && !path.Relay && (name == "" || !path.BehindNAT) {
			if name = path.Name; !path.BehindNAT {
				break
			}
		}
	}
	return name
}
