package mover

import (
	"errors"
	"time"

	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/api"
)

// guardInterval is how often a node whose pods wait looks for flannel, which tells nobody that it has come up.
const guardInterval = 250 * time.Millisecond

// guard keeps the [move.Guard], and tells a node that joins when flannel may come up.
func (m *controller) guard(f move.Facts) error {
	if m.config.MoveFrom != api.Flannel {
		return nil
	}
	world := m.in.Policy.Value().World
	isEnforcing := f.IsListening && world != nil && world.OnFlannel
	change := move.NextGuard(len(m.in.Policies.List()) > 0 && f.Order.Step != api.StepRollback, f.IsUp, isEnforcing)
	if change == move.SetGuard {
		m.loop.Trigger(guardInterval)
	}
	err := m.node.Guard(change)
	m.out.Guarded.PublishIfChanged(new(err == nil))
	if errors.Is(err, migrate.ErrNoFlannelConfig) { // then flannel starts no pod, and the node waits for it anyway
		return nil
	}
	return err
}
