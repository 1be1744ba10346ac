// Package mover is the controller that takes a node through a move from another network, as package move decides.
package mover

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// stopDelay lets an ADD finish that began just before the old network stopped.
const stopDelay = time.Second

// A Node is what the controller needs of the machine.
type Node struct {
	Find     func() (move.Host, netip.Prefix)
	Inspect  func() api.OldNetwork
	Prepare  func(move.Host) error
	Guard    func(move.Guard) error // only beside flannel
	HasEnded func() bool
	Stop     func() error
	// TakeOver adopts the pods, and removes the old network. Conclude removes what had to stay until ours was up.
	TakeOver func(old move.Host, whole netip.Prefix, local *pods.Snapshot, own []*cluster.Pod) error
	Conclude func() error
	// Ping reports whether an address answers, either by our tunnels or by the way that the node sends now.
	Ping func(addr netip.Addr, byTunnel bool) bool
}

// Inputs are what the controller reads besides the node.
type Inputs struct {
	Orders          *cluster.Store[cluster.Order]
	Nodes           *cluster.Store[cluster.Node]
	Pods, OtherPods *cluster.Store[cluster.Pod]
	Policies        *cluster.Store[cluster.Policy]
	Freshness       reconcile.Input[cluster.Freshness]
	Policy          reconcile.Input[enforcer.Status]
	Datapath        reconcile.Input[datapath.Status]
	Probes          reconcile.Input[paths.Probes]
	Up              reconcile.Input[installer.Up]
	LocalPods       pods.Source
}

// Outputs are what the controller publishes.
type Outputs struct {
	Stage reconcile.Output[move.Stage]
	// Guarded means that flannel would attach no pod that lacks its policy.
	Guarded reconcile.Output[bool]
}

type controller struct {
	config config.Config
	node   Node
	in     Inputs
	out    *Outputs
	loop   *reconcile.Loop

	state     string
	order     cluster.Order
	old       move.Host
	whole     netip.Prefix // the old network's range
	fits      bool         // our settings have been found to fit the old network's
	proof     proof
	stoppedAt time.Time
	takenOver bool
}

// New returns the controller. Until it publishes a stage, the others change nothing on the node.
func New(c config.Config, n Node, in Inputs, out *Outputs) *reconcile.Loop {
	m := &controller{config: c, node: n, in: in, out: out}
	m.loop = &reconcile.Loop{Name: "move", Reason: api.ReasonInstallFailed, Interval: reconcile.Tick, Reconcile: m.reconcile}
	return m.loop.Watch(0, in.Orders, in.Freshness, in.Up).Watch(reconcile.Settle, in.Nodes, in.Datapath, in.Probes).
		Watch(10*reconcile.Settle, in.Pods, in.OtherPods, in.Policy)
}

// OrderIn returns the zero order if the ConfigMap is missing.
func OrderIn(orders *cluster.Store[cluster.Order]) cluster.Order {
	return *cmp.Or(orders.Get(api.Namespace+"/"+api.MoveName), &cluster.Order{})
}

func (m *controller) reconcile(context.Context) error {
	if !m.in.Freshness.Value().Synced {
		return nil
	}
	if order := OrderIn(m.in.Orders); order != m.order {
		m.order, m.proof.verdict = order, ""
	}
	if m.state == "" {
		m.resume()
	}
	if m.takenOver {
		return m.conclude()
	}
	if old, whole := m.node.Find(); whole.IsValid() || m.state != api.MoveStopped {
		m.old, m.whole = old, whole
	}
	facts := m.gather()
	if err := m.guard(facts); err != nil {
		return err
	}
	next, waiting := move.Next(facts)
	if !m.fits && facts.IsUp && next != api.MoveUndone {
		if err := errors.Join(m.checkSettings(), m.node.Prepare(m.old)); err != nil {
			return err
		}
		m.fits = true
	}
	if m.state == api.MoveStarting && next == m.state && !facts.IsUp {
		return reconcile.Error{Reason: api.ReasonInstallFailed, Err: errors.New("waiting for " + waiting), Quiet: true}
	}
	told, err := m.advance(next)
	told.Waiting = cmp.Or(told.Waiting, waiting)
	m.publish(told)
	return err
}

// resume goes on from the state on the Node.
func (m *controller) resume() {
	m.state = api.MoveStarting
	if self := m.in.Nodes.Get(m.config.Node); self != nil && self.Published.Move.HasReached(api.MoveListening) {
		m.state = self.Published.Move.State
	}
	if m.order.Step == api.StepFinish || api.MoveReached(m.state, api.MoveStopped) {
		if m.takenOver = installer.IsInstalled(m.config) && m.node.HasEnded() && !m.hasDaemon()[m.config.Node]; m.takenOver {
			m.state = api.MoveStopped
		}
	}
	if m.state == api.MoveDone && !m.takenOver { // the node's disk is a new one
		m.state = api.MoveStopped
	}
}

func (m *controller) hasDaemon() map[string]bool {
	nodes := map[string]bool{}
	for _, pod := range cluster.PodsIn(m.in.Pods, m.in.OtherPods) {
		if pod.OldNetwork == m.config.MoveFrom {
			nodes[pod.Node] = true
		}
	}
	return nodes
}

func (m *controller) gather() move.Facts {
	routed := m.in.Datapath.Value()
	f := move.Facts{
		Self: m.config.Node, State: m.state, Order: m.order, Nodes: m.in.Nodes.ByName(), HasDaemon: m.hasDaemon(),
		Unanswering: map[string]bool{}, IsUp: m.whole.IsValid(), IsListening: routed.InSync && m.in.Policy.Load() != nil,
	}
	f.IsGone = !f.HasDaemon[f.Self] && m.node.HasEnded()
	for _, path := range routed.Paths {
		path = path.Probed(m.in.Probes.Value())
		f.Unanswering[path.Name] = path.Unanswered && path.Lasting
	}
	return f
}

func (m *controller) checkSettings() error {
	old := m.node.Inspect()
	c := m.config
	if old.Version == "" { // its router did not say, as it cannot once the finish has deleted it
		old.Trusted = c.Encryption.Trusted
		old.Encrypted = old.Encrypted ||
			slices.ContainsFunc(m.in.Pods.List(), func(pod *cluster.Pod) bool { return pod.Node == c.Node && pod.OldPassword })
	}
	ours := move.Settings{Ranges: c.AllRanges(), Encrypted: c.Encryption.Mode == api.EncryptionRequired, Trusted: c.Encryption.Trusted}
	if misfits := append(move.Misfits(c.MoveFrom, old, ours), old.Obstacles...); len(misfits) > 0 {
		return errors.New(strings.Join(misfits, "; "))
	}
	return nil
}

// advance does what a state needs before the node can say that it is in it.
func (m *controller) advance(next string) (told api.Move, err error) {
	if next != api.MoveSwitched || m.state != api.MoveListening {
		m.proof.isSending = false
	}
	if next != api.MoveStopped && m.state != api.MoveStopped {
		m.stoppedAt = time.Time{}
	}
	switch {
	case next == m.state:
		return told, nil
	case next == api.MoveSwitched && m.state == api.MoveListening:
		if told = m.prove(); told != (api.Move{}) {
			return told, nil
		}
	case next == api.MoveStopped:
		if err := m.node.Stop(); err != nil {
			return told, err
		}
		if m.stoppedAt = cmp.Or(m.stoppedAt, time.Now()); time.Since(m.stoppedAt) < stopDelay {
			m.loop.Trigger(stopDelay - time.Since(m.stoppedAt))
			return told, nil
		}
	case next == api.MoveDone:
		return told, m.takeOver()
	}
	slog.Info("moved on", "from", m.state, "to", next)
	m.state = next
	m.loop.Trigger(0)
	return told, nil
}

// takeOver waits for policy, and for the datapath's own rules, which take the place of the old network's.
func (m *controller) takeOver() error {
	routed := m.in.Datapath.Value()
	if m.in.Policy.Load() == nil || (m.whole.IsValid() && (!routed.InSync || routed.Stage.State != api.MoveStopped)) {
		return nil
	}
	local, err := m.in.LocalPods.Refresh()
	if err == nil {
		err = m.node.TakeOver(m.old, m.whole, local, m.in.Pods.List())
	}
	m.takenOver = err == nil
	return err
}

func (m *controller) conclude() (err error) {
	if m.state != api.MoveDone && m.in.Up.Load() != nil {
		if err = m.node.Conclude(); err == nil {
			slog.Info("the move is done on this node")
			m.state = api.MoveDone
		}
	}
	m.publish(api.Move{})
	return err
}

func (m *controller) publish(told api.Move) {
	told.From, told.State, told.Attempt = m.config.MoveFrom, m.state, m.order.Attempt
	stage := move.Stage{Move: told}
	if !m.takenOver {
		stage.Beside, stage.Old = true, m.old
		stage.Sending = api.MoveReached(m.state, api.MoveSwitched) || m.proof.isSending || !m.stoppedAt.IsZero()
	}
	m.out.Stage.PublishIfChanged(&stage)
}
