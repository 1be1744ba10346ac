package kubectl

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
)

// nodesAtOnce bounds the streams that the API server has to carry.
const nodesAtOnce = 100

// readState takes the same few lists on a cluster of any size.
func (t *tool) readState(ctx context.Context) (*diagnose.State, error) {
	t.progress.update("Reading the cluster")
	return t.readQuietly(ctx)
}

// everything selects all objects of a kind.
var everything client.Selectors

// readQuietly takes the agents of a move for ours, until those are there.
func (t *tool) readQuietly(ctx context.Context) (*diagnose.State, error) {
	state, err := t.readAgents(ctx, api.AppName)
	if err != nil || state.Installed() {
		return state, err
	}
	if moving, _ := t.api.DaemonSets(api.Namespace).Get(ctx, api.MoveName); moving != nil { // who may not read that sees no move
		return t.readAgents(ctx, api.MoveName)
	}
	return state, nil
}

// refuseDuringMove is for what needs our plugin on the nodes, or would disturb a move.
func refuseDuringMove(state *diagnose.State) error {
	if !state.IsMoving() {
		return nil
	}
	return faultError{errors.New("a move is under way, and the old network attaches the pods; " +
		"end it first, with kubectl weave migrate --finish or --rollback")}
}

// readAgents takes the name of their DaemonSet.
func (t *tool) readAgents(ctx context.Context, name string) (*diagnose.State, error) {
	var o diagnose.Objects
	var errs [5]error
	var reads errgroup.Group
	for i, read := range []func() error{
		func() (err error) { o.Nodes, err = t.api.Nodes().List(ctx, client.Selectors{}); return err },
		func() (err error) {
			o.DaemonSet, err = t.api.DaemonSets(api.Namespace).Get(ctx, name)
			return err
		},
		func() (err error) {
			o.Agents, err = t.api.Pods(api.Namespace).List(ctx, client.Selectors{Labels: "name=" + name})
			return err
		},
		func() (err error) { o.Blocks, err = t.api.Blocks().List(ctx, client.Selectors{}); return err },
		func() (err error) {
			o.Events, err = t.api.Events(api.Namespace).List(ctx, client.Selectors{Fields: "type=Warning"})
			return err
		},
	} {
		reads.Go(func() error { errs[i] = read(); return errs[i] })
	}
	err := reads.Wait()
	if errors.Is(err, client.ErrPermission) { // name all that are missing, and not one in each run
		err = errors.Join(errs[:]...)
	}
	return diagnose.NewState(o), err
}

// readInstalled is readState for a command that needs the agents.
func (t *tool) readInstalled(ctx context.Context) (*diagnose.State, error) {
	state, err := t.readState(ctx)
	if err == nil && !state.Installed() {
		f := state.NotInstalled()
		err = faultError{errors.New(f.Symptom + ": " + f.Cause + "; kubectl weave doctor checks whether it can be")}
	}
	return state, err
}

// chooseNodes returns the nodes that operands name, also as node/NAME or with commas, or with no operands all.
func chooseNodes(state *diagnose.State, operands []string) (nodes []*diagnose.Node, err error) {
	if len(operands) == 0 {
		return state.Nodes, nil
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(cleanName(strings.Join(operands, " ")), ",", " ")) {
		n := state.Node(strings.TrimPrefix(strings.TrimPrefix(name, "node/"), "nodes/"))
		if n == nil {
			return nil, usagef("there is no Linux node %.253q; the cluster has %s", name, diagnose.List(diagnose.Names(state.Nodes)))
		} else if !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	if nodes == nil {
		return nil, usagef("a node's name is empty")
	}
	return nodes, nil
}

// onEach does something for many nodes at once. A node's error is in its answer. Only what would fail for all ends the run:
// a permission that is missing, or an interrupt.
func onEach[T any](
	ctx context.Context, t *tool, activity string, nodes []*diagnose.Node, do func(context.Context, *diagnose.Node) (T, error),
) ([]diagnose.Answer[T], error) {
	answers := make([]diagnose.Answer[T], len(nodes))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(nodesAtOnce)
	var done atomic.Int64
	t.progress.update("%s: 0 of %d nodes", activity, len(nodes))
	for i, n := range nodes {
		group.Go(func() error {
			a := &answers[i]
			a.Node, a.Err = n, groupCtx.Err()
			if a.Err == nil {
				a.Value, a.Err = do(groupCtx, n)
			}
			t.progress.update("%s: %d of %d nodes", activity, done.Add(1), len(nodes))
			if errors.Is(a.Err, client.ErrPermission) {
				return a.Err
			}
			return ctx.Err()
		})
	}
	return answers, group.Wait()
}

// ask runs the node's own tool in its agent's pod.
func ask[T any](ctx context.Context, t *tool, n *diagnose.Node, args ...string) (result T, err error) {
	err = t.api.Run(ctx, n.Agent, t.timeout, &result, append([]string{api.ToolPath, "--json"}, args...)...)
	return result, err
}

// askEach asks those of the nodes whose agents run.
func askEach[T any](ctx context.Context, t *tool, activity string, nodes []*diagnose.Node, args ...string) ([]diagnose.Answer[T], error) {
	return onEach(ctx, t, activity, diagnose.Where(nodes, func(n *diagnose.Node) bool { return n.CanBeAsked() && !n.HasRolledBack() }),
		func(ctx context.Context, n *diagnose.Node) (T, error) { return ask[T](ctx, t, n, args...) })
}

// reportArgs has the node's tool print the agent's report, and nothing else.
var reportArgs = []string{"status", "peers"}
