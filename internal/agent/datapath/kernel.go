package datapath

import (
	"cmp"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// auditPauseFactor limits the periodic check to a hundredth of a core: a huge iptables-legacy table is slow to read.
const auditPauseFactor = 100

// links are the indexes of our devices.
type links struct {
	bridge int
	vxlan  vxlan.Links
}

// A kernel keeps the node's network equal to a State. Only noteChange is safe for concurrent use.
type kernel struct {
	host          *node.Node
	vxlan         *vxlan.Driver
	applied       *State // nil if the last apply failed
	throttle      reconcile.Throttle
	installed     entries
	installedOn   links
	removedChains bool // the iptables chains of an earlier agent with other settings are gone

	// mustReread is set when the kernel's routes and neighbours may differ from installed.
	mustReread atomic.Bool
	watched    atomic.Pointer[links]
}

func newKernel(host *node.Node, features nft.Features) *kernel {
	k := &kernel{host: host, vxlan: vxlan.NewDriver(host, features)}
	k.watched.Store(&links{})
	k.mustReread.Store(true)
	return k
}

// noteChange makes the next apply read the routes and neighbours again, if the change could have damaged them.
func (k *kernel) noteChange(c netwatch.Change) (damaging bool) {
	damaging = couldDamage(c, *k.watched.Load())
	if damaging {
		k.mustReread.Store(true)
	}
	return damaging
}

func couldDamage(c netwatch.Change, ours links) bool {
	onTunnel := c.Link == ours.vxlan.Unicast || c.Link == ours.vxlan.Flood
	switch c.Object {
	case netwatch.Route:
		ourRoute := c.Protocol == node.RouteProtocol
		if c.Replaced {
			return !ourRoute // another program's may have taken the place of ours
		}
		return ourRoute && !c.Added
	case netwatch.Neighbour:
		return onTunnel // an addition may be another program's, in the place of ours or beside it
	case netwatch.Link, netwatch.Address: // the kernel drops IPv4 routes with these, and sends no notification for the routes
		return onTunnel || c.Link == ours.bridge
	}
	return true
}

// apply changes only what differs. Given the same State again, it only repairs what other programs have changed.
func (k *kernel) apply(s *State) error {
	changed := s != k.applied
	if !changed && !k.mustReread.Load() && k.throttle.Remaining() > 0 {
		return nil
	}
	start := time.Now()
	k.applied, k.throttle = nil, reconcile.Throttle{}
	devices, devicesErr := k.ensureDevices(s, changed)
	if devicesErr != nil {
		devices = k.findDevices()
	}
	if devices.bridge == 0 || devices.vxlan.Unicast == 0 || devices.vxlan.Flood == 0 {
		return devicesErr
	}
	k.watched.Store(&devices)
	entriesErr := k.ensureEntries(s, devices, changed)
	if entriesErr != nil {
		k.mustReread.Store(true)
	}
	chainsErr := k.ensureChains(s)
	if err := cmp.Or(devicesErr, entriesErr, chainsErr); err != nil {
		return err
	}
	k.applied = s
	if !changed {
		k.throttle.Pause(start, auditPauseFactor)
	}
	return nil
}

func (k *kernel) ensureDevices(s *State, changed bool) (devices links, err error) {
	tunnels := vxlan.Config{Node: s.Node, Underlay: s.Underlay.Addr, MTU: s.MTU, Ranges: s.Ranges, Gateways: s.Segment.Gateways}
	// The filter comes first, so that no tunnel ever listens without it.
	if err := k.vxlan.EnsureFilter(tunnels, s.Paths, TrustedLinks(), changed); err != nil {
		return devices, err
	}
	bridge, bridgeErr := k.ensureBridge(s)
	if bridgeErr != nil {
		if bridge, _ = k.host.FindBridge(node.ClusterBridge); bridge.Index == 0 {
			return devices, bridgeErr
		}
	}
	devices.bridge = bridge.Index
	devices.vxlan, err = k.vxlan.EnsureDevices(tunnels, bridge)
	return devices, cmp.Or(bridgeErr, err)
}

// findDevices returns the devices as they are, so that routes are kept up while something about the devices cannot be repaired.
func (k *kernel) findDevices() links {
	index := func(name, kind string) int {
		if link, _ := k.host.Link(name); link.Kind == kind {
			return link.Index
		}
		return 0
	}
	return links{
		index(node.ClusterBridge, "bridge"),
		vxlan.Links{Unicast: index(node.UnicastTunnel, "vxlan"), Flood: index(node.FloodTunnel, "vxlan")},
	}
}

// entriesFor asks the driver of the path's kind for its routes and neighbours.
func entriesFor(path paths.Path, devices links) ([]netutil.Route, []netutil.Neighbour) {
	if path.Kind == paths.VXLAN {
		return devices.vxlan.Entries(path.Peer)
	}
	return nil, nil
}

func (k *kernel) ensureChains(s *State) error {
	chains := s.Segment.PeerChains(PeerLinks(), s.MasqueradeToLocal)
	if len(netutil.MissingChains(chains)) > 0 {
		if err := netutil.RepairChains(chains); err != nil {
			return err
		}
	}
	if k.removedChains || len(s.Segment.Gateways) < len(s.Ranges) { // until then, not all the wanted chains are known
		return nil
	}
	tables, err := netutil.Tables()
	for _, table := range tables {
		for _, c := range node.ChainsIn(table) {
			if node.Outdated(c, chains) {
				removeErr := c.Remove()
				err = cmp.Or(err, removeErr)
			}
		}
	}
	k.removedChains = err == nil
	return err
}
