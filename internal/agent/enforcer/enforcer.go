// Package enforcer keeps NetworkPolicy in the kernel, as the tables that package policy compiles.
package enforcer

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/conntrack"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/node/admission"
	"weave-cni/ipam"
)

// Name is the name of the loop.
const Name = "policy"

// catchUpTime keeps the pods that were admitted without their Pods from being held back while a resumed watch brings those.
const catchUpTime = 30 * time.Second

// reconsiderInterval is how often refused policies are tried again, which may hold up the others for a second.
const reconsiderInterval = 10 * time.Minute

// churnPauseFactor keeps the work for other nodes' changes to a third of a core, however many there are.
const churnPauseFactor = 2

// Status is the policy that the kernel enforces. The plugin is installed only after the first Status.
type Status struct {
	Summary api.Policy
	Held    []policy.Held
	Refused []policy.Refusal
	World   *policy.World // empty while the cluster has no policy
}

// A Kernel is what the enforcer needs of the node.
type Kernel struct {
	Tables    Tables
	IsLocal   func(netip.Addr) bool // the node itself has the address
	Announce  func([]ipam.Lease)    // must not block
	LinkName  func(index int) string
	Features  nft.Features
	Heartbeat Heartbeat
}

// A Heartbeat tells ADD whether it can count on the agent, as an [admission.Heartbeat] does.
type Heartbeat interface {
	Beat(behind bool) error
	Lapsed() bool
	Stop()
}

// Tables are the policy tables, as an [nft.Keeper] keeps them.
type Tables interface {
	Apply(...nft.Table) error
	Damaged() bool
	Elements(family nft.Family, set string) (keys []string, found bool, err error)
}

// Inputs are what the enforcer reads besides the kernel.
type Inputs struct {
	Policies        *cluster.Store[cluster.Policy]
	Namespaces      *cluster.Store[cluster.Namespace]
	Pods, OtherPods *cluster.Store[cluster.Pod]
	Reports         *cluster.Store[cluster.Report]
	Nodes           *cluster.Store[cluster.Node]
	Blocks          *cluster.Store[cluster.Block]
	Freshness       reconcile.Input[cluster.Freshness]
	Ranges          reconcile.Input[ranges.Verdict]
	LocalPods       pods.Source
	Flushed         reconcile.Input[conntrack.Serial]
	Stage           reconcile.Input[move.Stage]
	// TrustedLinks are the only links by which packets from a pod's address may arrive.
	TrustedLinks []string
}

// Outputs are what the enforcer publishes.
type Outputs struct {
	Status reconcile.Output[Status]
	Flush  reconcile.Output[conntrack.Request]
}

// A revision identifies the inputs of one compile.
type revision struct {
	policies, namespaces, ownPods, cleanings uint64
	local                                    *pods.Snapshot
	verdict                                  *ranges.Verdict
	oldSubnet                                netip.Prefix
	behind                                   bool
	churn                                    [4]uint64 // others' Pods, reports, Nodes and blocks, which in a large cluster never rest
}

type controller struct {
	config config.Config
	kernel Kernel
	in     Inputs
	out    *Outputs
	loop   *reconcile.Loop

	compiler  *policy.Compiler // nil while the cluster has no policy
	topology  topology
	refusedAt time.Time // when policies were last tried, and some refused; otherwise zero
	compiled  revision  // zero if the next run must compile
	throttle  reconcile.Throttle
	handover  handover
	behindAt  time.Time // when the cache of Pods was last behind
	cleanings uint64    // the flushes that have cleaned some address of the node's
}

// New returns the controller.
func New(c config.Config, kernel Kernel, in Inputs, out *Outputs) *reconcile.Loop {
	e := &controller{config: c, kernel: kernel, in: in, out: out, handover: handover{isLocal: kernel.IsLocal}}
	e.loop = &reconcile.Loop{Name: Name, Reason: api.ReasonPolicyFailed, Interval: reconcile.Tick, Reconcile: e.reconcile}
	e.loop.Watch(0, in.Policies, in.Namespaces, in.Pods, in.OtherPods, in.Reports, in.Nodes, in.Blocks)
	return e.loop.Watch(0, in.Freshness, in.Ranges, in.LocalPods, in.Flushed, in.Stage)
}

var errBypassed = reconcile.Error{Reason: api.ReasonPolicyBypassed, Err: errors.New(
	"traffic to Services gets round NetworkPolicy: kube-proxy is in IPVS mode, and the kernel lacks CONFIG_NFT_FIB_INET or " +
		"CONFIG_NF_CONNTRACK_LABELS; use another kernel, or change kube-proxy's mode and run ip link delete kube-ipvs0")}

func (e *controller) reconcile(context.Context) error {
	fresh := e.in.Freshness.Value()
	lacksPods := !fresh.HasOtherPods && len(e.in.Policies.List()) > 0
	if !fresh.Synced || lacksPods || !e.in.Ranges.Load().Accepted() || e.in.Stage.Load() == nil {
		return nil // tables for a part of the cluster, or for the wrong range, would cut off running pods
	}
	behind := !fresh.PodsBehindSince.IsZero() && time.Since(fresh.PodsBehindSince) > admission.Grace
	if behind {
		e.behindAt = time.Now()
	}
	// After a hang the watch looks healthy, but has yet to bring the Pods that ADD has admitted meanwhile.
	if err := e.enforce(time.Since(e.behindAt) < catchUpTime || e.kernel.Heartbeat.Lapsed()); err != nil {
		return err
	}
	if e.out.Status.Value().Summary.Cluster == 0 {
		e.kernel.Heartbeat.Stop()
		return nil
	}
	_ = e.kernel.Heartbeat.Beat(behind) // if its directory cannot be written, neither can a lease, which the self-test reports
	if e.in.LocalPods.Value().ProxyUsesIPVS && !e.kernel.Features.Origin {
		return errBypassed
	}
	return nil
}

func (e *controller) enforce(behind bool) error {
	defer func() { e.out.Flush.PublishIfChanged(new(e.handover.flush)) }()
	released, cleaned := e.handover.noteFlushed(e.in.Flushed.Value(), e.topology.own)
	if cleaned {
		e.cleanings++
	}
	now := revision{policies: e.in.Policies.Version(), namespaces: e.in.Namespaces.Version(), local: e.in.LocalPods.Load(), behind: behind}
	now.verdict, now.oldSubnet = e.in.Ranges.Load(), e.in.Stage.Value().Old.Subnet
	now.ownPods, now.cleanings = e.in.Pods.Version(), e.cleanings
	now.churn = [...]uint64{e.in.OtherPods.Version(), e.in.Reports.Version(), e.in.Nodes.Version(), e.in.Blocks.Version()}
	policies := e.in.Policies.List()
	if len(policies) == 0 {
		return e.removeTables()
	} else if !e.in.Freshness.Value().HasOtherPods { // the first policy has only just come
		return nil
	}
	if e.compiler == nil {
		e.compiler, e.topology = policy.NewCompiler(e.config.Node), topology{}
	}
	if err := e.checkTables(); err != nil {
		return err
	}
	if !e.refusedAt.IsZero() && time.Since(e.refusedAt) > reconsiderInterval {
		e.compiler.Reconsider()
		e.compiled, e.refusedAt = revision{}, time.Time{}
	}
	if expires := e.topology.expires; !expires.IsZero() && time.Now().After(expires) {
		e.topology.of, e.compiled = topologyRevision{}, revision{}
	}
	if released {
		e.compiled = revision{}
	}
	if e.handover.needsFullFlush || now.local == nil {
		// Take a fresh snapshot: a pod that is missing from a stale one would have its connections flushed as unused.
		local, err := e.in.LocalPods.Refresh()
		if local == nil {
			return err
		}
		now.local, e.compiled = local, revision{}
	}
	return e.update(now, policies)
}

// update compiles at once for a change to the node or to a policy. Churn may have to wait, and mostly changes only sets, or nothing.
func (e *controller) update(now revision, policies []*cluster.Policy) error {
	before := e.compiled
	before.churn = now.churn
	onlyChurn := before == now
	if now == e.compiled {
		return nil
	} else if pause := e.throttle.Remaining(); onlyChurn && pause > 0 {
		e.loop.Trigger(pause)
		return nil
	}
	e.compiler.NotePods(e.in.OtherPods.Changes())
	e.compiler.NotePods(e.in.Pods.Changes())
	e.compiler.NoteReports(e.in.Reports.Changes())
	e.updateTopology()
	if e.compiled = (revision{}); !e.in.Freshness.Value().HasOtherPods { // the changes may be those of emptying the store
		return nil
	}
	e.compiled = now
	if onlyChurn {
		defer e.throttle.Pause(time.Now(), churnPauseFactor)
		if tables, isEnough := e.compiler.Refresh(); isEnough {
			return e.refresh(tables)
		}
	}
	return e.compile(policies, now.local, now.behind)
}

func (e *controller) removeTables() error {
	e.handover.reset()
	e.compiled, e.compiler, e.refusedAt = revision{}, nil, time.Time{}
	e.in.Pods.Rewind()
	e.in.OtherPods.Rewind()
	e.in.Reports.Rewind()
	if err := e.kernel.Tables.Apply(); err != nil {
		return err
	}
	e.out.Status.PublishIfChanged(&Status{Summary: api.Policy{Enabled: e.config.EnforcePolicy, Held: []string{}}, World: &policy.World{}})
	return nil
}

// checkTables takes over from an earlier agent's tables, and notices if something has changed ours.
func (e *controller) checkTables() error {
	if e.handover.admitted == nil {
		e.updateTopology()
		if err := e.handover.inherit(e.kernel, e.topology.own); err != nil {
			return err
		}
	}
	if e.kernel.Tables.Damaged() && e.out.Status.Load() != nil {
		if !e.kernel.Heartbeat.Lapsed() {
			slog.Warn("something changed the nftables table " + node.PolicyTable + "; repairing it")
		}
		e.handover.needsFullFlush = true
	}
	return nil
}

// refresh takes no tables if they have not changed.
func (e *controller) refresh(tables []nft.Table) error {
	if tables != nil {
		if err := e.kernel.Tables.Apply(tables...); err != nil {
			e.compiled = revision{}
			return err
		}
	}
	e.handover.commit(e.handover.admitted, e.takeVacated(e.out.Status.Value().Summary.Local), e.topology.own)
	return nil
}

// takeVacated returns none unless some pod is isolated, since other nodes' addresses matter only to such a one.
func (e *controller) takeVacated(localPolicies int) []netip.Addr {
	if vacated := e.compiler.TakeVacated(); localPolicies > 0 {
		return vacated
	}
	return nil
}

func (e *controller) compile(policies []*cluster.Policy, local *pods.Snapshot, behind bool) error {
	veths, onOtherBridges := hostVeths(local)
	t := e.topology
	w := &policy.World{
		Policies: policies, Namespaces: e.in.Namespaces.ByName(), Clean: e.handover.clean(t.own), Behind: behind,
		Ranges: t.ranges, Nodes: t.nodes, AllBlocks: t.blocks, Blocks: t.own, Located: t.located,
		BridgeMAC: local.Bridge.MAC, VethPrefix: node.HostVethPrefix, Exempt: onOtherBridges,
		TrustedLinks: e.in.TrustedLinks, DirectRouting: e.config.DirectRouting,
		IPVS: local.IPVS && e.kernel.Features.Origin, NoBridgeTable: !e.kernel.Features.Bridge, OnFlannel: t.of.oldSubnet.IsValid(),
	}
	clean, waiting := e.handover.partition(veths)
	result := e.compiler.Compile(w, clean)
	if err := e.kernel.Tables.Apply(result.Tables...); err != nil {
		e.compiled = revision{}
		return err
	}
	admitted := w.Admitted()
	e.kernel.Announce(newlyAdmitted(local.Leases, e.handover.admitted, admitted))
	e.handover.commit(admitted, e.takeVacated(result.Local), w.Blocks)
	anyReady := e.handover.noteWaiting(waiting)
	if anyReady {
		e.compiled = revision{}
		e.loop.Trigger(0)
	}
	if len(result.Refused) == 0 {
		e.refusedAt = time.Time{}
	} else if e.refusedAt.IsZero() {
		e.refusedAt = time.Now()
	}
	e.out.Status.Publish(newStatus(w, result, waiting))
	return nil
}

func newStatus(w *policy.World, result policy.Result, waiting []policy.Veth) *Status {
	s := &Status{World: w, Held: result.Held, Refused: result.Refused}
	s.Summary = api.Policy{Enabled: true, Cluster: len(w.Policies), Local: result.Local, Held: []string{}}
	for _, veth := range waiting {
		const reason = "waiting for conntrack to be flushed for its address"
		s.Held = append(s.Held, policy.Held{Veth: veth.Name, Addrs: veth.Addrs, Reason: reason})
	}
	for _, h := range s.Held {
		s.Summary.Held = append(s.Summary.Held, h.String())
	}
	for _, r := range s.Refused {
		s.Summary.Refused = append(s.Summary.Refused, r.Policy.String())
	}
	return s
}

// newlyAdmitted returns the leases with an address that a host veth may use now, and could not before.
func newlyAdmitted(leases []ipam.Lease, before, now map[netip.Addr]string) []ipam.Lease {
	return slices.DeleteFunc(slices.Clone(leases), func(lease ipam.Lease) bool {
		return !slices.ContainsFunc(lease.Addrs, func(addr netip.Addr) bool { return now[addr] != "" && now[addr] != before[addr] })
	})
}
