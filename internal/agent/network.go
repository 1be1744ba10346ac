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
	"weave-cni/internal/agent/report"
	"weave-cni/internal/granted"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// A view is what the network's task last decided, for the others to read.
type view struct {
	state     *overlay.State // nil until there is one
	ownMTU    int
	plans     []blocks.Plan
	misfits   []*cluster.Block
	stalePods []report.StalePod
}

// network is the task that makes the node fit for pods. Only replan and the atomic fields are for other goroutines.
type network struct {
	*agent
	host      *node.Node
	overlay   *overlay.Overlay
	installer installer
	planners  []*blocks.Planner
	underlay  netip.Addr
	joined    bool // the overlay has been in place once

	outdated atomic.Bool
	view     atomic.Pointer[view]
	// up says that the node has been ready for pods. It is not taken back: the task's error says what is wrong now.
	up atomic.Bool
}

func newNetwork(a *agent, host *node.Node) *network {
	n := &network{agent: a, host: host, overlay: overlay.New(host), installer: installer{Config: a.Config, host: host}}
	for _, whole := range a.Ranges {
		n.planners = append(n.planners, blocks.NewPlanner(a.Node, whole, a.BlockGrace))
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
	if !n.enforcer.inForce.Load() {
		return nil // it calls us when it is, and has its own error until then
	}
	defer n.tasks.nudge(nodeTask)
	if n.outdated.Swap(false) {
		if err := n.decide(); err != nil {
			n.outdated.Store(true)
			return err
		}
		n.tasks.nudge(claimsTask)
	}
	v := n.view.Load()
	err := because("TunnelFailed", n.overlay.Apply(v.state))
	// A block that is lost must be withdrawn even while the tunnel is broken.
	if n.joined = n.joined || err == nil; n.joined {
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

func (n *network) awaitBlocks(plans []blocks.Plan) error {
	for _, p := range plans {
		switch {
		case len(p.Share.Blocks) > 0:
		case p.Share.Exhausted:
			return because("RangeExhausted", fmt.Errorf("the range %s is used up, and this node has no block of it; remove nodes, or use a wider IPALLOC_RANGE", p.Range))
		default:
			return because(awaitingBlock, fmt.Errorf("waiting for a block of %s", p.Range))
		}
	}
	return nil
}

// decide makes a new view.
func (n *network) decide() error {
	nodes, all := n.cache.Nodes.ByName(), n.cache.Blocks.List()
	if err := blocks.CheckRanges(n.Ranges, all); err != nil {
		n.refuse(all)
		return because("RangeMismatch", err)
	}
	mtu, err := n.locate(nodes[n.Node])
	if err != nil {
		return because("TunnelFailed", err)
	}
	if err := n.installer.prepare(); err != nil {
		return because("InstallFailed", err)
	}
	local, err := takeSurvey(n.host, n.Ranges)
	if err != nil {
		return because("InstallFailed", err)
	}
	v, facts := &view{ownMTU: mtu}, n.gather(nodes, all, local)
	for _, planner := range n.planners {
		v.plans = append(v.plans, planner.Plan(facts))
	}
	v.state, v.stalePods = n.stateFor(v, overlay.Peers(n.Node, n.underlay, n.Ranges, nodes, all)), n.findStalePods(local, v.plans)
	n.view.Store(v)
	return nil
}

// refuse leaves the node as it is. Only an agent that has never held a grant gives up claims, which no pod can be using.
func (n *network) refuse(all []*cluster.Block) {
	v := &view{}
	if grant, err := granted.Load(); len(grant) == 0 && err == nil {
		v.misfits = blocks.Misfits(n.Node, all)
	}
	n.view.Store(v)
	n.tasks.nudge(claimsTask)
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
	if mtu = cmp.Or(n.MTU, mtu); mtu < n.MinMTU() {
		return 0, fmt.Errorf("the link of %s leaves pods an MTU of %d, and they need %d; raise it, or set WEAVE_MTU", n.underlay, mtu, n.MinMTU())
	}
	return mtu, nil
}

func (n *network) gather(nodes map[string]*cluster.Node, all []*cluster.Block, local survey) blocks.Facts {
	f := blocks.Facts{Now: time.Now(), Blocks: all, Nodes: nodes, Leased: local.leased(), Strangers: map[netip.Addr]bool{}}
	for addr := range local.strangers {
		f.Strangers[addr] = true
	}
	for _, pod := range n.cache.Pods.List() {
		if pod.Node != n.Node && !pod.HostNetwork {
			f.Elsewhere = append(f.Elsewhere, pod.Addrs...)
		}
	}
	// These are hints, so what cannot be read is left out.
	grant, _ := granted.Load()
	for _, share := range grant {
		f.Gateways = append(f.Gateways, share.Gateway.Addr())
	}
	if local.bridge.Index != 0 {
		held, _ := n.host.Addresses(local.bridge)
		for _, address := range held {
			f.Gateways = append(f.Gateways, address.Addr())
		}
	}
	if self := nodes[n.Node]; self != nil {
		f.Gateways = append(f.Gateways, self.Published.Gateways...)
	}
	return f
}

func (n *network) stateFor(v *view, peers []overlay.Peer) *overlay.State {
	s := &overlay.State{
		Name: n.Node, Underlay: n.underlay, Ranges: n.Ranges, Peers: peers, MasqueradeToLocal: n.MasqueradeToLocal,
		MTU: cmp.Or(n.MTU, overlay.ClusterMTU(v.ownMTU, n.MinMTU(), peers)), Segment: n.installer.segment(),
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
	grant := grantOf(v.plans)
	for _, share := range grant {
		whole, _ := ipam.NewRange(share.Gateway) // the configuration has been checked
		pools = append(pools, share.Within(whole))
	}
	s.Segment.SetPools(pools, grant)
	return s
}

func grantOf(plans []blocks.Plan) (grant granted.Grant) {
	for _, p := range plans {
		if len(p.Share.Blocks) > 0 {
			grant = append(grant, p.Share)
		}
	}
	return grant
}

// grant withdraws a spare block, and only then looks for leases in it. ADD does the
// same the other way round, so one of the two always sees the other.
func (n *network) grant(plans []blocks.Plan) error {
	err := grantOf(plans).Save()
	for i, p := range plans {
		if p.Spare == nil || err != nil {
			continue
		}
		local, surveyErr := takeSurvey(n.host, n.Ranges)
		if err = errors.Join(err, surveyErr); err == nil && !anyKey(local.leased(), p.Spare.CIDR.Contains) {
			n.planners[i].Retire(p.Spare)
		}
		n.replan()
	}
	return err
}

func anyKey[V any](m map[netip.Addr]V, match func(netip.Addr) bool) bool {
	for addr := range m {
		if match(addr) {
			return true
		}
	}
	return false
}
