// Package datapath joins the node to its peers. It owns the bridge, the routes and the iptables chains; a driver for
// each kind of path, in a package below this one, makes that kind's devices and says which entries it needs.
package datapath

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/api"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
)

// drainTimeout is how long WireGuard still accepts packets after the node's key has left its Node.
const drainTimeout = 10 * time.Second

// Status is published after each attempt to put a state into the kernel.
type Status struct {
	State                    // zero if the plan has no ranges
	Plan       *planner.Plan // the plan that State was made from
	ProbePort  uint16        // as in [cluster.Published]
	Encryption *cluster.Encryption
	Userspace  bool // wireguard-go carries the encrypted packets
	InSync     bool // the attempt succeeded
	WasInSync  bool // this attempt or an earlier one succeeded
}

// Active reports whether the datapath manages the node yet, so that State is filled in. It can be called on nil.
func (s *Status) Active() bool { return s != nil && len(s.Plan.Ranges) > 0 }

// Inputs are what the controller reads besides the kernel.
type Inputs struct {
	Plan       reconcile.Input[planner.Plan]
	Underlay   reconcile.Input[underlay.Endpoint]
	Installed  reconcile.Input[installer.Installed]
	Keys       reconcile.Input[encryption.Keys]
	Probes     reconcile.Input[paths.Probes]
	LinkProbes reconcile.Input[paths.LinkProbes]
	Netlink    *netwatch.Watcher
	Reports    *cluster.Store[cluster.MulticastReport]
	Freshness  reconcile.Input[cluster.Freshness]
}

// facts are the inputs other than probes. A change to any of them means a new State.
type facts struct {
	plan      *planner.Plan
	underlay  *underlay.Endpoint
	installed *installer.Installed
	keys      *encryption.Keys
}

// stockNetwork stands for the conflist that is yet to be installed.
var stockNetwork = installer.Installed{NetworkName: "weave", Masquerade: true}

// self returns the zero Node while the named one is missing.
func (f facts) self(name string) *cluster.Node { return cmp.Or(f.plan.Nodes[name], &cluster.Node{}) }

// A network is the kernel, as the controller sees it.
type network interface {
	// recall returns the kind of path that an earlier agent has left to each node, and whether it has left a WireGuard device.
	recall(nodes map[string]*cluster.Node) (kinds map[string]paths.Kind, hasWireGuard bool)
	// readSessions returns nil if it is too soon to read them again.
	readSessions() map[cluster.Key]paths.Session
	apply(*State, *multicast.Plan) error
	isUserspace() bool
	floodSerial() int
}

type controller struct {
	config    config.Config
	in        Inputs
	out       *reconcile.Output[Status]
	network   network
	probePort uint16
	groups    groupPlanner

	chooser     *paths.Chooser
	usage       Usage
	withdrawnAt time.Time // when the key was seen to have left the Node

	facts    facts
	probes   *paths.Probes
	self     paths.Self
	peers    []paths.Peer
	paths    []paths.Path
	state    *State // replaced only when the kernel must change
	chosenAt time.Time
}

// New returns the controller.
func New(
	c config.Config, host *node.Node, features nft.Features, in Inputs, out *reconcile.Output[Status], groups *reconcile.Output[Multicast],
) *reconcile.Loop {
	kernel := newKernel(host, features)
	d := &controller{config: c, in: in, out: out, network: kernel, probePort: kernel.vxlan.ProbePort()}
	d.groups = groupPlanner{in: in, out: groups, canFilter: features.Bridge}
	loop := &reconcile.Loop{Name: "datapath", Reason: api.ReasonTunnelFailed, Interval: reconcile.Tick, Reconcile: d.reconcile}
	in.Netlink.SubscribeAll(func(change netwatch.Change) {
		// Routes and neighbours wait for the next tick, since most of their changes are our own.
		if kernel.noteChange(change) && change.Object == netwatch.Link {
			loop.Trigger(reconcile.Settle)
		}
	})
	loop.Watch(reportsDelay, in.Reports)
	return loop.Watch(0, in.Plan, in.Underlay, in.Installed, in.Keys).Watch(reconcile.Settle, in.Probes, in.LinkProbes)
}

func (d *controller) reconcile(context.Context) error {
	now := facts{d.in.Plan.Load(), d.in.Underlay.Load(), d.in.Installed.Load(), d.in.Keys.Load()}
	if now.installed == nil && now.plan != nil && now.plan.Stage.Beside {
		now.installed = &stockNetwork
	}
	if now.plan == nil || now.underlay == nil || now.installed == nil || now.keys == nil {
		return nil
	}
	last := d.out.Value()
	status := &Status{Plan: now.plan, ProbePort: d.probePort, WasInSync: last.WasInSync}
	if !status.Active() {
		if last.Plan != now.plan {
			d.out.Publish(status)
		}
		return nil
	}
	changed := d.decide(now, d.in.Probes.Load())
	err := d.network.apply(d.state, d.groups.update(d.state))
	d.groups.publish(d.network.floodSerial())
	if changed || last.InSync != (err == nil) {
		status.State, status.InSync, status.WasInSync = *d.state, err == nil, last.WasInSync || err == nil
		status.Paths, status.Encryption, status.Userspace = d.paths, d.self.Encryption, d.network.isUserspace()
		d.out.Publish(status)
	}
	return err
}

// decide brings the paths and the state up to date, and reports whether they may have changed.
func (d *controller) decide(now facts, probes *paths.Probes) (changed bool) {
	if d.chooser == nil {
		kinds, hasWireGuard := d.network.recall(now.plan.Nodes)
		if d.chooser = paths.NewChooser(kinds); hasWireGuard {
			d.usage = Draining
		}
	}
	changed = now != d.facts || probes != d.probes
	last := d.facts
	if last.plan != nil && last.plan != now.plan && last.plan.RoutesAs(now.plan) {
		last.plan = now.plan
	}
	isNewPlan := now.plan != d.facts.plan
	if d.facts = now; now != last {
		d.follow(now)
	}
	if d.usage == Draining && d.hasDrained() {
		d.usage, d.state, changed = Unused, nil, true
	}
	if d.state != nil && time.Since(d.chosenAt) < choiceInterval(len(d.peers), d.state.switchesLinks()) {
		return isNewPlan
	}
	found := paths.Findings{Probes: *cmp.Or(probes, &paths.Probes{}), Link: d.in.LinkProbes.Value()}
	if d.usage == InUse {
		found.Sessions = d.network.readSessions()
	}
	if !changed && found.Sessions == nil && !d.config.DirectRouting {
		return false
	}
	d.chosenAt = time.Now()
	chosen := d.chooser.Choose(d.chosenAt, d.self, d.peers, found)
	if d.state == nil || !slices.EqualFunc(d.state.Paths, chosen, func(a, b paths.Path) bool { return a.Way == b.Way }) {
		d.state = newState(d.config, now, d.self.MTU, d.usage, chosen)
	}
	logSwitches(d.paths, chosen)
	changed = changed || !slices.EqualFunc(d.paths, chosen, paths.SameChoice)
	d.probes, d.paths, d.state.Paths = probes, chosen, chosen
	return changed
}

// choiceInterval is the least time between two choices for new findings alone. Among thousands of peers
// each round of probes has some new result, and a choice is slow. With no other path to switch to, it only passes the results on.
func choiceInterval(peers int, canSwitch bool) time.Duration {
	switch {
	case peers <= 1000:
		return 0
	case canSwitch:
		return 3 * time.Second
	}
	return reconcile.Resync
}

// logSwitches takes paths in order of name. A peer that joins or leaves gets no line.
func logSwitches(before, after []paths.Path) {
	const maxLines = 16
	lines := 0
	for _, path := range after {
		for len(before) > 0 && before[0].Name < path.Name {
			before = before[1:]
		}
		if len(before) == 0 || before[0].Name != path.Name || len(before[0].Blocks) == 0 {
			continue
		}
		if old := before[0]; (old.Kind != path.Kind || old.Via != path.Via) && lines < maxLines {
			slog.Info("path changed", "peer", path.Name, "from", old.Describe(), "to", path.Describe())
			lines++
		}
	}
}

// follow takes in new facts.
func (d *controller) follow(now facts) {
	c, keys := d.config, now.keys
	d.state = nil
	d.peers = paths.Peers(c.Node, now.underlay.Addr, slices.Concat(c.Ranges, now.plan.Others), now.plan.Nodes, now.plan.Blocks)
	paths.AddHosts(d.peers, now.plan.Located)
	d.self = paths.Self{
		Name: c.Node, Addr: now.underlay.Addr, Port: c.Port, Preshared: keys.Identity.Preshared,
		Detours: now.self(c.Node).Published.Detours,
		MTU:     cmp.Or(c.MTU, paths.ClusterMTU(offeredMTU(now.underlay.PodMTU, now.plan.Old), c.MinMTU(), d.peers)),
	}
	if c.DirectRouting {
		d.self.Subnets = now.underlay.Link.Subnets
	}
	if keys.PrivateKey.IsZero() || (keys.Mode == api.EncryptionOff && !paths.AnyRequires(d.self.Addr, d.peers)) {
		d.usage = min(d.usage, Draining)
		return
	}
	d.usage, d.withdrawnAt = InUse, time.Time{}
	d.self.Encryption = &cluster.Encryption{
		Mode: keys.Mode, PublicKey: keys.Identity.Public, Proofs: keys.Identity.Proofs(), Trusted: c.Encryption.Trusted,
	}
}

func (d *controller) hasDrained() bool {
	if d.facts.self(d.config.Node).Published.Encryption != nil {
		return false
	}
	d.withdrawnAt = cmp.Or(d.withdrawnAt, time.Now())
	return time.Since(d.withdrawnAt) > drainTimeout
}
