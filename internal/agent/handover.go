package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/mover"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/install"
	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
)

// A move's agent has other ports than the one that succeeds it, so a lock keeps the two from working at once.
// The successor deletes the file, and waits for the lock. The move's agent then exits, as soon as its node is done.
const moveLockPath = settings.DefaultDataDir + "/migration.lock"

// lockForMove returns a bare descriptor, which stays open until the process ends, and wireguard-go with it.
func lockForMove() (lock int, err error) {
	if err := os.MkdirAll(settings.DefaultDataDir, 0o700); err != nil {
		return 0, err
	}
	lock, err = unix.Open(moveLockPath, unix.O_CREAT|unix.O_RDONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Flock(lock, unix.LOCK_EX)
	}
	return lock, err
}

func unlockForMove(lock int) {
	_ = os.Remove(moveLockPath) // a successor may have been quicker
	_ = unix.Close(lock)
}

// awaitMoveAgent returns once no agent of a move works on the node.
func (w *wiring) awaitMoveAgent(ctx context.Context) {
	lock, err := os.Open(moveLockPath)
	if err != nil {
		return
	}
	defer lock.Close()
	await(ctx, reconcile.Settle, func() bool { // so that the node is without an agent only briefly
		fresh := w.freshness.Value()
		return fresh.Synced && (fresh.HasOtherPods || len(w.cache.Policies.List()) == 0)
	})
	slog.Info("taking over from the agent of the move, once that is done with this node")
	_ = os.Remove(moveLockPath) // if it stays, so does that agent until its pod is deleted
	await(ctx, 5*time.Millisecond, func() bool {
		return !errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
	})
}

// await returns false if ctx is done first.
func await(ctx context.Context, interval time.Duration, holds func() bool) bool {
	for ctx.Err() == nil && !holds() {
		time.Sleep(interval)
	}
	return ctx.Err() == nil
}

// hasSuccessor reports whether the move is over on this node, and the agent that follows it has its Pod here.
func (w *wiring) hasSuccessor() bool {
	self := w.cache.Nodes.Get(w.config.Node)
	if self != nil && self.Published.Move.IsUnderWay() {
		return false
	}
	return slices.ContainsFunc(w.cache.Pods.List(), func(pod *cluster.Pod) bool {
		name, _ := pod.Labels.Get("name")
		return pod.Namespace == api.Namespace && name == api.AppName && pod.OldNetwork == ""
	})
}

// runMove is the life of the agent of a move. It returns when the process should end.
func (w *wiring) runMove(ctx context.Context, lock int, host *node.Node, stopLoops, startLoops func()) error {
	if !await(ctx, reconcile.Settle, func() bool { return w.freshness.Value().Synced }) {
		return nil
	}
	if w.hasSuccessor() {
		stopLoops()
		unlockForMove(lock)
		w.idle(ctx, "the move is over, and another agent has this node", w.hasSuccessor)
		return nil
	}
	startLoops()
	isOver := func() bool {
		_, noLock := os.Lstat(moveLockPath)
		return w.moved.Stage.Value().State == api.MoveUndone || (w.moved.Stage.Value().State == api.MoveDone && noLock != nil)
	}
	isStopped := !await(ctx, reconcile.Settle, isOver)
	isDone := w.moved.Stage.Value().State == api.MoveDone
	if isStopped && isDone && w.routed.Value().Userspace {
		linger(isOver)
	}
	if isStopped || isDone {
		return nil
	}
	stopLoops()
	if err := w.undo(ctx, host); err != nil {
		return err
	}
	unlockForMove(lock)
	w.idle(ctx, "the node is as it was before the move", func() bool {
		step := mover.OrderIn(&w.cache.Orders).Step
		return step == api.StepRollback || step == ""
	})
	return nil
}

// linger keeps wireguard-go running for a successor, since Helm deletes one DaemonSet as it creates the other.
func linger(hasSuccessor func() bool) {
	const timeout = 20 * time.Second // within the pod's grace period
	slog.Info("waiting for the next agent, which takes over wireguard-go's traffic")
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	await(ctx, reconcile.Settle, hasSuccessor)
}

// idle keeps the pod ready, and its container from being restarted, for as long as the reason holds.
func (w *wiring) idle(ctx context.Context, reason string, holds func() bool) {
	slog.Info(reason)
	w.reporter.Idle.Store(true)
	await(ctx, reconcile.Tick/5, func() bool { return !holds() })
}

// undo removes all that the agent has made. The controllers must have stopped.
func (w *wiring) undo(ctx context.Context, host *node.Node) error {
	outcome, err := install.RemoveNetwork(host)
	for _, change := range outcome.Changes {
		slog.Info(change)
	}
	if self := w.cache.Nodes.Get(w.config.Node); err == nil && self != nil {
		undone := api.Move{From: w.config.MoveFrom, State: api.MoveUndone, Attempt: mover.OrderIn(&w.cache.Orders).Attempt}
		err = w.client.Publish(ctx, self, cluster.Published{Condition: self.Published.Condition, Move: undone})
	}
	if err != nil {
		return fmt.Errorf("undo the move: %w", err)
	}
	return nil
}
