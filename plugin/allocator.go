package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/usertext"
	"weave-cni/ipam"
)

// An allocator is where weave-net's addresses come from: a [builtin] or a [delegate].
type allocator interface {
	// configure reads the keys that ADD and STATUS need.
	configure(wishes) error
	// describeNode fills in the gateways, if they are known before an address is.
	describeNode(*node.Segment) error
	delegated() bool
	// tag is for [node.Label.Store].
	tag() string
	acquire(link ipam.Link, avoid []netip.Addr) (allocation, error)
	release() error
	check(addrs []netip.Addr) error
	collect(valid map[ipam.Attachment]bool) error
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

	shares    grant.Grant // if any pool is a cluster's
	ungranted error       // why no lease may be taken yet
}

func (c *call) builtin(bridge string) (*builtin, error) {
	return &builtin{call: c, dataDir: parseDataDir(c.document), bridge: bridge}, c.document.err()
}

func (b *builtin) configure(w wishes) (err error) {
	section := b.document.get("ipam").object()
	b.routes, b.dns = parseRoutes(section.get("routes")), readResolvConf(section.get("resolvConf"))
	b.request.Holder = ipam.Holder{Attachment: b.attachment, Pod: w.pod, PodUID: w.podUID, Sandbox: usertext.Printable(b.netns, maxNetnsLength)}
	if b.request.Pools, b.stored, err = b.parsePools(); err != nil {
		return err
	}
	if err := b.keepToGrant(); err != nil {
		return err
	}
	for i, addr := range w.addrs {
		b.request.Want = append(b.request.Want, addr)
		if err := b.request.Validate(); err != nil {
			return fmt.Errorf("%s: %w", w.sources[i], err)
		}
	}
	return checkFamilies(b.cniVersion, b.request.Pools)
}

func (b *builtin) delegated() bool { return false }
func (b *builtin) tag() string     { return node.StoreTag(b.dataDir) }

func (b *builtin) withStore(use func(*ipam.Store) error) error {
	store, err := b.node.OpenStore(b.dataDir, b.bridge)
	if err != nil {
		return errorf(types.ErrIOFailure, "ipam.dataDir: %w", err)
	}
	return use(store) // the exit that is about to come unmaps it for less than Close would
}

func (b *builtin) acquire(link ipam.Link, avoid []netip.Addr) (allocation, error) {
	g := allocation{routes: b.routes, dns: b.dns}
	if err := cmp.Or(b.ungranted, b.refuseAvoided()); err != nil {
		return g, err
	}
	b.request.Link, b.request.Avoid = link, avoid
	for _, share := range b.shares {
		b.request.Avoid = slices.Concat(b.request.Avoid, share.Avoid)
	}
	err := b.withStore(func(store *ipam.Store) error {
		if len(avoid) > 0 { // the store has just offered a live address, so it has lost leases
			if err := store.Reclaim(); err != nil {
				return err
			}
		}
		lease, err := store.Acquire(b.request)
		if err != nil {
			return b.explainFullBlocks(store, err)
		}
		g.fresh = lease.Fresh
		for i, addr := range lease.Addrs {
			r, _ := b.request.Pools[i].Find(addr)
			g.addresses = append(g.addresses, address{netip.PrefixFrom(addr, r.Subnet.Bits()), r.Gateway, -1, b.shares.Block(addr)})
		}
		return b.confirmGrant(g.addresses)
	})
	return g, err
}

func (b *builtin) release() error {
	return b.withStore(func(store *ipam.Store) error { return store.Release(b.attachment) })
}

func (b *builtin) check(addrs []netip.Addr) error {
	return b.withStore(func(store *ipam.Store) error {
		lease, err := store.Lookup(b.attachment)
		if errors.Is(err, ipam.ErrNoLease) { // if it was lost, its link still bears it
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

func (b *builtin) collect(valid map[ipam.Attachment]bool) error {
	return b.withStore(func(store *ipam.Store) error {
		return store.Prune(b.network, func(a ipam.Attachment) bool { return valid[a] })
	})
}

func (b *builtin) ready() error {
	if b.ungranted != nil {
		return b.ungranted
	}
	// A cluster's node may get more blocks, and one that is not ready has its healthy pods evicted.
	err := b.withStore(func(store *ipam.Store) error { return store.Ready(b.request.Pools) })
	if b.shares != nil && errors.Is(err, ipam.ErrFull) {
		return nil
	}
	return err
}
