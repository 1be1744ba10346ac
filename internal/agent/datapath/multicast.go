package datapath

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node"
)

const (
	// reportsDelay lets the joins of a whole cluster share a few plans a second.
	reportsDelay = 100 * time.Millisecond
	// staleAfter is how long the agent may be behind the API before it floods the groups of which it knows no member.
	staleAfter = 2 * time.Second
)

// Multicast is published apart from [Status], whose readers look at every peer.
type Multicast struct {
	// Serial is 0 until pods' reports reach the agent, and grows after each time that some may not have.
	Serial int
	// As in [multicast.Plan].
	Unreported int
	OverLimit  []string
}

// floods reports whether multicast and broadcast leave the node by our tunnels.
// Flannel's pods are on a bridge of their own, and have had no multicast between nodes.
func (s *State) floods() bool {
	return s.Multicast.Mode != config.MulticastOff && (!s.Stage.Beside || (s.Stage.Sending && s.besideWeaveNet()))
}

func (s *State) multicastFilter(kernel nft.Features) vxlan.Multicast {
	m := vxlan.Multicast{
		Off: s.Multicast.Mode == config.MulticastOff, Snoops: kernel.Snoop && s.Multicast.Mode == config.MulticastOn,
		// While Weave Net runs, it carries IPv6's.
		IPv6: !s.Stage.Beside && slices.ContainsFunc(s.Ranges, func(r netip.Prefix) bool { return r.Addr().Is6() }),
	}
	if kernel.Snoop {
		m.FloodLimit = s.Multicast.FloodLimit
	}
	return m
}

// A groupPlanner keeps the plan for multicast. A join makes a new plan, and leaves the State, with its paths and routes, alone.
type groupPlanner struct {
	in  Inputs
	out *reconcile.Output[Multicast]
	// canFilter is false without the bridge table. All is flooded then: an entry would keep 224.0.0.1 from nodes with no member.
	canFilter bool

	state   *State
	peers   []multicast.Peer
	version uint64
	stale   bool
	plan    *multicast.Plan
}

func (g *groupPlanner) update(s *State) *multicast.Plan {
	behind := g.in.Freshness.Value().BehindSince
	version, stale := g.in.Reports.Version(), !behind.IsZero() && time.Since(behind) > staleAfter
	if s == g.state && version == g.version && stale == g.stale {
		return g.plan
	}
	if s != g.state {
		g.peers = g.peers[:0]
		for _, path := range s.Paths {
			if peer, reached := vxlan.FloodPeer(path, vxlan.IPv6Only(s.Ranges)); reached && g.canFilter && s.floods() {
				g.peers = append(g.peers, peer)
			}
		}
	}
	g.state, g.version, g.stale = s, version, stale
	g.plan = multicast.NewPlan(multicast.Facts{Peers: g.peers, Reports: g.in.Reports.Get, Stale: stale})
	return g.plan
}

func (g *groupPlanner) publish(serial int) {
	if over := g.plan.OverLimit; len(over) > 0 && len(g.out.Value().OverLimit) == 0 {
		slog.Warn("multicast groups have too many members, so the largest namespaces' are flooded; see kubectl get multicastreports",
			"limit", multicast.MaxEntries, "largest", over[len(over)-1])
	}
	g.out.PublishIfChanged(&Multicast{Serial: serial, Unreported: g.plan.Unreported, OverLimit: g.plan.OverLimit})
}

// OverFloodLimit returns a reader of the kernel's count of the packets that the limit has dropped. It is safe for concurrent use.
func OverFloodLimit() func() uint64 {
	var mutex sync.Mutex
	table := nft.NewKeeper(node.TunnelTable, nft.Features{})
	return func() uint64 {
		mutex.Lock()
		defer mutex.Unlock()
		return table.CountedIn(nft.Bridge, vxlan.OverLimitChain)
	}
}
