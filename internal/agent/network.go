package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/overlay"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// A view is what the network's task last decided, for the others to read.
type view struct {
	state     *overlay.State // nil until there is one
	pathMTU   int            // what the node's link leaves pods
	plans     []blocks.Plan
	swept     []*cluster.Block // to delete
	stalePods []api.StalePod
}

// network is the task that makes the node fit for pods. Only replan and the atomic fields are for other goroutines.
type network struct {
	*agent
	host        *node.Node
	overlay     *overlay.Overlay
	installer   installer
	planners    []*blocks.Planner
	sweeper     blocks.Sweeper
	inspections pace
	underlay    netip.Addr
	joined      bool // the overlay has been in place once

	outdated atomic.Bool
	view     atomic.Pointer[view]
	// up says that the node has been ready for pods. It is not taken back: the task's error says what is wrong now.
	up atomic.Bool
}

func newNetwork(a *agent, host *node.Node) *network {
	n := &network{agent: a, host: host, overlay: overlay.New(host), installer: installer{Config: a.Config, host: host}}
	n.sweeper = blocks.Sweeper{Node: a.Node, Ranges: a.Ranges, Grace: a.BlockGrace}
	for _, whole := range a.Ranges {
		n.planners = append(n.planners, blocks.NewPlanner(a.Node, whole))
	}
	n.view.Store(&view{})
	n.outdated.Store(true)
	return n
}

func (n *network) replan() {
	n.outdated.Store(true)
	n.tasks.queue.AddAfter(networkTask, settle)
}

// sync goes from what must be there first to what lets pods start: policy, plugin, tunnel, grant, configuration.
func (n *network) sync(context.Context) error {
	defer n.tasks.nudge(nodeTask)
	if n.outdated.Load() {
		if err := n.withdrawLost(); err != nil {
			return because("InstallFailed", err)
		}
	}
	if !n.enforcer.inForce.Load() {
		return nil // it calls us when it is, and has its own error until then
	}
	changed := n.outdated.Swap(false)
	if changed {
		err := n.refresh()
		n.tasks.nudge(claimsTask)
		if err != nil {
			n.outdated.Store(true)
			return err
		}
	}
	v := n.view.Load()
	err := because("TunnelFailed", n.connect(v.state, changed))
	if n.joined {
		err = cmp.Or(err, because("InstallFailed", n.grant(v.plans)))
	}
	if err = cmp.Or(err, n.awaitBlocks(v.plans)); err != nil {
		return err
	}
	if !n.up.Load() && slices.ContainsFunc(v.plans, func(p blocks.Plan) bool { return p.Claim.IsValid() }) {
		return nil // pods that have waited for the node come in a burst
	}
	if err := n.installer.configure(); err != nil {
		return because("InstallFailed", err)
	}
	n.up.Store(true)
	return nil
}

// connect looks for damage less often where that is slow, as with a huge table of legacy iptables.
func (n *network) connect(state *overlay.State, changed bool) error {
	if !changed && !n.overlay.Harmed() && n.inspections.left() > 0 {
		return nil
	}
	start := time.Now()
	n.inspections = pace{}
	if err := n.overlay.Apply(state); err != nil {
		return err
	}
	if !changed {
		n.inspections.rest(start, 100)
	}
	n.joined = true
	return nil
}

func (n *network) awaitBlocks(plans []blocks.Plan) error {
	for _, p := range plans {
		switch {
		case len(p.Share.Blocks) > 0:
		case p.Share.Exhausted:
			return because("RangeExhausted", fmt.Errorf("the range %s is used up, and this node has no block of it; remove nodes, or use a wider IPALLOC_RANGE", p.Range))
		default:
			return because(awaitingBlock, errors.Join(fmt.Errorf("waiting for a block of %s", p.Range), n.tasks.of(claimsTask).err))
		}
	}
	return nil
}

// refresh makes a new view, once the node has shown that it belongs here.
func (n *network) refresh() error {
	nodes, all := n.cache.Nodes.ByName(), n.cache.Blocks.List()
	if err := blocks.CheckRanges(n.Ranges, all); err != nil {
		return because("RangeMismatch", errors.Join(err, n.standAside(nodes, all)))
	}
	mtu, err := n.locate(nodes[n.Node])
	if err != nil {
		return because("TunnelFailed", err)
	}
	if err := n.installer.prepare(); err != nil {
		return because("InstallFailed", err)
	}
	facts, local, err := n.gather(nodes, all)
	if err != nil {
		return because("InstallFailed", err)
	}
	v := &view{pathMTU: mtu, swept: n.sweeper.Sweep(facts)}
	for _, planner := range n.planners {
		v.plans = append(v.plans, planner.Plan(facts))
	}
	v.state = n.stateFor(v, overlay.Peers(n.Node, n.underlay, n.Ranges, nodes, all))
	v.stalePods = n.findStalePods(local, v.plans)
	n.view.Store(v)
	return nil
}

// standAside leaves the node as it is. It still sweeps, since the block that it disagrees with may be a deleted Node's.
func (n *network) standAside(nodes map[string]*cluster.Node, all []*cluster.Block) error {
	v := &view{}
	facts, _, err := n.gather(nodes, all)
	if err == nil {
		v.swept = n.sweeper.Sweep(facts)
	}
	for _, planner := range n.planners { // in case the range becomes ours while they are on their way out
		for _, b := range v.swept {
			planner.Retire(b)
		}
	}
	n.view.Store(v)
	return err
}

// locate finds the tunnel's end on this node, and keeps the last one while the Node is deleted.
func (n *network) locate(self *cluster.Node) (mtu int, err error) {
	if self != nil {
		n.underlay = cmp.Or(self.Underlay(false), self.Underlay(true), n.underlay)
	}
	if !n.underlay.IsValid() {
		return 0, fmt.Errorf("there is no Node %q with an InternalIP; HOSTNAME must be the node's name, and the kubelet must report an address", n.Node)
	}
	if mtu, err = overlay.DetectMTU(n.host, n.underlay); err != nil {
		return 0, err
	}
	if n.MTU == 0 && mtu < n.MinMTU() {
		return 0, fmt.Errorf("the link of %s leaves pods an MTU of %d, and they need %d; raise it, or set WEAVE_MTU", n.underlay, mtu, n.MinMTU())
	}
	return mtu, nil
}

func (n *network) stateFor(v *view, peers []overlay.Peer) *overlay.State {
	s := &overlay.State{
		Name: n.Node, Underlay: n.underlay, Ranges: n.Ranges, Peers: peers, MasqueradeToLocal: n.MasqueradeToLocal,
		MTU: cmp.Or(n.MTU, overlay.ClusterMTU(v.pathMTU, n.MinMTU(), peers)), Segment: n.installer.segment(),
	}
	for _, p := range v.plans {
		if p.Share.Gateway.IsValid() {
			s.Gateways = append(s.Gateways, p.Share.Gateway)
		}
		if s.Local = append(s.Local, p.Share.Blocks...); p.Spare != nil {
			s.Local = append(s.Local, p.Spare.CIDR)
		}
	}
	var pools []ipam.Pool
	shares := grantOf(v.plans)
	for _, share := range shares {
		whole, _ := ipam.NewRange(share.Gateway) // the configuration has been checked
		pools = append(pools, share.Within(whole))
	}
	s.Segment.SetPools(pools, shares)
	return s
}
