// Package pods watches the pods that are attached on this node, for all the controllers that need them.
package pods

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// policyDelay lets the link changes of one ADD become one snapshot. It is short because under policy a new pod waits for it.
const policyDelay = 2 * time.Millisecond

// A Snapshot is the node's pods according to both the kernel and the lease store: either may know one that the other does not.
type Snapshot struct {
	// Grant is read first, so a lease that this snapshot misses is in one of its blocks, or in a block granted since.
	Grant       grant.Grant
	Bridge      netutil.Link
	BridgeAddrs []netip.Prefix
	BridgePorts []netutil.Link // all that are up, whoever has attached them
	HostAddrs   []netip.Addr   // the host's own addresses in the ranges
	HostVeths   []node.HostVeth
	Leases      []ipam.Lease                // without those whose host veth is gone
	Foreign     map[netip.Addr]netutil.Link // the pods that an earlier network attached, and their host veths
	// OldBridge is the index of the bridge on which the network that the cluster moves from attaches pods, or 0.
	OldBridge int
	// OldNames has the runtime's record of those pods, by the index of their host veths.
	OldNames map[int]cniconf.Cached

	// LeasesUnknown means that the store cannot be read. Leases are then the last that were.
	LeasesUnknown bool
	ReadOnly      bool // the directory of the grant and the store is
	// IPVS is loaded. kube-proxy loads it, then makes a link, which brings a new snapshot, and only then adds Services.
	IPVS          bool
	ProxyUsesIPVS bool // that link exists
}

// Leased returns the addresses that our plugin has given out.
func (s *Snapshot) Leased() map[netip.Addr]bool {
	leased := map[netip.Addr]bool{}
	for _, lease := range s.Leases {
		for _, addr := range lease.Addrs {
			leased[addr] = true
		}
	}
	for _, veth := range s.HostVeths {
		for _, addr := range veth.Addrs() {
			leased[addr] = true
		}
	}
	return leased
}

// AddrsOf returns the addresses of a host veth.
func (s *Snapshot) AddrsOf(veth node.HostVeth) []netip.Addr {
	if len(veth.AltNames) == 0 { // before Linux 5.5
		if i := slices.IndexFunc(s.Leases, func(lease ipam.Lease) bool { return lease.Link.Index == veth.Index }); i >= 0 {
			return s.Leases[i].Addrs
		}
	}
	return veth.Addrs()
}

// OldPods returns those of Foreign that are on the cluster's bridge, or on the old one.
func (s *Snapshot) OldPods() map[netip.Addr]netutil.Link {
	old := maps.Clone(s.Foreign)
	maps.DeleteFunc(old, func(_ netip.Addr, link netutil.Link) bool {
		return link.Master == 0 || (link.Master != s.Bridge.Index && link.Master != s.OldBridge)
	})
	return old
}

// A Source is what other controllers see of the [Watcher]. Load returns nil while the links cannot be read.
type Source interface {
	reconcile.Input[Snapshot]
	// Refresh returns a snapshot taken after the call began, for decisions that a stale one would make unsafe.
	// If only the leases are unknown, it returns both a snapshot and an error.
	Refresh() (*Snapshot, error)
}

// Inputs are what the watcher reads besides the kernel and the store.
type Inputs struct {
	Links    reconcile.Source
	Pods     reconcile.Source // a lease that weave-ipam gives another plugin changes none of our links, so watch Pods too
	Policies *cluster.Store[cluster.Policy]
}

// A Watcher publishes snapshots. It is safe for concurrent use.
type Watcher struct {
	reconcile.Output[Snapshot]
	Loop *reconcile.Loop

	mutex sync.Mutex // lets one read run at a time, which keeps snapshots in order
	read  func() (*Snapshot, error)
}

// New returns a watcher of the pods in the ranges.
func New(c config.Config, host *node.Node, in Inputs) *Watcher {
	w := &Watcher{}
	old := newOldNetwork(c.MoveFrom, func(delay time.Duration) { w.Loop.Trigger(delay) })
	w.read = func() (*Snapshot, error) { return readSnapshot(host, c.AllRanges(), old) }
	w.Loop = &reconcile.Loop{Name: "pods", Reason: api.ReasonInstallFailed, Interval: reconcile.Resync, Reconcile: w.reconcile}
	in.Links.Subscribe(func() {
		if len(in.Policies.List()) > 0 {
			w.Loop.Trigger(policyDelay)
		} else {
			w.Loop.Trigger(reconcile.Settle)
		}
	})
	w.Loop.Watch(reconcile.Tick, in.Pods)
	return w
}

func (w *Watcher) reconcile(context.Context) error {
	_, err := w.Refresh()
	return err
}

// Refresh implements [Source].
func (w *Watcher) Refresh() (*Snapshot, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	s, err := w.read()
	if s != nil && err != nil {
		s.LeasesUnknown, s.Leases = true, w.Value().Leases
	}
	w.PublishIfChanged(s)
	return w.Load(), err
}

func readSnapshot(host *node.Node, ranges []netip.Prefix, old *oldNetwork) (*Snapshot, error) {
	s := &Snapshot{}
	s.Grant, _ = grant.Load() // an unreadable grant grants nothing
	s.ReadOnly = errors.Is(unix.Access(settings.DefaultDataDir, unix.W_OK), unix.EROFS)
	links, err := host.Links()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(links, func(l netutil.Link) bool { return l.Name == node.ClusterBridge }); i >= 0 {
		s.Bridge = links[i]
		s.BridgeAddrs, _ = host.Addresses(s.Bridge) // only a hint of earlier gateways
		s.BridgePorts = slices.DeleteFunc(slices.Clone(links), func(l netutil.Link) bool { return l.Master != s.Bridge.Index || !l.Up })
	}
	_, noIPVS := host.Sysctl("ipv4/vs/conntrack")
	s.IPVS = noIPVS == nil
	s.ProxyUsesIPVS = slices.ContainsFunc(links, func(l netutil.Link) bool { return l.Name == "kube-ipvs0" })
	s.HostVeths = node.HostVethsAmong(links)
	if s.Foreign, err = host.ForeignPods(links, ranges); err != nil {
		return nil, err
	}
	old.describe(s, links)
	if s.HostAddrs, err = host.OwnAddrs(ranges); err != nil {
		return nil, err
	}
	// The leases come last, so that every host veth that was seen with an address has its lease here.
	store, err := host.OpenStore(settings.DefaultDataDir, "")
	if err != nil {
		return s, err
	}
	s.Leases, err = store.Leases()
	s.reconcileLeases(func(link ipam.Link) bool {
		state, _ := host.LinkState(link) // a link whose state is unknown counts as alive
		return state == ipam.LinkGone
	})
	return s, errors.Join(err, store.Close())
}

// reconcileLeases drops the leases whose link is gone, and removes leased addresses from Foreign. Such an
// address looks foreign if weave-ipam gave it to another plugin, or if its host veth had no label yet.
// An old pod gets its lease before its label, and must not go missing in between.
func (s *Snapshot) reconcileLeases(isGone func(ipam.Link) bool) {
	listed := map[int]bool{}
	for _, veth := range s.HostVeths {
		listed[veth.Index] = true
	}
	s.Leases = slices.DeleteFunc(s.Leases, func(lease ipam.Lease) bool {
		return lease.Link.Index != 0 && !listed[lease.Link.Index] && isGone(lease.Link)
	})
	beingAdopted := s.OldPods()
	maps.DeleteFunc(beingAdopted, func(_ netip.Addr, link netutil.Link) bool {
		return !slices.ContainsFunc(s.Leases, func(lease ipam.Lease) bool { return lease.Link.Index == link.Index })
	})
	for addr := range s.Leased() {
		if _, stays := beingAdopted[addr]; !stays {
			delete(s.Foreign, addr)
		}
	}
}
