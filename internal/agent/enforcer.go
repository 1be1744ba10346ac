package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// enforcer is the task that keeps NetworkPolicy in the kernel. Only its atomic fields, and
// the methods that set them, are for other goroutines.
type enforcer struct {
	*agent
	host   *node.Node
	tables *nft.Keeper
	local  survey
	// admitted is the port that the kernel lets use each address. It is nil while there are no tables.
	admitted map[netip.Addr]int
	// unguarded says that any vacant address may have tracked connections, since the tables have not been there all along.
	unguarded bool
	listen    sync.Once
	pace      pace

	changed, churned, linksChanged atomic.Bool
	// inForce says that the tables have been in place once, so pods may start.
	inForce atomic.Bool
	world   atomic.Pointer[policy.World]
	summary atomic.Pointer[api.Policy]
	denials denials
}

func newEnforcer(a *agent, host *node.Node) *enforcer {
	e := &enforcer{agent: a, host: host, tables: nft.NewKeeper(node.PolicyTable)}
	e.world.Store(&policy.World{})
	e.summary.Store(&api.Policy{Enabled: a.EnforcePolicy, Held: []string{}})
	e.linksChanged.Store(true)
	return e
}

func (e *enforcer) recompile() {
	e.changed.Store(true)
	e.tasks.queue.Add(policyTask)
}

// followChurn is recompile for Pods and blocks, which in a large cluster never stop changing.
func (e *enforcer) followChurn() {
	e.churned.Store(true)
	e.tasks.queue.Add(policyTask)
}

// resurvey waits a moment, since one ADD is several changes.
func (e *enforcer) resurvey() {
	e.linksChanged.Store(true)
	e.tasks.queue.AddAfter(policyTask, 2*time.Millisecond)
}

func (e *enforcer) sync(context.Context) error {
	if err := e.enforce(); err != nil {
		e.linksChanged.Store(true)
		return because("PolicyFailed", err)
	}
	if !e.inForce.Swap(true) {
		e.network.replan()
	}
	return nil
}

func (e *enforcer) enforce() (err error) {
	changed := e.changed.Swap(false) || e.churnIsDue()
	policies := e.cache.Policies.List()
	if len(policies) == 0 {
		e.admitted = nil
		e.flows.cancel()
		e.world.Store(&policy.World{})
		e.summary.Store(&api.Policy{Enabled: e.EnforcePolicy, Held: []string{}})
		return e.tables.Apply()
	}
	e.listen.Do(func() { go e.denials.follow(&e.world) })
	e.denials.countUnreported(e.tables)
	if e.admitted == nil {
		if err := e.inherit(); err != nil {
			return err
		}
	}
	if e.tables.Damaged() && e.inForce.Load() {
		slog.Warn("something changed the nftables table " + node.PolicyTable + "; making it anew")
		e.unguarded = true
	}
	if e.linksChanged.Swap(false) || e.unguarded {
		if e.local, err = takeSurvey(e.host, e.Ranges); err != nil {
			return err
		}
	} else if !changed {
		return nil
	}
	e.churned.Store(false)
	defer e.pace.rest(time.Now(), 1)
	return e.apply(policies)
}

// churnIsDue has the task run again if it is not due yet.
func (e *enforcer) churnIsDue() bool {
	churned, left := e.churned.Load(), e.pace.left()
	if churned && left > 0 {
		e.tasks.queue.AddAfter(policyTask, left)
	}
	return churned && left <= 0
}

func (e *enforcer) apply(policies []*cluster.Policy) error {
	cleared, waiting := e.screen(e.ports())
	w := e.describe(policies)
	held := w.Admit(e.Node, e.cache.Pods.List(), cleared)
	tables, local := policy.Compile(w)
	if err := e.tables.Apply(tables...); err != nil {
		return err
	}
	before := e.admitted
	e.admitted = w.Admitted()
	e.flows.forget(e.vacated(before, w, local > 0))
	e.unguarded = false
	for _, p := range waiting {
		held = append(held, fmt.Sprintf("%s %v: the connections of its address's last holder are still tracked", p.Name, p.Addrs))
		if !slices.ContainsFunc(p.Addrs, e.flows.await) { // they have just gone
			e.recompile()
		}
	}
	e.announceNewcomers(before)
	e.world.Store(w)
	e.summary.Store(&api.Policy{Enabled: true, Cluster: len(policies), Local: local, Held: append([]string{}, held...)})
	return nil
}

func (e *enforcer) ownBlocks() (own []netip.Prefix) {
	for _, b := range e.cache.Blocks.List() {
		if b.Node == e.Node {
			own = append(own, b.CIDR)
		}
	}
	return own
}

func (e *enforcer) announceNewcomers(before map[netip.Addr]int) {
	newcomers := slices.DeleteFunc(slices.Clone(e.local.leases), func(lease ipam.Lease) bool {
		return !slices.ContainsFunc(lease.Addrs, func(addr netip.Addr) bool { return e.admitted[addr] != before[addr] && e.admitted[addr] != 0 })
	})
	if len(newcomers) == 0 {
		return
	}
	go func() { // closing a packet socket takes milliseconds
		for _, lease := range newcomers {
			// It fails for a pod that is gone, or whose ADD has yet to announce it. At worst, caches expire.
			_ = announce(e.host.Namespace, lease)
		}
	}()
}

// describe returns the world without its pods.
func (e *enforcer) describe(policies []*cluster.Policy) *policy.World {
	w := &policy.World{Policies: policies, Namespaces: e.cache.Namespaces.ByName(), Ranges: e.Ranges, Blocks: e.ownBlocks(), BridgeMAC: e.local.bridge.MAC}
	for _, p := range e.local.ports {
		if p.Label.Bridge != node.ClusterBridge {
			w.Exempt = append(w.Exempt, p.Index)
		}
	}
	return w
}

// ports returns those on the bridge that have their addresses. A lease names the pod long before its status has them.
func (e *enforcer) ports() (ports []policy.Port) {
	leases := map[int]ipam.Lease{}
	for _, lease := range e.local.leases {
		leases[lease.Link.Index] = lease
	}
	for _, p := range e.local.ports {
		lease := leases[p.Index]
		// One that was restored from its port names no sandbox, and no pod.
		port := policy.Port{Index: p.Index, Name: p.Name, MAC: p.PodMAC(), Addrs: p.Addrs(), Leased: lease.Sandbox != "", Pod: lease.Pod, UID: lease.PodUID}
		if p.Label.Bridge == node.ClusterBridge && len(port.Addrs) > 0 {
			ports = append(ports, port)
		}
	}
	for addr, link := range e.local.strangers {
		if link.Master == e.local.bridge.Index && link.Master != 0 {
			ports = append(ports, policy.Port{Index: link.Index, Name: link.Name, Addrs: []netip.Addr{addr}})
		}
	}
	slices.SortFunc(ports, func(a, b policy.Port) int { return a.Index - b.Index })
	return ports
}
