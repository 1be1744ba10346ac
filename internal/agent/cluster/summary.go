package cluster

import (
	"net/netip"
	"time"
)

// A PodSummary is what a node says of its Pods, so that other nodes need not read those.
type PodSummary struct {
	// Strays are the addresses in the ranges that neither its blocks nor [Published.Addresses] account for,
	// and those of its Pods that another node publishes as its own.
	Strays []netip.Addr `json:"strays,omitempty"`
	Askers []Asker      `json:"askers,omitempty"`
}

// An Asker is a Pod that asks for fixed addresses.
type Asker struct {
	Pod     string       `json:"pod"` // namespace/name
	UID     string       `json:"uid"`
	Created int64        `json:"created"` // Unix time
	Addrs   []netip.Addr `json:"addresses"`
}

// StrayAddrs returns none for a node that does not tell.
func (p Published) StrayAddrs() []netip.Addr {
	if p.Pods == nil {
		return nil
	}
	return p.Pods.Strays
}

// joinGrace is how long the agent of a Node that joins may take to publish.
const joinGrace = 10 * time.Minute

// AllPublish reports whether every other node says what it holds outside its blocks. A Node that has only just joined a cluster
// that was already ours holds nothing, or else each new one would make every agent list all Pods.
func AllPublish(self string, nodes map[string]*Node, blocks []*Block, now time.Time) bool {
	oursSince := now
	for _, b := range blocks {
		if b.Created.Before(oursSince) {
			oursSince = b.Created
		}
	}
	for name, n := range nodes {
		isJoining := len(blocks) > 0 && n.Created.After(oursSince) && now.Sub(n.Created) < joinGrace && !n.Published.IsFirstRelease()
		if name != self && n.Published.Pods == nil && !isJoining {
			return false
		}
	}
	return true
}
