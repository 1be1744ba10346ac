package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/hostport"
	"weave-cni/internal/inventory"
	"weave-cni/ipam"
)

// checkStaleMappings finds the host ports of containers that are gone, as a firewall that was saved earlier brings back.
func (e *exam) checkStaleMappings(mappings []hostport.Mapping, publishers []publisher) {
	attachments, err := e.attachments()
	if err != nil || !slices.ContainsFunc(mappings, func(m hostport.Mapping) bool { return e.isStale(m, attachments) }) {
		return // checkLeases reports the error
	}
	// A live container's mapping comes after its attachment and goes before it, so it is not in both listings without one between.
	time.Sleep(delTimeout)
	if attachments, err = e.Attachments(); err != nil {
		return
	}
	current := hostport.List()
	for i, m := range current {
		if !slices.ContainsFunc(mappings, m.SameRule) || !e.isStale(m, attachments) {
			continue
		}
		f := Finding{Warning, "a host port leads nowhere, and a new container cannot use it", "", e.command("doctor --fix"), nil}
		f.Cause = fmt.Sprintf("the host port %s is still mapped to %s, for a container that is gone", m, m.To)
		if at := slices.IndexFunc(publishers, func(p publisher) bool { return p.isShadowed(current, i) }); at >= 0 {
			f.Severity, f.Symptom = Failure, "host ports do not answer"
			f.Cause += ", ahead of " + cmp.Or(publishers[at].Pod, publishers[at].Container)
		}
		f.repair = func() ([]string, error) {
			// It may have gone with another port of its container.
			left := slices.DeleteFunc(hostport.List(), func(other hostport.Mapping) bool { return !m.SameRule(other) })
			return repaired(hostport.Remove(left), "removed the stale mapping of the host port %s to %s", m, m.To)
		}
		e.report(f)
	}
}

// isStale leaves alone the mappings that lead out of our range, which are another network's.
func (e *exam) isStale(m hostport.Mapping, attachments []inventory.Attachment) bool {
	inRange := slices.ContainsFunc(e.Network.Pools, func(pool ipam.Pool) bool { _, found := pool.Find(m.To); return found })
	return inRange && !slices.ContainsFunc(attachments, func(a inventory.Attachment) bool {
		// An abbreviated name cannot be compared with portmap's, so the address must do.
		abbreviated := strings.Contains(a.Network+a.Container, "~")
		owner := hostport.Container{Network: a.Network, ID: a.Container}
		return a.State != inventory.Leaked && (owner.Owns(m) || (abbreviated && slices.Contains(a.Addresses, m.To)))
	})
}

// isShadowed reports whether the mapping at index i takes one of the publisher's ports.
func (p publisher) isShadowed(mappings []hostport.Mapping, i int) bool {
	for j, own := range mappings {
		if m := mappings[i]; p.container().Owns(own) && own.To.Is6() == m.To.Is6() && m.Overlaps(own.Port) && m.Precedes(i, own, j) {
			return true
		}
	}
	return false
}
