package overlay

import (
	"cmp"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// State is what a node's network should be.
type State struct {
	Name     string
	Underlay netip.Addr
	MTU      int
	Ranges   []netip.Prefix
	Gateways []netip.Prefix // with the prefix length of their range
	Local    []netip.Prefix // the node's blocks
	Peers    []Peer
	// Segment is what ADD would ask of the node.
	Segment           node.Segment
	MasqueradeToLocal bool
}

// An Overlay keeps the kernel equal to a State. Only Notice is safe for concurrent use.
type Overlay struct {
	host   *node.Node
	filter *nft.Keeper
	state  *State
	made   devices
	have   entries
	tidied bool

	// suspect says that the kernel may no longer have what have says.
	suspect atomic.Bool
	watched atomic.Pointer[devices]
}

// New touches nothing until Apply.
func New(host *node.Node) *Overlay {
	o := &Overlay{host: host, filter: nft.NewKeeper(node.TunnelTable)}
	o.watched.Store(&devices{})
	o.suspect.Store(true)
	return o
}

// Notice has the next Apply read the routes and neighbours again, if the change could have harmed them.
func (o *Overlay) Notice(c netutil.Change) {
	d := o.watched.Load()
	onTunnel := c.Link == d.unicast.Index || c.Link == d.flood.Index
	switch c.Object {
	case "route":
		if c.Added || (c.Replaced == (c.Protocol == node.RouteProtocol)) { // only ours deleted, or another's put in its place, does harm
			return
		}
	case "neighbour":
		if c.Added || !onTunnel {
			return
		}
	case "link", "address": // the kernel drops IPv4 routes with them, and says nothing of that
		if !onTunnel && c.Link != d.bridge.Index {
			return
		}
	}
	o.suspect.Store(true)
}

// Harmed reports whether Notice has seen something that the next Apply must look into.
func (o *Overlay) Harmed() bool { return o.suspect.Load() }

// Apply changes what differs, and nothing else. Given the same pointer again, it only looks for damage, which is cheap.
func (o *Overlay) Apply(s *State) error {
	changed := s != o.state
	o.state = nil
	// First, so that no tunnel ever listens without it.
	if o.filter.Damaged() || changed {
		if err := o.filter.Apply(filterTables(s)...); err != nil {
			return err
		}
	}
	d, err := o.ensureDevices(s)
	if err != nil {
		return err
	}
	o.watched.Store(&d)
	if err := cmp.Or(o.ensureEntries(s, d, changed), o.ensureChains(s)); err != nil {
		return err
	}
	o.state = s
	return nil
}

func (o *Overlay) ensureEntries(s *State, d devices, changed bool) (err error) {
	defer func() {
		if err != nil {
			o.suspect.Store(true)
		}
	}()
	if o.suspect.Swap(false) || d.indexes() != o.made.indexes() {
		if o.have, err = o.readEntries(d); err != nil {
			return err
		}
	} else if !changed {
		return nil
	}
	want := planEntries(*s, d)
	// One entry that the kernel refuses must not hold up the others. Nothing is deleted before its successor is there.
	err = cmp.Or(
		eachMissing(want.neighbours, o.have.neighbours, o.host.SetNeighbour),
		eachMissing(want.routes, o.have.routes, o.host.ReplaceRoute),
		eachMissing(o.have.routes, want.routes, o.host.DeleteRoute),
		eachMissing(o.have.neighbours, want.neighbours, o.deleteUnlessReplaced(want)),
	)
	o.have, o.made = want, d
	return err
}

func eachMissing[T comparable](from, in map[T]bool, do func(T) error) (err error) {
	for item := range from {
		if !in[item] {
			err = cmp.Or(err, do(item))
		}
	}
	return err
}

// deleteUnlessReplaced is needed because a next hop is deleted by its address alone, which may have passed to another node.
func (o *Overlay) deleteUnlessReplaced(want entries) func(netutil.Neighbour) error {
	var hops map[netip.Addr]bool
	return func(old netutil.Neighbour) error {
		if hops == nil {
			hops = map[netip.Addr]bool{}
			for n := range want.neighbours {
				hops[n.Addr] = hops[n.Addr] || !n.Forwarding
			}
		}
		if !old.Forwarding && hops[old.Addr] {
			return nil
		}
		return o.host.DeleteNeighbour(old)
	}
}

func (o *Overlay) readEntries(d devices) (entries, error) {
	e := entries{map[netutil.Route]bool{}, map[netutil.Neighbour]bool{}}
	routes, err := o.host.Routes(func(r netutil.Route) bool { return r.Protocol == node.RouteProtocol && r.Table == unix.RT_TABLE_MAIN })
	for _, r := range routes {
		r.Table = 0
		e.routes[r] = true
	}
	for _, tunnel := range []netutil.Link{d.unicast, d.flood} {
		neighbours, listErr := o.host.Neighbours(tunnel)
		err = cmp.Or(err, listErr)
		for _, n := range neighbours {
			e.neighbours[n] = true
		}
	}
	return e, err
}

func (o *Overlay) ensureChains(s *State) error {
	chains := s.Segment.PeerChains([]string{node.UnicastTunnel}, s.MasqueradeToLocal)
	if len(netutil.MissingChains(chains)) > 0 {
		if err := netutil.RepairChains(chains); err != nil {
			return err
		}
	}
	if o.tidied || len(s.Segment.Gateways) < len(s.Ranges) {
		return nil
	}
	tables, err := netutil.Tables()
	for _, table := range tables {
		for _, c := range node.ChainsIn(table) {
			if node.Outdated(c, chains) {
				err = cmp.Or(err, c.Remove())
			}
		}
	}
	o.tidied = err == nil
	return err
}
