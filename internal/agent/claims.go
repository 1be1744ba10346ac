package agent

import (
	"context"
	"errors"
	"log/slog"

	"weave-cni/internal/agent/cluster"
)

// settleClaims asks the API for what the plans say. Asking twice does no harm, so it keeps no state.
func (a *agent) settleClaims(ctx context.Context) (err error) {
	v := a.network.view.Load()
	for _, p := range v.plans {
		if p.Claim.IsValid() {
			won, err := a.client.Claim(ctx, p.Claim, p.Range, a.Node)
			if err != nil {
				return err // the cluster's first block must be of its first family
			} else if won {
				slog.Info("claimed a block", "block", p.Claim)
			}
		}
		for _, b := range p.Delete {
			err = errors.Join(err, a.release(ctx, b))
		}
	}
	for _, b := range v.swept {
		err = errors.Join(err, a.release(ctx, b))
	}
	return err
}

func (a *agent) release(ctx context.Context, b *cluster.Block) error {
	if b.Node != a.Node {
		if gone, err := a.client.NodeIsGone(ctx, b.Node); !gone {
			return err
		}
	}
	deleted, err := a.client.Release(ctx, b)
	if deleted {
		slog.Info("gave back a block", "block", b.CIDR, "of", b.Node)
	}
	return err
}
