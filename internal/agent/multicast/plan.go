package multicast

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

const (
	// MaxEntries bounds the forwarding entries, of which there is one for each group and each node that gets it.
	MaxEntries = 1 << 16
	// MaxUnreported is how many nodes that need every group are added to each. With more, that would be flooding with no limit.
	MaxUnreported = 32
)

// A Tunnel is one of the two devices that carry multicast.
type Tunnel int

// The tunnels.
const (
	Clear Tunnel = iota
	Encrypted
)

// A Peer is a node to which a tunnel floods.
type Peer struct {
	*cluster.Node
	Tunnel Tunnel
	Addr   netip.Addr // the tunnel's destination
}

// Entries are the destinations of each group, in order.
type Entries map[cluster.MAC][]netip.Addr

// A Plan says where a node sends multicast.
type Plan struct {
	Tunnels [2]Forwarding // by Tunnel
	Peers   int
	// Unreported counts the peers that need every group.
	Unreported int
	// OverLimit are the namespaces whose members did not fit into [MaxEntries].
	OverLimit []string
}

// Forwarding is a plan's part for one tunnel.
type Forwarding struct {
	Entries Entries
	// FloodsOthers means that a group with no entry may have a member, and so goes to all peers. Otherwise it goes to none.
	FloodsOthers bool
}

// Facts are what a plan is made from.
type Facts struct {
	Peers   []Peer
	Reports func(node string) *cluster.MulticastReport
	Stale   bool // the reports may lack recent joins
}

// A membership is the groups that one namespace has joined on one peer.
type membership struct {
	peer   *Peer
	groups []cluster.MAC
}

// A tenant is all the memberships of one namespace.
type tenant struct {
	memberships []membership
	size        int
}

// NewPlan serves the namespaces with the fewest memberships first, so that one which joins too much pushes out no smaller one.
// Its work is one lookup for each peer, and at most that of twice [MaxEntries] entries.
func NewPlan(f Facts) *Plan {
	tenants, unreported := sortOut(f)
	p := &Plan{Peers: len(f.Peers), Unreported: len(unreported)}
	for _, peer := range unreported {
		p.Tunnels[peer.Tunnel].FloodsOthers = true
	}
	if len(unreported) <= MaxUnreported {
		p.addEntries(tenants, unreported)
	}
	for i := range p.Tunnels {
		t := &p.Tunnels[i]
		t.FloodsOthers = t.FloodsOthers || f.Stale || len(p.OverLimit) > 0 || len(unreported) > MaxUnreported
		for group, addrs := range t.Entries {
			slices.SortFunc(addrs, netip.Addr.Compare)
			t.Entries[group] = slices.Compact(addrs)
		}
	}
	return p
}

func sortOut(f Facts) (tenants map[string]tenant, unreported []*Peer) {
	tenants = map[string]tenant{}
	for i := range f.Peers {
		peer := &f.Peers[i]
		switch report := f.Reports(peer.Name); {
		case report == nil && peer.Published.MTU == 0: // no agent has come up there yet, so it has no pod
		case report == nil, report.AllGroups, peer.Published.IsFirstRelease():
			unreported = append(unreported, peer)
		default:
			for _, n := range report.Namespaces {
				t := tenants[n.Name]
				tenants[n.Name] = tenant{append(t.memberships, membership{peer, n.Groups}), t.size + len(n.Groups)}
			}
		}
	}
	return tenants, unreported
}

func (p *Plan) addEntries(tenants map[string]tenant, unreported []*Peer) {
	names := smallestFirst(tenants, func(t tenant) int { return t.size })
	served, room := map[cluster.MAC]bool{}, MaxEntries
	for i, name := range names {
		t := tenants[name]
		if room -= t.size; room < 0 {
			p.OverLimit = names[i:]
			return
		}
		if len(unreported) > 0 {
			added := t.markGroups(served)
			if room -= len(added) * len(unreported); room < 0 {
				p.OverLimit = names[i:]
				return
			}
			for _, peer := range unreported {
				p.add(membership{peer, added})
			}
		}
		for _, m := range t.memberships {
			p.add(m)
		}
	}
}

// markGroups adds the tenant's groups to the set, and returns those that it lacked.
func (t tenant) markGroups(set map[cluster.MAC]bool) (added []cluster.MAC) {
	for _, m := range t.memberships {
		for _, group := range m.groups {
			if !set[group] {
				set[group], added = true, append(added, group)
			}
		}
	}
	return added
}

func (p *Plan) add(m membership) {
	t := &p.Tunnels[m.peer.Tunnel]
	if t.Entries == nil {
		t.Entries = Entries{}
	}
	for _, group := range m.groups {
		t.Entries[group] = append(t.Entries[group], m.peer.Addr)
	}
}

// Has reports whether the group goes to the address.
func (e Entries) Has(group cluster.MAC, addr netip.Addr) bool {
	_, found := slices.BinarySearchFunc(e[group], addr, netip.Addr.Compare)
	return found
}

// Without returns the entries that other lacks.
func (e Entries) Without(other Entries) Entries {
	rest := Entries{}
	for group, addrs := range e {
		if slices.Equal(addrs, other[group]) {
			continue
		}
		for _, addr := range addrs {
			if !other.Has(group, addr) {
				rest[group] = append(rest[group], addr)
			}
		}
	}
	return rest
}

// PacketLimit turns a limit on copies a second into one on packets, each of which is copied to every peer.
func (p *Plan) PacketLimit(copies int) int { return max(1, copies/max(1, p.Peers)) }
