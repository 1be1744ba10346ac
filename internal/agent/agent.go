// Package agent is weave-kube: it installs the plugin, joins the node to the others, and enforces NetworkPolicy.
// Pods never wait for it, and it leaves everything in place when it stops.
//
// This file is the only place where controllers meet. docs/architecture.md draws it.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"weave-cni/internal/agent/claims"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/conntrack"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/denials"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/agent/granter"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/kube"
	"weave-cni/internal/agent/ledger"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/probe"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/reports"
	"weave-cni/internal/agent/selftest"
	"weave-cni/internal/agent/status"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/netwatch"
	"weave-cni/internal/node"
	"weave-cni/internal/node/calls"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/ping"
	"weave-cni/internal/version"
	"weave-cni/netutil"
)

// Run returns nil once ctx is done and every controller has stopped.
// It fails only if it cannot start, serve, watch the kernel or use its volumes; controllers retry everything else.
func Run(ctx context.Context, c config.Config) error {
	slog.Info("starting", "version", version.String(), "node", c.Node, "range", c.RangeText())
	for _, note := range c.Notes {
		slog.Info(note)
	}
	client, err := kube.Connect()
	if err != nil {
		return err
	}
	host, err := node.Open()
	if err != nil {
		return err
	}
	defer host.Close()
	cache, netlink, freshness := &cluster.Cache{}, &netwatch.Watcher{}, &reconcile.Output[cluster.Freshness]{}
	informers := client.Informers(cache, c.EnforcePolicy, freshness.PublishIfChanged)
	reporter, first, err := wire(c, features.Detect(host), client, cache, freshness, netlink)
	if err != nil {
		return err
	}
	for _, warning := range reporter.Warnings {
		slog.Warn(warning)
	}
	servers, err := status.Listen(c, reporter)
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	// Hold the ports until the controllers have stopped: that is what keeps a second agent from starting.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	for _, serve := range servers {
		group.Go(func() error { return serve(serving) })
	}
	group.Go(func() error { return netlink.Run(ctx) })
	group.Go(func() error { return installer.WatchVolumes(ctx) })
	group.Go(func() error { informers.Run(ctx); return nil })
	unblockAPI := func() error { return datapath.UnblockAPI(host, c.Ranges, client.Addrs(ctx)) }
	var loops sync.WaitGroup
	// With only some of the Nodes or blocks, the controllers would delete working routes and rules. So the ledger is filled first.
	if waitForNetwork(ctx, freshness, informers, unblockAPI) {
		_ = first.Reconcile(ctx) // its loop reports the error
		for _, loop := range reporter.Loops {
			loops.Go(func() { loop.Run(ctx) })
		}
	}
	loops.Wait()
	stopServing()
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%w; the kubelet will start the agent again", err)
	}
	return nil
}

// wire connects each controller's inputs to the others' outputs, and starts nothing. first must run once before the rest.
func wire(
	c config.Config, kernel features.Kernel, client *kube.Client, cache *cluster.Cache, freshness reconcile.Input[cluster.Freshness],
	netlink *netwatch.Watcher,
) (reporter *status.Reporter, first *reconcile.Loop, err error) {
	var hosts [6]*node.Node // a netlink socket for each controller that needs one
	for i := range hosts {
		if hosts[i], err = node.Open(); err != nil {
			return nil, nil, err
		}
	}
	var (
		standing  ledger.Outputs
		verdict   reconcile.Output[ranges.Verdict]
		policy    enforcer.Outputs
		flushed   reconcile.Output[conntrack.Serial]
		denied    denials.Counts
		endpoint  reconcile.Output[underlay.Endpoint]
		installed reconcile.Output[installer.Installed]
		plan      reconcile.Output[planner.Plan]
		routed    reconcile.Output[datapath.Status]
		probes    reconcile.Output[paths.Probes]
		granted   granter.Outputs
		up        reconcile.Output[installer.Up]
	)
	localPods := pods.New(c.Ranges, hosts[0], pods.Inputs{Links: netlink, Pods: &cache.Pods, Policies: &cache.Policies})
	// A request that fails during an outage of the API says nothing new.
	onAPI := func(loop *reconcile.Loop) *reconcile.Loop {
		loop.Excused = func() bool { return !freshness.Value().BehindSince.IsZero() }
		return loop
	}
	first = onAPI(ledger.New(c, ledger.Inputs{
		Nodes: &cache.Nodes, Unlisted: &cache.Unlisted, Blocks: &cache.Blocks, Pods: &cache.Pods, Freshness: freshness,
		LocalPods: localPods,
		Routed:    func(nodes map[string]*cluster.Node) map[netip.Prefix]string { return datapath.Routed(hosts[5], nodes) },
	}, &standing))
	claimer := onAPI(claims.New(c.Node, client, &plan))
	prober := probe.New(probe.Network{Ping: ping.Until, Knock: probe.Knock, Hear: ping.Heard}, &routed, &probes)
	reporter = &status.Reporter{
		Config: c, Cache: cache, Freshness: freshness, Ledger: &standing, Warnings: kernel.Warnings(c.EnforcePolicy),
		Ranges: &verdict, Plan: &plan, Policy: &policy.Status, Denied: &denied, Datapath: &routed, Probes: &probes, Up: &up,
		Search: client.Search, ProbeNow: prober.Refresh, Calls: func() *calls.Counts { return calls.Read(calls.Path) },
	}
	// The order matters: if several loops fail, the Node's condition takes its reason from the first.
	reporter.Loops = []*reconcile.Loop{
		first,
		ranges.New(c, ranges.Inputs{
			Nodes: &standing.Nodes, Blocks: &standing.Blocks, Malformed: &cache.Malformed, Services: client.Services,
		}, &verdict),
		enforcer.New(c, enforcer.NodeKernel(hosts[1], kernel.Features), enforcer.Inputs{
			Policies: &cache.Policies, Namespaces: &cache.Namespaces, Pods: &cache.Pods, Reports: &cache.Reports,
			Nodes: &standing.Nodes, Blocks: &standing.Blocks, Freshness: freshness, Ranges: &verdict,
			LocalPods: localPods, Flushed: &flushed, TrustedLinks: datapath.TrustedLinks(),
		}, &policy),
		conntrack.New(netutil.ForgetFlows, &policy.Flush, &flushed),
		denials.New(denials.Inputs{Policies: &cache.Policies, Enforced: &policy.Status}, &denied),
		onAPI(reports.New(c.Node, client, reports.Inputs{
			Nodes: &cache.Nodes, Pods: &cache.Pods, Reports: &cache.Reports, Enforced: &policy.Status,
		})),
		planner.New(c, planner.Inputs{
			Nodes: &standing.Nodes, Blocks: &standing.Blocks, Malformed: &cache.Malformed, Pods: &cache.Pods, Freshness: freshness,
			Ranges: &verdict, LocalPods: localPods, Installed: &installed, Retired: &granted.Retired,
		}, &plan),
		underlay.New(c, hosts[2], underlay.Inputs{Nodes: &cache.Nodes, Links: netlink}, &endpoint),
		installer.NewPlugin(c, hosts[3], installer.PluginInputs{
			Policy: &policy.Status, Underlay: &endpoint, Ranges: &verdict,
		}, &installed),
		localPods.Loop,
		datapath.New(c, hosts[4], kernel.Features, datapath.Inputs{
			Plan: &plan, Underlay: &endpoint, Installed: &installed, Probes: &probes, Netlink: netlink,
		}, &routed),
		prober.Loop,
		granter.New(c.Node, granter.File{Load: grant.Load, Save: grant.Grant.Save, Remove: grant.Remove}, granter.Inputs{
			Blocks: &standing.Blocks, Datapath: &routed, LocalPods: localPods, Claims: claimer.Status,
		}, &granted),
		installer.NewConflist(c, installer.ConflistInputs{Installed: &installed, Policy: &policy.Status, Usable: &granted.Usable}, &up),
		probe.NewCutOff(c.Node, probe.CutOffInputs{Nodes: &cache.Nodes, Datapath: &routed, Probes: &probes}),
		selftest.New(c.Node, selftest.ThisNode(hosts[5].ID()), selftest.Inputs{
			Nodes: &cache.Nodes, Pods: &cache.Pods, Up: &up, LocalPods: localPods,
		}),
		claimer,
		onAPI(status.NewPublisher(client, reporter)),
	}
	return reporter, first, nil
}

// waitForNetwork calls unblockAPI once, if the API does not answer.
func waitForNetwork(
	ctx context.Context, freshness reconcile.Input[cluster.Freshness], informers *kube.Informers, unblockAPI func() error,
) bool {
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(pause+time.Millisecond, 200*time.Millisecond) {
		if freshness.Value().HasNetwork {
			return true
		}
		if unblockAPI != nil && informers.Unreachable() {
			if err := unblockAPI(); err != nil {
				slog.Warn(reconcile.OneLine(err))
			}
			unblockAPI = nil
		}
		time.Sleep(pause)
	}
	return false
}
