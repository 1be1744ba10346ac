// Package agent is weave-kube: it installs the plugin, joins the node to the others, and enforces NetworkPolicy.
// Pods never wait for it, and it leaves everything in place when it stops.
//
// The file wiring.go is the only place where controllers meet. docs/architecture.md draws it.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/kube"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/status"
	"weave-cni/internal/node"
	"weave-cni/internal/version"
)

// Run returns nil once ctx is done, or a move is over, and every controller has stopped.
// It fails only if it cannot start, serve, watch the kernel or use its volumes; controllers retry everything else.
func Run(ctx context.Context, c config.Config) error {
	slog.Info("starting", "version", version.String(), "node", c.Node, "range", c.RangeText(),
		"encryption", cmp.Or(c.Encryption.Mode, "unset"))
	for _, note := range c.Notes {
		slog.Warn(note)
	}
	client, err := kube.Connect()
	if err != nil {
		return err
	}
	host, err := node.Open()
	if err != nil {
		return err
	}
	defer host.Close()
	w, err := wire(c, features.Detect(host), client)
	if err != nil {
		return err
	}
	for _, warning := range w.reporter.Warnings {
		slog.Warn(warning)
	}
	servers, err := status.Listen(c, &w.reporter)
	if err != nil {
		return err
	}
	if err := w.run(ctx, host, servers); err != nil {
		return fmt.Errorf("%w; the kubelet will start the agent again", err)
	}
	return nil
}

func (w *wiring) run(ctx context.Context, host *node.Node, servers []status.Server) (err error) {
	scope := kube.Scope{Node: w.config.Node, Policy: w.config.EnforcePolicy, Move: w.config.MoveFrom != ""}
	informers := w.client.Informers(&w.cache, scope, w.freshness.PublishIfChanged)
	w.demand.Subscribe(func() { informers.WantOtherPods(w.demand.Value()) })
	var moveLock int
	if w.config.MoveFrom == "" {
		servers = append(servers, w.reporter.OpenSocket())
	} else {
		// Before the Pods are listed, so that it sees any successor that has not seen it.
		if moveLock, err = lockForMove(); err != nil {
			return fmt.Errorf("lock %s: %w", moveLockPath, err)
		}
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	// Hold the ports until the controllers have stopped: that is what keeps a second agent from starting.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	for _, serve := range servers {
		group.Go(func() error { return serve(serving) })
	}
	group.Go(func() error { return w.netlink.Run(ctx) })
	group.Go(func() error { return installer.WatchVolumes(ctx) })
	loops := newCrew(ctx)
	// The guard must not wait for the API, and Argon2id's memory should be free again before the cache fills.
	for _, loop := range w.early {
		_ = loop.Reconcile(ctx) // its loop reports the error
		loops.start(loop)
	}
	group.Go(func() error { informers.Run(ctx); return nil })
	unblockAPI := func() error { return datapath.UnblockAPI(host, w.config.AllRanges(), w.client.Addrs(ctx)) }
	// With only some of the Nodes or blocks, the controllers would delete working routes and rules. So the ledger is filled first.
	startRest := func() {
		_ = w.ledger.Reconcile(ctx) // likewise
		loops.start(w.reporter.Loops[len(w.early):]...)
	}
	switch {
	case !waitForNetwork(ctx, &w.freshness, informers, unblockAPI):
	case w.config.MoveFrom == "":
		w.awaitMoveAgent(ctx)
		startRest()
		<-ctx.Done()
	default:
		err = w.runMove(ctx, moveLock, host, loops.stop, func() {
			serve := w.reporter.OpenSocket()
			group.Go(func() error { return serve(loops.ctx) })
			startRest()
		})
	}
	stop()
	loops.stop()
	stopServing()
	return errors.Join(err, group.Wait())
}

// A crew is loops that stop together.
type crew struct {
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup
}

func newCrew(ctx context.Context) *crew {
	c := &crew{}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *crew) start(loops ...*reconcile.Loop) {
	for _, loop := range loops {
		c.running.Go(func() { loop.Run(c.ctx) })
	}
}

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}

// waitForNetwork calls unblockAPI once, if the API does not answer.
func waitForNetwork(
	ctx context.Context, freshness reconcile.Input[cluster.Freshness], informers *kube.Informers, unblockAPI func() error,
) bool {
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(pause+time.Millisecond, 200*time.Millisecond) {
		if freshness.Value().HasNetwork {
			return true
		}
		if unblockAPI != nil && informers.Unreachable() {
			if err := unblockAPI(); err != nil {
				slog.Warn(reconcile.OneLine(err))
			}
			unblockAPI = nil
		}
		time.Sleep(pause)
	}
	return false
}
