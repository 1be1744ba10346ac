// Package ledger stands between the API's Nodes and AddressBlocks and the controllers that act on them,
// so that an object which merely goes missing takes no route, rule or grant with it.
package ledger

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
)

// Inputs are all that the controller reads.
type Inputs struct {
	Nodes, Unlisted *cluster.Store[cluster.Node]
	Blocks          *cluster.Store[cluster.Block]
	OtherPods       *cluster.Store[cluster.Pod] // they are read while any node is of a release that has no holding
	Freshness       reconcile.Input[cluster.Freshness]
	LocalPods       pods.Source
	// Routed returns the node to which the kernel routes each block. It is called once.
	Routed func(nodes map[string]*cluster.Node) map[netip.Prefix]string
}

// Outputs are the Nodes and blocks that stand.
type Outputs struct {
	Nodes   cluster.Store[cluster.Node]
	Blocks  cluster.Store[cluster.Block]
	Holding reconcile.Output[cluster.Holding]
}

type controller struct {
	node    string
	in      Inputs
	out     *Outputs
	loop    *reconcile.Loop
	ledger  *blocks.Ledger
	started bool
}

// New returns the controller. Run it once before any controller that reads its outputs starts.
func New(c config.Config, in Inputs, out *Outputs) *reconcile.Loop {
	l := &controller{node: c.Node, in: in, out: out, ledger: blocks.NewLedger(c.Node, c.AllRanges(), c.BlockGrace)}
	l.loop = &reconcile.Loop{Name: "ledger", Reconcile: l.reconcile}
	return l.loop.Watch(reconcile.Settle/4, in.Nodes, in.Blocks)
}

func (l *controller) reconcile(context.Context) error {
	fresh := l.in.Freshness.Value()
	e := blocks.Evidence{Now: time.Now(), Current: fresh.BehindSince.IsZero(), Nodes: l.in.Nodes.ByName()}
	e.Unlisted, e.Objects = l.in.Unlisted.ByName(), l.in.Blocks.List()
	local := sync.OnceValues(l.in.LocalPods.Refresh)
	e.InUse = l.inUse(e.Nodes, local)
	if !l.started {
		snapshot, _ := local() // the pods controller reports the error
		l.recall(e, snapshot)
	}
	nodes, standing, holding := l.ledger.Update(e)
	vanished := 0
	for _, b := range standing {
		if b.Vanished && b.Node == l.node {
			vanished++
		}
	}
	if len(standing) > len(e.Objects) || len(nodes) > len(e.Nodes) || vanished > 0 {
		l.loop.Trigger(reconcile.Tick) // what stands without an object depends on time, and on pods
	}
	l.out.Nodes.Replace(nodes)
	l.out.Blocks.Replace(standing)
	l.out.Holding.PublishIfChanged(&holding)
	if vanished > 0 {
		return fmt.Errorf("the AddressBlocks of %d of this node's blocks are missing; it goes on using them, and is claiming them again",
			vanished)
	}
	return nil
}

// recall starts from what the last agent had granted and routed.
func (l *controller) recall(e blocks.Evidence, local *pods.Snapshot) {
	l.started = true
	for block, node := range l.in.Routed(e.Nodes) {
		l.ledger.Recall(block, node, e.Now)
	}
	if local == nil {
		return
	}
	for _, share := range local.Grant {
		for _, block := range share.Blocks {
			l.ledger.Recall(block, l.node, e.Now)
		}
	}
}

// inUse looks at pods only when it is asked, which on a healthy cluster is when a block has just been given back.
func (l *controller) inUse(nodes map[string]*cluster.Node, local func() (*pods.Snapshot, error)) func(*cluster.Block) bool {
	addrsByNode := sync.OnceValue(func() map[string][]netip.Addr {
		addrs := map[string][]netip.Addr{}
		for _, pod := range l.in.OtherPods.List() {
			addrs[pod.Node] = append(addrs[pod.Node], pod.Addrs...)
		}
		return addrs
	})
	return func(b *cluster.Block) bool {
		if n := nodes[b.Node]; n != nil && slices.ContainsFunc(n.Published.Gateways, b.CIDR.Contains) {
			return true
		}
		if b.Node != l.node {
			return slices.ContainsFunc(addrsByNode()[b.Node], b.CIDR.Contains)
		}
		snapshot, err := local()
		return err != nil || snapshot.Grant.Block(b.CIDR.Addr()) == b.CIDR || blocks.Facts{Leased: snapshot.Leased()}.LeasedIn(b.CIDR)
	}
}
