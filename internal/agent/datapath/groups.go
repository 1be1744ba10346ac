package datapath

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/netwatch"
	"weave-cni/netutil"
)

var floodTunnels = [...]multicast.Tunnel{multicast.Clear, multicast.Encrypted}

// groupEntries are the forwarding entries for multicast groups. They change far more often than the rest, so they are kept apart.
// Only explains is safe for concurrent use.
type groupEntries struct {
	wanted    atomic.Pointer[multicast.Plan]
	installed [len(floodTunnels)]multicast.Entries
	inSync    bool
}

func groupEntry(s *State, link int, group cluster.MAC, addr netip.Addr) netutil.Neighbour {
	return s.toUsualPort(netutil.Neighbour{Link: link, MAC: group, Addr: addr, Forwarding: true})
}

// take moves the groups' entries out of those that were read from the kernel. One that we would not have made stays, to be deleted.
func (g *groupEntries) take(read map[netutil.Neighbour]bool, s *State, devices vxlan.Links) {
	g.inSync = false
	for _, tunnel := range floodTunnels {
		entries := multicast.Entries{}
		for n := range read {
			if cluster.MAC(n.MAC).IsGroup() && n == groupEntry(s, devices.Of(tunnel), n.MAC, n.Addr) {
				entries[n.MAC] = append(entries[n.MAC], n.Addr)
				delete(read, n)
			}
		}
		for _, addrs := range entries {
			slices.SortFunc(addrs, netip.Addr.Compare)
		}
		g.installed[tunnel] = entries
	}
}

// explains reports whether a change brings a group's entry in line with the plan, as our own do. Those need no new reading.
func (g *groupEntries) explains(c netwatch.Change, devices vxlan.Links) bool {
	plan := g.wanted.Load()
	if plan == nil || c.Object != netwatch.Neighbour || !cluster.MAC(c.MAC).IsGroup() {
		return false
	}
	return slices.ContainsFunc(floodTunnels[:], func(tunnel multicast.Tunnel) bool {
		return c.Link == devices.Of(tunnel) && c.Added == plan.Tunnels[tunnel].Entries.Has(c.MAC, c.Addr)
	})
}

// ensureGroups gives a group its entries before the filter lets it pass, and removes them after: with none, it would be flooded.
func (k *kernel) ensureGroups(s *State, plan *multicast.Plan) error {
	g, devices := &k.groups, k.installedOn.vxlan
	if devices.Flood == 0 || (g.inSync && plan == g.wanted.Load()) {
		return nil
	}
	g.wanted.Store(plan)
	var added, removed []netutil.Neighbour
	for _, tunnel := range floodTunnels {
		if link := devices.Of(tunnel); link != 0 {
			have, want := g.installed[tunnel], plan.Tunnels[tunnel].Entries
			added, removed = appendEntries(added, s, link, want.Without(have)), appendEntries(removed, s, link, have.Without(want))
			g.installed[tunnel] = want
		}
	}
	errs := []error{
		forEach(added, k.host.SetNeighbour),
		k.vxlan.SetGroups(vxlan.GroupsOf(plan, s.Multicast.FloodLimit)),
		forEach(removed, k.host.DeleteNeighbour),
	}
	err := cmp.Or(errs...)
	if g.inSync = err == nil; err != nil {
		k.mustReread.Store(true)
	}
	return err
}

func appendEntries(list []netutil.Neighbour, s *State, link int, entries multicast.Entries) []netutil.Neighbour {
	for group, addrs := range entries {
		for _, addr := range addrs {
			list = append(list, groupEntry(s, link, group, addr))
		}
	}
	return list
}

func (k *kernel) floodSerial() int { return k.vxlan.FloodSerial() }
