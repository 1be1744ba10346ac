package agent

import (
	"context"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/claims"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/conntrack"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/datapath/snat"
	"weave-cni/internal/agent/demand"
	"weave-cni/internal/agent/denials"
	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/agent/granter"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/kube"
	"weave-cni/internal/agent/ledger"
	"weave-cni/internal/agent/linkprobe"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/mover"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/probe"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/reports"
	"weave-cni/internal/agent/selftest"
	"weave-cni/internal/agent/snooper"
	"weave-cni/internal/agent/status"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/api"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
	"weave-cni/internal/node/calls"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/ping"
	"weave-cni/netutil"
)

// outputs are the wires between the controllers.
type outputs struct {
	cache      cluster.Cache
	freshness  reconcile.Output[cluster.Freshness]
	netlink    netwatch.Watcher
	decision   reconcile.Output[encryption.Decision]
	keys       reconcile.Output[encryption.Keys]
	standing   ledger.Outputs
	verdict    reconcile.Output[ranges.Verdict]
	policy     enforcer.Outputs
	flushed    reconcile.Output[conntrack.Serial]
	denied     denials.Counts
	endpoint   reconcile.Output[underlay.Endpoint]
	installed  reconcile.Output[installer.Installed]
	plan       reconcile.Output[planner.Plan]
	routed     reconcile.Output[datapath.Status]
	multicast  reconcile.Output[datapath.Multicast]
	members    reconcile.Output[snooper.Status]
	probes     reconcile.Output[paths.Probes]
	linkProbes reconcile.Output[paths.LinkProbes]
	granted    granter.Outputs
	up         reconcile.Output[installer.Up]
	moved      mover.Outputs
}

// wiring is the controllers, with each one's inputs connected to the others' outputs.
type wiring struct {
	outputs
	reporter status.Reporter   // its Loops are all of them
	early    []*reconcile.Loop // the first of those, which start before the API has answered
	ledger   *reconcile.Loop   // must run once before the rest

	config    config.Config
	kernel    features.Kernel
	client    *kube.Client
	localPods *pods.Watcher
	demand    *demand.Demand
	openErr   error
}

// wire starts nothing.
func wire(c config.Config, kernel features.Kernel, client *kube.Client) (*wiring, error) {
	warnings := kernel.Warnings(c.EnforcePolicy, c.DirectRouting)
	c.DirectRouting = c.DirectRouting && kernel.Origin
	w := &wiring{config: c, kernel: kernel, client: client}
	w.localPods = pods.New(c, w.open(), pods.Inputs{Links: &w.netlink, Pods: &w.cache.Pods, Policies: &w.cache.Policies})
	w.demand = demand.New(demand.Inputs{Policies: &w.cache.Policies, Plan: &w.plan, Freshness: &w.freshness})
	w.early = []*reconcile.Loop{
		encryption.New(c, w.open(), &w.verdict, &w.decision),
		w.onAPI(encryption.NewPassword(c, client.ClusterID, &w.decision, &w.keys)),
		w.demand.Loop,
	}
	host := w.open()
	w.ledger = w.onAPI(ledger.New(c, ledger.Inputs{
		Nodes: &w.cache.Nodes, Unlisted: &w.cache.Unlisted, Blocks: &w.cache.Blocks, OtherPods: &w.cache.OtherPods,
		Freshness: &w.freshness, LocalPods: w.localPods,
		Routed: func(nodes map[string]*cluster.Node) map[netip.Prefix]string { return datapath.Routed(host, nodes) },
	}, &w.standing))
	w.reporter = status.Reporter{
		Config: c, Cache: &w.cache, Freshness: &w.freshness, Ledger: &w.standing, Warnings: warnings,
		Ranges: &w.verdict, Plan: &w.plan, Policy: &w.policy.Status, Denied: &w.denied, Datapath: &w.routed, Probes: &w.probes, Up: &w.up,
		Guarded: &w.moved.Guarded, AwaitPods: w.demand.Await,
		Multicast: &w.multicast, Members: &w.members, OverFloodLimit: datapath.OverFloodLimit(),
		Search: client.Search, Advise: w.advise, Calls: func() *calls.Counts { return calls.Read(calls.Path) },
	}
	if w.openErr != nil {
		return nil, w.openErr
	}
	// The order matters: if several loops fail, the Node's condition takes its reason from the first.
	w.reporter.Loops = slices.Concat(w.early, []*reconcile.Loop{w.ledger}, w.policyLoops(), w.networkLoops(), w.readinessLoops(host.ID()),
		w.moveLoops())
	return w, w.openErr
}

// open returns a netlink socket for one controller.
func (w *wiring) open() *node.Node {
	host, err := node.Open()
	if err != nil {
		w.openErr = err
	}
	return host
}

// onAPI excuses a loop's errors during an outage of the API, when they say nothing new.
func (w *wiring) onAPI(loop *reconcile.Loop) *reconcile.Loop {
	loop.Excused = func() bool { return !w.freshness.Value().BehindSince.IsZero() }
	return loop
}

func (w *wiring) policyLoops() []*reconcile.Loop {
	c, cache := w.config, &w.cache
	return []*reconcile.Loop{
		ranges.New(c, ranges.Inputs{
			Nodes: &w.standing.Nodes, Blocks: &w.standing.Blocks, Malformed: &cache.Malformed, Services: w.client.Services,
		}, &w.verdict),
		enforcer.New(c, enforcer.NodeKernel(w.open(), w.kernel.Features), enforcer.Inputs{
			Policies: &cache.Policies, Namespaces: &cache.Namespaces, Pods: &cache.Pods, OtherPods: &cache.OtherPods,
			Reports: &cache.Reports, Nodes: &w.standing.Nodes, Blocks: &w.standing.Blocks, Freshness: &w.freshness, Ranges: &w.verdict,
			LocalPods: w.localPods, Flushed: &w.flushed, Stage: &w.moved.Stage, TrustedLinks: datapath.TrustedLinks(),
		}, &w.policy),
		conntrack.New(netutil.ForgetFlows, &w.policy.Flush, &w.flushed),
		denials.New(denials.Inputs{Policies: &cache.Policies, Enforced: &w.policy.Status}, &w.denied),
		w.onAPI(reports.New(c.Node, w.client, reports.Inputs{
			Nodes: &cache.Nodes, Pods: &cache.Pods, Reports: &cache.Reports, Enforced: &w.policy.Status,
		})),
	}
}

func (w *wiring) networkLoops() []*reconcile.Loop {
	c, cache := w.config, &w.cache
	var mark ping.Mark
	if c.MoveFrom != "" {
		mark = node.ProbeMark
	}
	prober := probe.New(probe.Sockets(mark), &w.routed, &w.probes)
	w.reporter.ProbeNow = prober.Refresh
	return []*reconcile.Loop{
		planner.New(c, planner.Inputs{
			Nodes: &w.standing.Nodes, Blocks: &w.standing.Blocks, Malformed: &cache.Malformed, Pods: &cache.Pods, Freshness: &w.freshness,
			Ranges: &w.verdict, LocalPods: w.localPods, Installed: &w.installed, Retired: &w.granted.Retired,
			Stage: &w.moved.Stage, OtherPods: &cache.OtherPods, IsConnected: snat.IsConnected,
		}, &w.plan),
		underlay.New(c, w.open(), underlay.Inputs{Nodes: &cache.Nodes, Links: &w.netlink}, &w.endpoint),
		installer.NewPlugin(c, w.open(), installer.PluginInputs{
			Policy: &w.policy.Status, Underlay: &w.endpoint, Ranges: &w.verdict, Encryption: &w.decision, Stage: &w.moved.Stage,
		}, &w.installed),
		w.localPods.Loop,
		datapath.New(c, w.open(), w.kernel.Features, datapath.Inputs{
			Plan: &w.plan, Underlay: &w.endpoint, Installed: &w.installed, Keys: &w.keys,
			Probes: &w.probes, LinkProbes: &w.linkProbes, Netlink: &w.netlink, Reports: &cache.Multicast, Freshness: &w.freshness,
		}, &w.routed, &w.multicast),
		snooper.New(c, w.kernel.Snoop, snooper.Inputs{LocalPods: w.localPods, Datapath: &w.multicast}, &w.members),
		w.onAPI(reports.NewMulticast(c.Node, w.client, reports.MulticastInputs{
			Nodes: &cache.Nodes, Reports: &cache.Multicast, Snooped: &w.members,
		})),
		prober.Loop,
		linkprobe.New(c.DirectRouting, linkprobe.Send, &w.routed, &w.linkProbes),
	}
}

func (w *wiring) readinessLoops(namespace uint64) []*reconcile.Loop {
	c, cache := w.config, &w.cache
	claimer := w.onAPI(claims.New(c.Node, w.client, &w.plan))
	return []*reconcile.Loop{
		granter.New(c.Node, granter.File{Load: grant.Load, Save: grant.Grant.Save, Remove: grant.Remove}, granter.Inputs{
			Blocks: &w.standing.Blocks, Datapath: &w.routed, LocalPods: w.localPods, Claims: claimer.Status,
		}, &w.granted),
		installer.NewConflist(c, installer.ConflistInputs{
			Installed: &w.installed, Policy: &w.policy.Status, Usable: &w.granted.Usable,
		}, &w.up),
		probe.NewCutOff(c.Node, probe.CutOffInputs{Nodes: &cache.Nodes, Datapath: &w.routed, Probes: &w.probes}),
		selftest.New(c.Node, selftest.ThisNode(namespace), selftest.Inputs{
			Nodes: &cache.Nodes, Pods: &cache.Pods, Up: &w.up, LocalPods: w.localPods,
		}),
		claimer,
		w.onAPI(status.NewPublisher(w.client, &w.reporter)),
		w.onAPI(status.NewFixedEvents(c, &cache.Pods, w.client.WarnPod)),
		w.onAPI(status.NewRefusalEvents(c.Node, &w.policy.Status, w.client.WarnPolicy)),
		mover.NewHostPorts(c.Node, &cache.Nodes, w.localPods),
	}
}

func (w *wiring) moveLoops() []*reconcile.Loop {
	c, cache := w.config, &w.cache
	if c.MoveFrom == "" {
		w.moved.Stage.Publish(&move.Stage{})
		return nil
	}
	return []*reconcile.Loop{mover.New(c, mover.ThisNode(w.open(), c.MoveFrom), mover.Inputs{
		Orders: &cache.Orders, Nodes: &w.standing.Nodes, Pods: &cache.Pods, Freshness: &w.freshness, Policy: &w.policy.Status,
		Policies: &cache.Policies, Datapath: &w.routed, Probes: &w.probes, Up: &w.up, LocalPods: w.localPods, OtherPods: &cache.OtherPods,
	}, &w.moved)}
}

// advise tries what the cluster could use and does not. Only the doctor asks.
func (w *wiring) advise() (advice api.Advice) {
	if routed := w.routed.Load(); routed.Active() && !routed.DirectRouting && w.kernel.Origin {
		advice.DirectRouting = linkprobe.Survey(routed, linkprobe.Neighbours(routed.Underlay.Link.Index), linkprobe.Send)
	}
	advice.AdmissionPolicy = w.freshness.Value().BehindSince.IsZero() && w.client.CouldTakeAdmissionPolicy(context.Background())
	return advice
}
