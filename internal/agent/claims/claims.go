// Package claims creates and deletes AddressBlocks as the plan says. The requests are idempotent, so it keeps no state.
package claims

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
)

// API is what the controller needs of the API server.
type API interface {
	Claim(ctx context.Context, block, whole netip.Prefix, node string) (won bool, err error)
	Release(ctx context.Context, b *cluster.Block) (deleted bool, err error)
	NodeIsGone(ctx context.Context, name string) (bool, error)
}

type controller struct {
	node string
	api  API
	plan reconcile.Input[planner.Plan]
}

// New returns the controller for the named node.
func New(node string, api API, plan reconcile.Input[planner.Plan]) *reconcile.Loop {
	c := controller{node, api, plan}
	loop := &reconcile.Loop{Name: "claims", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: c.reconcile}
	return loop.Watch(0, plan)
}

func (c controller) reconcile(ctx context.Context) (err error) {
	plan := c.plan.Value()
	for _, p := range plan.Ranges {
		if p.Claim.IsValid() {
			won, claimErr := c.api.Claim(ctx, p.Claim, p.Range, c.node)
			if claimErr != nil {
				return claimErr // stop here, so that the cluster's oldest block is of the first family
			} else if won {
				slog.Info("claimed a block", "block", p.Claim)
			}
		}
		for _, b := range p.Delete {
			err = errors.Join(err, c.release(ctx, b))
		}
	}
	for _, b := range plan.Swept {
		err = errors.Join(err, c.release(ctx, b))
	}
	return err
}

// release deletes another node's block only if the API server confirms that its Node is gone.
func (c controller) release(ctx context.Context, b *cluster.Block) error {
	if b.Node != c.node {
		if gone, err := c.api.NodeIsGone(ctx, b.Node); !gone {
			return err
		}
	}
	deleted, err := c.api.Release(ctx, b)
	if deleted {
		slog.Info("gave back a block", "block", b.CIDR, "of", b.Node)
	}
	return err
}
