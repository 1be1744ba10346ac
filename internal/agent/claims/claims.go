// Package claims creates and deletes AddressBlocks as the plan says.
package claims

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
)

// API is what the controller needs of the API server.
type API interface {
	Claim(ctx context.Context, block, whole netip.Prefix, node string) (won bool, err error)
	Release(ctx context.Context, b *cluster.Block) (gone bool, err error)
	NodeIsGone(ctx context.Context, name string) (bool, error)
}

type controller struct {
	node     string
	api      API
	plan     reconcile.Input[planner.Plan]
	released map[string]bool // by UID: the blocks of the latest plan whose DELETE has been answered
}

// New returns the controller for the named node.
func New(node string, api API, plan reconcile.Input[planner.Plan]) *reconcile.Loop {
	c := &controller{node: node, api: api, plan: plan}
	loop := &reconcile.Loop{Name: "claims", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: c.reconcile}
	return loop.Watch(0, plan)
}

func (c *controller) reconcile(ctx context.Context) error {
	plan := c.plan.Value()
	return errors.Join(c.claimAll(ctx, plan.Ranges), c.releaseAll(ctx, plan))
}

// claimAll stops at the first failure: the API would refuse the rest too, or the cluster's oldest block be of the second family.
func (c *controller) claimAll(ctx context.Context, plans []blocks.Plan) error {
	for _, p := range plans {
		for _, b := range p.Reclaim {
			if err := c.reclaim(ctx, b); err != nil {
				return err
			}
		}
		if p.Claim.IsValid() {
			if err := c.claim(ctx, p.Claim, p.Range); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *controller) releaseAll(ctx context.Context, plan planner.Plan) (err error) {
	unwanted, released := slices.Clone(plan.Swept), map[string]bool{}
	for _, p := range plan.Ranges {
		unwanted = append(unwanted, p.Delete...)
	}
	for _, b := range unwanted {
		if c.released[b.UID] || b.Terminating || b.Vanished {
			released[b.UID] = true
			continue
		}
		answered, releaseErr := c.release(ctx, b)
		released[b.UID], err = answered, errors.Join(err, releaseErr)
	}
	c.released = released
	return err
}

func (c *controller) claim(ctx context.Context, block, whole netip.Prefix) error {
	won, err := c.api.Claim(ctx, block, whole, c.node)
	if won {
		slog.Info("claimed a block", "block", block)
	}
	return err
}

func (c *controller) reclaim(ctx context.Context, b *cluster.Block) error {
	if b.Obsolete != nil && !b.Obsolete.Terminating {
		if _, err := c.api.Release(ctx, b.Obsolete); err != nil {
			return err
		}
	}
	return c.claim(ctx, b.CIDR, b.Range)
}

// release deletes another node's block only if the API server confirms that its Node is gone.
func (c *controller) release(ctx context.Context, b *cluster.Block) (answered bool, err error) {
	if b.Node != c.node {
		if gone, err := c.api.NodeIsGone(ctx, b.Node); !gone {
			return false, err
		}
	}
	gone, err := c.api.Release(ctx, b)
	if gone {
		slog.Info("gave back a block", "block", b.CIDR, "of", b.Node)
	}
	return err == nil, err
}
