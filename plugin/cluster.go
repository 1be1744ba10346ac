package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
)

// errGrantChanged means that the agent changed the grant during an ADD.
var errGrantChanged = errorf(types.ErrTryAgainLater, "the node's blocks changed during this call; try again")

// withGrantRetries repeats an ADD that fails with errGrantChanged.
func withGrantRetries(add func(*call) error) func(*call) error {
	const attempts = 4
	return func(c *call) (err error) {
		for range attempts {
			err = add(c)
			if !errors.Is(err, errGrantChanged) {
				break
			}
		}
		return err
	}
}

// narrowToGrant narrows each pool in the cluster's range to the node's blocks.
// If the node has no block in a pool, the pool stays as it is and b.grantErr is set.
func (b *builtin) narrowToGrant() error {
	if !b.stored.Cluster {
		return nil
	}
	cluster, err := ipam.ParsePools(cmp.Or(b.stored.Range, settings.DefaultRange))
	if err != nil {
		return err
	}
	shares, loadErr := grant.Load()
	for i, pool := range b.request.Pools {
		var narrowed ipam.Pool
		for _, r := range pool {
			if !slices.ContainsFunc(slices.Concat(cluster...), r.Overlaps) {
				if err := refuseClusterGateway(r, cluster, shares); err != nil {
					return err
				}
				narrowed = append(narrowed, r)
				continue
			}
			if b.dataDir != settings.DefaultDataDir {
				return errorf(types.ErrInvalidNetworkConfig,
					"ipam.dataDir %q: leases in the cluster's range must be in %s, where the agent sees them; remove the key",
					b.dataDir, settings.DefaultDataDir)
			}
			b.shares = shares
			for _, share := range shares {
				narrowed = append(narrowed, share.Within(r)...)
			}
		}
		if len(narrowed) > 0 {
			b.request.Pools[i] = narrowed
		} else {
			b.grantErr = errorf(types.ErrTryAgainLater, "%w", cmp.Or(loadErr, fmt.Errorf(
				"%s belongs to a cluster, and this node holds no grant to it in %s; look at the log of this node's weave-net pod, "+
					"and if the runtime runs in a container, mount that directory into it", pool, settings.DefaultDataDir)))
		}
	}
	return nil
}

// refuseClusterGateway fails if a subnet outside the cluster's range has a gateway inside it, other than the node's own.
func refuseClusterGateway(r ipam.Range, cluster []ipam.Pool, shares grant.Grant) error {
	share, _ := shares.Find(r.Gateway)
	for _, whole := range slices.Concat(cluster...) {
		if whole.Contains(r.Gateway) && r.Gateway != share.Gateway.Addr() {
			return errorf(types.ErrInvalidNetworkConfig,
				"ipam.gateway %s: is in the cluster's range %s, where a pod or another node may have it; remove the key", r.Gateway, whole)
		}
	}
	return nil
}

// refuseForeignAddresses fails if a requested address belongs to a foreign pod: one that another plugin attached.
func (b *builtin) refuseForeignAddresses() error {
	for _, addr := range b.request.Want {
		if share, _ := b.shares.Find(addr); slices.Contains(share.Avoid, addr) || slices.Contains(b.foreign, addr) {
			return fmt.Errorf("address %s is %w by a pod that another plugin attached", addr, ipam.ErrInUse)
		}
	}
	return nil
}

// confirmGrant reads the grant again after the lease is committed. The agent withdraws a block before it looks
// for leases there, so either the agent sees this lease and keeps the block, or this call sees the withdrawal.
func (b *builtin) confirmGrant(addresses []address) error {
	if b.shares == nil {
		return nil
	}
	now, _ := grant.Load() // the next attempt reports a failure
	for _, a := range addresses {
		addr := a.prefix.Addr()
		share, _ := now.Find(addr)
		if a.block.IsValid() && (now.Block(addr) != a.block || share.Gateway.Addr() != a.gateway || slices.Contains(share.Avoid, addr)) {
			return errGrantChanged
		}
	}
	return nil
}

// explainFullBlocks rewords ErrFull for a cluster, where the store's advice to widen the range does not apply.
func (b *builtin) explainFullBlocks(store *ipam.Store, err error) error {
	if !errors.Is(err, ipam.ErrFull) {
		return err
	}
	for _, pool := range b.request.Pools {
		share, shared := b.shares.Find(pool[0].First)
		switch usage, _ := store.Usage(pool); {
		case !shared || usage.Size > usage.Used+uint64(len(share.Avoid)): // another pool is the full one
		case share.Exhausted:
			return fmt.Errorf("%w: this node's blocks are full, and the cluster's range %s is used up; "+
				"delete some pods, or use a wider IPALLOC_RANGE", ipam.ErrFull, share.Range())
		default:
			return fmt.Errorf("%w in this node's blocks %v; if its weave-net pod is running and reaches the API, it is claiming another",
				ipam.ErrFull, share.Blocks)
		}
	}
	return err
}

// fillSegment sets the segment's gateways, blocks and iptables back end.
func (b *builtin) fillSegment(s *node.Segment) error {
	s.SetPools(b.request.Pools, b.shares)
	s.BackEnd = b.stored.IPTables
	if len(s.Blocks) > 0 && (s.Bridge != node.ClusterBridge || !s.IsGateway) {
		return errorf(types.ErrInvalidNetworkConfig,
			`bridge %q, isGateway %t: the cluster's range is routed to the bridge %q as its gateway; `+
				"remove those keys, or name an ipam.subnet outside the range", s.Bridge, s.IsGateway, node.ClusterBridge)
	}
	return nil
}
