// Package datapath joins the node to its peers. It owns the bridge, the routes and the iptables chains; a driver for
// each kind of path, in a package below this one, makes that kind's devices and says which routes it needs.
package datapath

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/api"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// PeerLinks returns the links by which other nodes' pods are reached.
func PeerLinks() []string { return []string{node.UnicastTunnel} }

// TrustedLinks returns the links by which a packet from a pod may arrive. Firewall rules treat one from any other link as spoofed.
func TrustedLinks() []string { return append([]string{node.ClusterBridge}, PeerLinks()...) }

// State is what a node's network should be.
type State struct {
	Node     string
	Underlay underlay.Endpoint
	MTU      int // the pods'
	Ranges   []netip.Prefix
	Gateways []netip.Prefix // with the prefix length of their range
	Local    []netip.Prefix // the node's blocks
	Paths    []paths.Path
	// Segment is what ADD would ask of the node.
	Segment           node.Segment
	MasqueradeToLocal bool
}

// Status is published after each attempt to put a state into the kernel.
type Status struct {
	State                   // zero if the plan has no ranges
	Plan      *planner.Plan // the plan that State was made from
	ProbePort uint16        // as in [cluster.Published]
	InSync    bool          // the attempt succeeded
	WasInSync bool          // this attempt or an earlier one succeeded
}

// Active reports whether the datapath manages the node yet, so that State is filled in. It can be called on nil.
func (s *Status) Active() bool { return s != nil && len(s.Plan.Ranges) > 0 }

// Inputs are what the controller reads besides the kernel.
type Inputs struct {
	Plan      reconcile.Input[planner.Plan]
	Underlay  reconcile.Input[underlay.Endpoint]
	Installed reconcile.Input[installer.Installed]
	Probes    reconcile.Input[paths.Probes]
	Netlink   *netwatch.Watcher
}

// facts are the inputs other than probes. A change to any of them means a new State.
type facts struct {
	plan      *planner.Plan
	underlay  *underlay.Endpoint
	installed *installer.Installed
}

type controller struct {
	config    config.Config
	in        Inputs
	out       *reconcile.Output[Status]
	apply     func(*State) error
	probePort uint16

	facts  facts
	probes *paths.Probes
	peers  []paths.Peer
	paths  []paths.Path
	state  *State // replaced only when the kernel must change, so its Paths may have older probe results
}

// New returns the controller.
func New(c config.Config, host *node.Node, features nft.Features, in Inputs, out *reconcile.Output[Status]) *reconcile.Loop {
	kernel := newKernel(host, features)
	d := &controller{config: c, in: in, out: out, apply: kernel.apply, probePort: kernel.vxlan.ProbePort()}
	loop := &reconcile.Loop{Name: "datapath", Reason: api.ReasonTunnelFailed, Interval: reconcile.Tick, Reconcile: d.reconcile}
	in.Netlink.SubscribeAll(func(change netwatch.Change) {
		// Routes and neighbours wait for the next tick, since most of their changes are our own.
		if kernel.noteChange(change) && change.Object == netwatch.Link {
			loop.Trigger(reconcile.Settle)
		}
	})
	return loop.Watch(0, in.Plan, in.Underlay, in.Installed).Watch(reconcile.Settle, in.Probes)
}

func (d *controller) reconcile(context.Context) error {
	now := facts{d.in.Plan.Load(), d.in.Underlay.Load(), d.in.Installed.Load()}
	if now.plan == nil || now.underlay == nil || now.installed == nil {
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
	err := d.apply(d.state)
	if changed || last.InSync != (err == nil) {
		status.State, status.InSync, status.WasInSync = *d.state, err == nil, last.WasInSync || err == nil
		status.Paths = d.paths
		d.out.Publish(status)
	}
	return err
}

// decide brings the paths and the state up to date, and reports whether any input had changed.
func (d *controller) decide(now facts, probes *paths.Probes) (changed bool) {
	if now == d.facts && probes == d.probes {
		return false
	}
	if now != d.facts {
		d.peers, d.state = paths.Peers(d.config.Node, now.underlay.Addr, d.config.Ranges, now.plan.Nodes, now.plan.Blocks), nil
	}
	mtu := cmp.Or(d.config.MTU, paths.ClusterMTU(now.underlay.PodMTU, d.config.MinMTU(), d.peers))
	d.facts, d.probes, d.paths = now, probes, paths.Choose(d.peers, mtu, *cmp.Or(probes, &paths.Probes{}))
	if d.state == nil || !slices.EqualFunc(d.state.Paths, d.paths, func(a, b paths.Path) bool { return a.Kind == b.Kind }) {
		d.state = newState(d.config, now, mtu, d.paths)
	}
	return true
}

func newState(c config.Config, f facts, mtu int, all []paths.Path) *State {
	s := &State{Node: c.Node, Underlay: *f.underlay, MTU: mtu, Ranges: c.Ranges, Paths: all, MasqueradeToLocal: c.MasqueradeToLocal}
	for _, p := range f.plan.Ranges {
		if p.Share.Gateway.IsValid() {
			s.Gateways = append(s.Gateways, p.Share.Gateway)
		}
		s.Local = append(s.Local, p.Share.Blocks...)
		if p.Spare != nil { // keep routing it: an ADD may be taking an address from it
			s.Local = append(s.Local, p.Spare.CIDR)
		}
	}
	s.Segment = node.Segment{
		Network: f.installed.NetworkName, Masquerade: f.installed.Masquerade,
		Bridge: node.ClusterBridge, IsGateway: true, BackEnd: c.IPTables,
	}
	var pools []ipam.Pool
	shares := f.plan.Grant()
	for _, share := range shares {
		whole, _ := ipam.NewRange(share.Gateway) // the configuration has been checked
		pools = append(pools, share.Within(whole))
	}
	s.Segment.SetPools(pools, shares)
	return s
}
