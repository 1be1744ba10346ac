package datapath

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/datapath/direct"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/datapath/wireguard"
	"weave-cni/internal/agent/multicast"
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
	bridge    int
	vxlan     vxlan.Links
	wireGuard int // 0 unless packets are sent through it
	direct    int // the node's own link, if it routes directly
}

// A kernel keeps the node's network equal to a State. Only noteChange is safe for concurrent use.
type kernel struct {
	host       *node.Node
	vxlan      *vxlan.Driver
	wireGuard  *wireguard.Driver
	pathsTable *nft.Keeper

	// For a move, and for old pods.
	moveTable, oldPodsTable        *nft.Keeper
	routerMAC                      net.HardwareAddr      // the bridge's, as oldPodsTable has it
	masqueraded                    map[netip.Prefix]bool // the other ranges, and whether their chains may be there
	hasNoMoveRules, borrowsNothing bool

	applied     *State // nil if the last apply failed
	throttle    reconcile.Throttle
	installed   entries
	installedOn links
	prunedTo    []string // the iptables chains that were wanted when those of other settings were last removed

	features nft.Features
	groups   groupEntries

	pinned          bool // no masqueraded connection leads to a remote pod
	wireGuardPeers  wireguard.Peers
	wireGuardGone   bool
	sessionThrottle reconcile.Throttle

	// mustReread is set when the kernel's routes and neighbours may differ from installed.
	mustReread atomic.Bool
	mustCheck  atomic.Bool // one of the devices has changed
	watched    atomic.Pointer[watched]
}

// watched is what a change must concern to do damage.
type watched struct {
	links
	ranges []netip.Prefix
}

func newKernel(host *node.Node, features nft.Features) *kernel {
	k := &kernel{
		host: host, features: features, vxlan: vxlan.NewDriver(host, features), wireGuard: wireguard.NewDriver(host),
		pathsTable: nft.NewKeeper(node.PathsTable, nft.Features{}),
		moveTable:  nft.NewKeeper(node.MoveTable, features), oldPodsTable: nft.NewKeeper(node.OldPodsTable, features),
	}
	k.watched.Store(&watched{})
	k.mustReread.Store(true)
	return k
}

// noteChange makes the next apply read the routes and neighbours again, if the change could have damaged them.
func (k *kernel) noteChange(c netwatch.Change) (damaging bool) {
	ours := k.watched.Load()
	damaging = couldDamage(c, ours.links, ours.ranges) && !k.groups.explains(c, ours.vxlan)
	if damaging && c.Up { // as the bridge does for each pod. A link that stays up loses no entry in silence
		k.mustCheck.Store(true)
	} else if damaging {
		k.mustReread.Store(true)
	}
	return damaging
}

func couldDamage(c netwatch.Change, ours links, ranges []netip.Prefix) bool {
	onTunnel := slices.Contains([]int{ours.vxlan.Unicast, ours.vxlan.Flood, ours.vxlan.EncryptedFlood}, c.Link)
	switch c.Object {
	case netwatch.Route:
		ourRoute := c.Protocol == node.RouteProtocol
		if c.Replaced {
			return !ourRoute // another program's may have taken the place of ours
		}
		return ourRoute && !c.Added
	case netwatch.Neighbour:
		// An addition may be another program's, in the place of ours or beside it.
		return onTunnel || (c.Link == ours.direct && direct.IsHop(c.Addr, ranges))
	case netwatch.Link, netwatch.Address: // the kernel drops IPv4 routes with these, and sends no notification for the routes
		return onTunnel || slices.Contains([]int{ours.bridge, ours.wireGuard, ours.direct}, c.Link)
	}
	return true
}

// apply changes only what differs. Given the same State again, it only repairs what other programs have changed.
func (k *kernel) apply(s *State, groups *multicast.Plan) error {
	if k.groups.wanted.Load() == nil { // so that the first filter lets through what an earlier agent's did
		k.groups.wanted.Store(groups)
		_ = k.vxlan.SetGroups(vxlan.GroupsOf(groups, s.Multicast.FloodLimit)) // it has no filter to write yet
	}
	stateErr := k.applyState(s)
	groupsErr := k.ensureGroups(s, groups)
	return cmp.Or(stateErr, groupsErr)
}

func (k *kernel) applyState(s *State) error {
	changed := s != k.applied
	mustCheck := k.mustCheck.Swap(false)
	if !changed && !mustCheck && !k.mustReread.Load() && k.throttle.Remaining() > 0 {
		return nil
	}
	start := time.Now()
	k.applied, k.throttle = nil, reconcile.Throttle{}
	devices, devicesErr := k.ensureDevices(s, changed)
	if devicesErr != nil {
		devices = k.findDevices(s)
	}
	if s.DirectRouting {
		devices.direct = s.Underlay.Link.Index
	}
	if devices.bridge == 0 || devices.vxlan.Unicast == 0 || devices.vxlan.Flood == 0 {
		return devicesErr
	}
	k.watched.Store(&watched{devices, s.Ranges})
	entriesErr := k.ensureEntries(s, devices, changed)
	if entriesErr != nil {
		k.mustReread.Store(true)
	}
	peersErr, chainsErr := k.removeWireGuardPeers(s), k.ensureChains(s)
	var oldErr error
	if entriesErr == nil {
		oldErr = k.serveOldPods(s, changed)
	}
	if err := cmp.Or(devicesErr, entriesErr, peersErr, chainsErr, oldErr); err != nil {
		return err
	}
	k.applied = s
	if !changed {
		k.throttle.Pause(start, auditPauseFactor)
	}
	return nil
}

// serveOldPods comes last, since it turns traffic to what the rest has made.
func (k *kernel) serveOldPods(s *State, changed bool) error {
	bridge, err := k.host.FindBridge(node.ClusterBridge)
	if err != nil {
		return err
	}
	return errors.Join(k.ensureSysctls(s), k.ensureMoveRules(s), k.ensureOldPodsTable(s, bridge, changed), k.rankGateways(s, bridge))
}

func (k *kernel) ensureDevices(s *State, changed bool) (devices links, err error) {
	tunnels := vxlan.Config{
		Node: s.Node, Underlay: s.Underlay.Addr, Port: paths.VXLAN.Port(s.Port), ListenPort: s.listenPort(paths.VXLAN), MTU: s.MTU,
		Ranges: s.Ranges, Gateways: s.tunnelAddrs(), OldGateways: s.Old.Gateways, Encrypted: s.WireGuard != Unused,
		Multicast: s.multicastFilter(k.features),
	}
	// The filters come first, so that no tunnel ever listens without them.
	if err := k.vxlan.EnsureFilter(tunnels, s.Paths, append(s.tunnelLinks(), node.ClusterBridge), changed); err != nil {
		return devices, err
	}
	if err := k.ensurePathsTable(s, changed); err != nil {
		return devices, err
	}
	bridge, bridgeErr := k.ensureBridge(s)
	if bridgeErr != nil {
		if bridge, _ = k.host.FindBridge(node.ClusterBridge); bridge.Index == 0 || s.Stage.Beside {
			return devices, bridgeErr
		}
	}
	if s.besideWeaveNet() {
		if err := k.ensureMoveTable(s, changed); err != nil {
			return devices, err
		}
	}
	devices.bridge = bridge.Index
	var vxlanErr, wireGuardErr error
	devices.vxlan, vxlanErr = k.vxlan.EnsureDevices(tunnels, bridge)
	devices.wireGuard, wireGuardErr = k.ensureWireGuard(s, changed)
	filterErr := k.loosenReversePaths(s)
	if !s.besideWeaveNet() && vxlanErr == nil && wireGuardErr == nil {
		filterErr = errors.Join(filterErr, k.ensureMoveTable(s, changed))
	}
	return devices, cmp.Or(bridgeErr, vxlanErr, wireGuardErr, filterErr)
}

// findDevices returns the devices as they are, so that routes are kept up while something about the devices cannot be repaired.
func (k *kernel) findDevices(s *State) links {
	index := func(name string, kinds ...string) int {
		if link, _ := k.host.Link(name); slices.Contains(kinds, link.Kind) {
			return link.Index
		}
		return 0
	}
	found := links{bridge: index(node.ClusterBridge, "bridge")}
	found.vxlan = vxlan.Links{Unicast: index(node.UnicastTunnel, "vxlan"), Flood: index(node.FloodTunnel, "vxlan")}
	if s.WireGuard == InUse {
		found.vxlan.EncryptedFlood, found.vxlan.IPv6Only = index(node.EncryptedFlood, "vxlan"), vxlan.IPv6Only(s.Ranges)
		found.wireGuard = index(node.EncryptedTunnel, wireguard.KernelKind, wireguard.UserspaceKind)
	}
	return found
}

func (k *kernel) ensureChains(s *State) error {
	chains, oldErr := k.oldChains(s)
	chains = append(chains, s.segmentOf(s.OwnRanges...).PeerChains(s.tunnelLinks(), s.MasqueradeToLocal)...)
	if s.DirectRouting {
		chains = append(chains, s.segmentOf(s.Ranges...).DirectChains()...)
	}
	if len(netutil.MissingChains(chains)) > 0 {
		if err := netutil.RepairChains(chains); err != nil {
			return err
		}
	}
	return errors.Join(oldErr, k.pruneChains(s, chains))
}

// pruneChains removes the chains that an agent with other settings has left.
func (k *kernel) pruneChains(s *State, wanted []netutil.Chain) error {
	var names []string
	for _, c := range wanted {
		names = append(names, c.String())
	}
	// Until each range has its gateway, not all the wanted chains are known.
	if slices.Equal(k.prunedTo, names) || len(s.segmentOf(s.OwnRanges...).Gateways) < len(s.OwnRanges) {
		return nil
	}
	tables, err := netutil.Tables()
	for _, table := range tables {
		for _, c := range node.ChainsIn(table) {
			if node.Outdated(c, wanted) {
				removeErr := c.Remove()
				err = cmp.Or(err, removeErr)
			}
		}
	}
	if err == nil {
		k.prunedTo = names
	}
	return err
}
