package plugin

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/usertext"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// An allocator is where weave-net's addresses come from: a [builtin] or a [delegate].
type allocator interface {
	// configure reads the keys that ADD and STATUS need.
	configure(requested) error
	// fillSegment sets the segment's gateways, if they are known before an address is allocated.
	fillSegment(*node.Segment) error
	// avoidForeignPods keeps acquire from the addresses of containers that another plugin has put on the bridge.
	avoidForeignPods(bridge netutil.Link) error
	delegated() bool
	// storeTag returns the value for [node.Label.Store].
	storeTag() string
	acquire(link ipam.Link, avoid []netip.Addr) (allocation, error)
	release() error
	check(addrs []netip.Addr) error
	collectGarbage(valid map[ipam.Attachment]bool) error
	ready() error
}

func (c *call) allocator(bridge string) (allocator, error) {
	if name := parseDelegate(c.document); name != "" {
		return &delegate{call: c, name: name}, c.document.err()
	}
	return c.builtin(bridge)
}

// A builtin allocates in this process, from the shared store.
type builtin struct {
	*call
	dataDir string
	bridge  string
	stored  settings.Settings
	request ipam.Request
	routes  []route
	dns     types.DNS
	foreign []netip.Addr // other plugins' containers on the bridge have these

	shares   grant.Grant // set if any pool is in a cluster's range
	grantErr error       // set while the node has no block to allocate from
}

func (c *call) builtin(bridge string) (*builtin, error) {
	return &builtin{call: c, dataDir: parseDataDir(c.document), bridge: bridge}, c.document.err()
}

func (b *builtin) configure(req requested) (err error) {
	section := b.document.get("ipam").object()
	b.routes, b.dns = parseRoutes(section.get("routes")), readResolvConf(section.get("resolvConf"))
	if dns := parseDNS(section.get("dns").object()); !dns.IsEmpty() {
		b.dns = dns
	}
	b.request.Holder = ipam.Holder{
		Attachment: b.attachment, Pod: req.pod, PodUID: req.podUID, Sandbox: usertext.Printable(b.netns, maxNetnsLength),
	}
	if b.request.Pools, b.stored, err = b.parsePools(); err != nil {
		return err
	}
	if err := b.narrowToGrant(); err != nil {
		return err
	}
	if err := b.useFixed(req); err != nil {
		return err
	}
	for i, addr := range req.addrs {
		b.request.Want = append(b.request.Want, addr)
		if err := b.request.Validate(); err != nil {
			return fmt.Errorf("%s: %w", req.sources[i], err)
		}
	}
	if err := req.checkGateways(b.request.Pools); err != nil {
		return err
	}
	return checkFamilies(b.cniVersion, b.request.Pools)
}

func (b *builtin) delegated() bool  { return false }
func (b *builtin) storeTag() string { return node.StoreTag(b.dataDir) }

func (b *builtin) withStore(use func(*ipam.Store) error) error {
	store, err := b.node.OpenStore(b.dataDir, b.bridge)
	if err != nil {
		return errorf(types.ErrIOFailure, "ipam.dataDir: %w", err)
	}
	return use(store) // no Close: the process is about to exit, which unmaps the store faster
}

// avoidForeignPods looks only on a bridge that another program made, which spares the usual ADD a dump of the links.
// In a cluster the grant lists those addresses.
func (b *builtin) avoidForeignPods(bridge netutil.Link) error {
	if bridge.Index == 0 || b.shares != nil || b.node.IsOwnBridge(bridge) {
		return nil
	}
	var subnets []netip.Prefix
	for _, r := range slices.Concat(b.request.Pools...) {
		subnets = append(subnets, r.Subnet)
	}
	ports, err := b.node.Ports(bridge)
	for _, port := range ports {
		foreign, err := b.node.ForeignPods([]netutil.Link{port}, subnets)
		if err != nil { // a rootless caller may not look into every namespace
			warn(err)
		}
		for addr := range foreign {
			b.foreign = append(b.foreign, addr)
		}
	}
	return err
}

func (b *builtin) acquire(link ipam.Link, avoid []netip.Addr) (allocation, error) {
	alloc := allocation{routes: b.routes, dns: b.dns}
	if b.grantErr != nil {
		return alloc, b.grantErr
	}
	if err := b.refuseForeignAddresses(); err != nil {
		return alloc, err
	}
	b.request.Link, b.request.Avoid = link, slices.Concat(avoid, b.foreign)
	for _, share := range b.shares {
		b.request.Avoid = slices.Concat(b.request.Avoid, share.Avoid)
	}
	err := b.withStore(func(store *ipam.Store) error {
		if len(avoid) > 0 { // the store offered a running pod's address, so restore its lost leases first
			if err := store.Reclaim(); err != nil {
				return err
			}
		}
		lease, err := store.Acquire(b.request)
		if err != nil {
			return b.explainFullBlocks(store, err)
		}
		if alloc.fresh = lease.Fresh; !lease.Fresh && link != (ipam.Link{}) {
			alloc.lastMAC, _ = store.LastMAC(b.attachment) // without it, the pod announces its own
		}
		for i, addr := range lease.Addrs {
			r, _ := b.request.Pools[i].Find(addr)
			alloc.addresses = append(alloc.addresses, address{netip.PrefixFrom(addr, r.Subnet.Bits()), r.Gateway, -1, b.shares.Block(addr)})
		}
		return b.confirmGrant(alloc.addresses)
	})
	return alloc, err
}

func (b *builtin) release() error {
	return b.withStore(func(store *ipam.Store) error { return store.Release(b.attachment) })
}

// releaseFrom is release for a pod whose MAC may pass to the next holder of its addresses.
func (b *builtin) releaseFrom(veth node.HostVeth, podMAC net.HardwareAddr) error {
	mac := macToHandOn(veth, podMAC, parseResult(b.document.get("prevResult").object()))
	return b.withStore(func(store *ipam.Store) error { return store.ReleaseFrom(b.attachment, b.node.LeaseLink(veth), mac) })
}

func (b *builtin) check(addrs []netip.Addr) error {
	return b.withStore(func(store *ipam.Store) error {
		lease, err := store.Lookup(b.attachment)
		if errors.Is(err, ipam.ErrNoLease) { // a lost lease can be restored from its host veth
			if err = store.Reclaim(); err == nil {
				lease, err = store.Lookup(b.attachment)
			}
		}
		for _, addr := range lease.Addrs {
			if err == nil && len(addrs) > 0 && !slices.Contains(addrs, addr) {
				err = fmt.Errorf("the lease is for %v, but prevResult has %v", lease.Addrs, addrs)
			}
		}
		return err
	})
}

func (b *builtin) collectGarbage(valid map[ipam.Attachment]bool) error {
	return b.withStore(func(store *ipam.Store) error {
		return store.Prune(b.network, func(a ipam.Attachment) bool { return valid[a] })
	})
}

func (b *builtin) ready() error {
	if b.grantErr != nil {
		return b.grantErr
	}
	err := b.withStore(func(store *ipam.Store) error { return store.Ready(b.request.Pools) })
	if b.shares != nil && errors.Is(err, ipam.ErrFull) {
		// Report ready: the node may get another block, and Kubernetes evicts the pods of a node that is not ready.
		return nil
	}
	return err
}
