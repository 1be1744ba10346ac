package datapath

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/direct"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

const (
	defaultIPv6Metric = 1024
	// unreachableMetric lets a block's route win over the range's unreachable route when the two have the same prefix.
	unreachableMetric = 2048
)

// entries is the part of the kernel's state that grows with the cluster.
type entries struct {
	routes     map[netutil.Route]bool
	neighbours map[netutil.Neighbour]bool
}

// newEntries leaves room for so many, since growing would leave as much again in garbage.
func newEntries(routes, neighbours int) entries {
	return entries{make(map[netutil.Route]bool, routes), make(map[netutil.Neighbour]bool, neighbours)}
}

func wantedEntries(s *State, devices links) entries {
	const neighboursPerPeer = 3 // its next hop, and its entries for unicast and for flooding
	e := newEntries(len(s.Paths), neighboursPerPeer*len(s.Paths))
	addRoute := func(r netutil.Route) {
		if r.Dst.Addr().Is6() { // the kernel would fill this in, and the route must equal what is read back
			r.Metric = cmp.Or(r.Metric, defaultIPv6Metric)
		}
		r.Protocol = node.RouteProtocol
		e.routes[r] = true
	}
	for _, r := range ownRoutes(s, netutil.Link{Index: devices.bridge}) {
		addRoute(r)
	}
	if !s.floods() {
		devices.vxlan.Flood, devices.vxlan.EncryptedFlood = 0, 0
	}
	for _, path := range s.Paths {
		routes, neighbours := entriesFor(path, devices)
		if s.Stage.Beside {
			besideEntries(s, routes, neighbours)
		}
		for _, r := range routes {
			addRoute(r)
		}
		for _, n := range neighbours {
			e.neighbours[n] = true
		}
	}
	return e
}

// ownRoutes returns those that lead to no peer. Beside the old network, that has them.
func ownRoutes(s *State, bridge netutil.Link) (routes []netutil.Route) {
	if s.Stage.Beside {
		return nil
	}
	for _, whole := range s.Ranges {
		if slices.ContainsFunc(s.Ranges, func(r netip.Prefix) bool { return r.Bits() < whole.Bits() && r.Overlaps(whole) }) {
			continue // its route could outrank that of one of the wider range's blocks
		}
		// Without this unreachable route, a packet for an unclaimed block would leave by the default route.
		routes = append(routes, netutil.Route{Dst: whole, Refuses: true, Metric: unreachableMetric})
	}
	for _, block := range slices.Concat(s.Local, s.localHosts) {
		routes = append(routes, node.BlockRoute(block, bridge))
		// Linux takes the first address of an IPv6 route for anycast, and would send the pod that has it no "packet too big".
		if first := block.Addr(); first.Is6() {
			routes = append(routes, node.BlockRoute(cluster.HostPrefix(first), bridge))
		}
	}
	return routes
}

// entriesFor returns the routes and neighbours that lead to a peer's blocks. A path whose link is missing gets no route.
func entriesFor(path paths.Path, devices links) (routes []netutil.Route, neighbours []netutil.Neighbour) {
	neighbours = devices.vxlan.Neighbours(path)
	link := [...]int{paths.VXLAN: devices.vxlan.Unicast, paths.Direct: devices.direct, paths.WireGuard: devices.wireGuard}[path.Kind]
	if link == 0 {
		return nil, neighbours
	}
	for _, block := range path.Destinations() {
		hop := vxlan.NextHop(path.Peer, block.Addr().Is6())
		if path.Kind == paths.Direct {
			neighbour := direct.Neighbour(link, path.Peer, hop)
			hop, neighbours = neighbour.Addr, append(neighbours, neighbour)
		}
		routes = append(routes, netutil.Route{Dst: block, Gateway: hop, OnLink: hop.Is4(), Link: link})
	}
	return routes, neighbours
}

func (k *kernel) ensureEntries(s *State, devices links, changed bool) (err error) {
	if k.mustReread.Swap(false) || devices != k.installedOn {
		k.installed = entries{} // or a third copy of them all would be in memory
		if k.installed, err = k.readEntries(devices, s.Underlay.Link, s.Ranges); err != nil {
			return err
		}
		k.groups.take(k.installed.neighbours, s, devices.vxlan)
	} else if !changed {
		return nil
	}
	have, want := k.installed, wantedEntries(s, devices)
	k.installed, k.installedOn = want, devices
	// Add before deleting. An entry that the kernel refuses does not hold up the others; the first error stands for all.
	errs := []error{
		forEach(missingFrom(have.neighbours, want.neighbours), k.host.SetNeighbour),
		forEach(missingFrom(have.routes, want.routes), k.host.ReplaceRoute),
		forEach(missingFrom(want.routes, have.routes), k.host.DeleteRoute),
		forEach(obsoleteNeighbours(have, want), k.host.DeleteNeighbour),
	}
	return cmp.Or(errs...)
}

// missingFrom returns the items that set lacks.
func missingFrom[T comparable](set, items map[T]bool) (missing []T) {
	for item := range items {
		if !set[item] {
			missing = append(missing, item)
		}
	}
	return missing
}

func forEach[T any](items []T, do func(T) error) (first error) {
	for _, item := range items {
		if err := do(item); first == nil {
			first = err
		}
	}
	return first
}

// obsoleteNeighbours returns the entries to delete. It skips a next hop whose address has passed to another node:
// the kernel deletes neighbours by address alone, so it would delete the new entry.
func obsoleteNeighbours(have, want entries) (obsolete []netutil.Neighbour) {
	unwanted := missingFrom(want.neighbours, have.neighbours)
	if len(unwanted) == 0 {
		return nil
	}
	nextHops, withoutMAC := map[netutil.Neighbour]bool{}, func(n netutil.Neighbour) netutil.Neighbour {
		return netutil.Neighbour{Link: n.Link, Addr: n.Addr}
	}
	for n := range want.neighbours {
		if !n.Forwarding && !have.neighbours[n] {
			nextHops[withoutMAC(n)] = true
		}
	}
	for _, n := range unwanted {
		if n.Forwarding || !nextHops[withoutMAC(n)] {
			obsolete = append(obsolete, n)
		}
	}
	return obsolete
}

func (k *kernel) readEntries(devices links, own underlay.Link, ranges []netip.Prefix) (entries, error) {
	routes, err := k.host.Routes(func(r netutil.Route) bool {
		return r.Protocol == node.RouteProtocol && (r.Table == unix.RT_TABLE_MAIN || r.Table == node.MoveRoutes)
	})
	neighbours, neighboursErr := k.vxlan.ReadNeighbours(devices.vxlan)
	hops, hopsErr := direct.ReadNeighbours(k.host, netutil.Link{Index: own.Index, Name: own.Name}, ranges) // an earlier agent's too
	e := newEntries(len(routes), len(neighbours)+len(hops))
	for _, r := range routes {
		if r.Table == unix.RT_TABLE_MAIN {
			r.Table = 0
		}
		e.routes[r] = true
	}
	for _, n := range append(neighbours, hops...) {
		e.neighbours[n] = true
	}
	return e, cmp.Or(err, neighboursErr, hopsErr)
}
