package kubectl

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
)

// failureTimeout is how long a node must name a failure before that ends the run. Agents try again by themselves.
const failureTimeout = 5 * time.Second

// give tells the agents how far to go.
func (m *move) give(ctx context.Context, step, through string) error {
	return m.api.ConfigMaps(api.Namespace).Apply(ctx, api.MoveName, manifest.Order(step, through, m.attempt))
}

func isBefore(state string) func(*diagnose.Node) bool {
	return func(n *diagnose.Node) bool { return !n.Published.Move.HasReached(state) }
}

func (m *move) before(state string) []*diagnose.Node {
	return diagnose.Where(m.state.Nodes, isBefore(state))
}

// awaitAll waits until every node has reached a state.
func (m *move) awaitAll(ctx context.Context, state string) (bool, error) {
	return m.await(ctx, func() ([]*diagnose.Node, error) {
		err := m.refresh(ctx)
		return m.before(state), err
	})
}

// await waits until no node is left, for as long as they get fewer. Otherwise it adds a finding for each that is in the way.
func (m *move) await(ctx context.Context, left func() ([]*diagnose.Node, error)) (ok bool, err error) {
	var nodes []*diagnose.Node
	var failingSince time.Time
	for fewest, advanced := -1, true; advanced; fewest = len(nodes) {
		hopeless := false
		advanced, err = poll(ctx, m.timeout, func() (done bool, err error) {
			if nodes, err = left(); err != nil || len(nodes) == 0 {
				return true, err
			}
			m.progress.update("Waiting for %s: %s", diagnose.List(diagnose.Names(nodes)), nodes[0].Published.Move.Describe())
			if len(diagnose.Where(nodes, m.hasFailed)) == 0 {
				failingSince = time.Now()
			}
			failingSince = cmp.Or(failingSince, time.Now())
			hopeless = time.Since(failingSince) > failureTimeout
			return hopeless || fewest < 0 || len(nodes) < fewest, nil
		})
		if err != nil || len(nodes) == 0 {
			return err == nil, err
		} else if hopeless {
			nodes = diagnose.Where(nodes, m.hasFailed)
			break
		}
	}
	for _, n := range nodes {
		m.Findings = append(m.Findings, m.whyStuck(n))
	}
	m.Findings = diagnose.Merge(m.Findings)
	return false, nil
}

func (m *move) hasFailed(n *diagnose.Node) bool {
	const hopelessRestarts = 3
	if n.Agent != nil && !n.CanBeAsked() && (diagnose.CannotStart(n.Agent) || n.AgentRestarts() >= hopelessRestarts) {
		return true
	}
	return n.Published.Move.Failure != "" && n.Published.Move.Attempt == m.attempt
}

func (m *move) whyStuck(n *diagnose.Node) diagnose.Finding {
	told := n.Published.Move
	switch known := m.state.Node(n.Name); {
	case n.Silent || (known != nil && !known.CanBeAsked() && m.state.IsMoving()):
		absence := m.state.Absence(cmp.Or(known, n))
		return diagnose.MoveFailure(n.Name, absence.Symptom+": "+absence.Cause)
	case told.Failure != "":
		return diagnose.MoveFailure(n.Name, told.Failure)
	}
	return diagnose.MoveFailure(n.Name, fmt.Sprintf("after %v it is still %s", m.timeout, cmp.Or(told.Describe(), api.MoveStarting)))
}
