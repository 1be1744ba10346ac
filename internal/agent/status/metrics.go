package status

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/probe"
	"weave-cni/internal/api"
	"weave-cni/internal/node/calls"
)

func (r *Reporter) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	registry.MustRegister(prometheus.CollectorFunc(r.collect))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

// collect reads the agent's state at each scrape, and leaves out what it does not know.
// Names and labels are Weave Net's where it had the metric.
func (r *Reporter) collect(metrics chan<- prometheus.Metric) {
	s, routed, plan := sink(metrics), r.Datapath.Load(), r.Plan.Value()
	report := r.report() // after those two, so that it knows what they do
	r.collectHealth(s, report)
	s.gauge("weave_max_ips", "Addresses in the range.", report.Ranges[0].Size(), nil)
	terminations := r.Probes.Value().Terminations
	s.counter("weave_connection_terminations_total", "Connections that failed after being established.", float64(terminations), nil)
	if routed.Active() {
		r.collectPeers(s, report)
	}
	if len(plan.Ranges) > 0 && !plan.Partial {
		s.addresses(plan.Ranges, r.Freshness.Value().BehindSince.IsZero())
	}
	if routed.Active() && !routed.Plan.Partial {
		s.gauge("weave_stale_pods", "Pods on this node that need a restart.", float64(len(report.StalePods)), nil)
	}
	r.collectPolicy(s)
	r.collectMulticast(s)
	if counts := r.Calls(); counts != nil {
		s.calls(counts)
	}
}

func (r *Reporter) collectHealth(s sink, report api.Report) {
	s.gauge("weave_build_info", "The agent's version.", 1, prometheus.Labels{"version": report.Version})
	s.gauge("weave_ready", "1 if a new pod on this node would have a network.", oneIf(report.Ready), nil)
	behind := 0.0
	if since := r.Freshness.Value().BehindSince; !since.IsZero() {
		behind = time.Since(since).Seconds()
	}
	s.gauge("weave_api_behind_seconds", "For how long the agent has not followed the Kubernetes API.", behind, nil)
	for _, loop := range r.Loops {
		s.gauge("weave_task_failing", "1 while one of the agent's tasks fails.", oneIf(loop.Status().Err != nil),
			prometheus.Labels{"task": loop.Name})
	}
}

func (r *Reporter) collectPeers(s sink, report api.Report) {
	const maxNamed = 20
	s.connections(report)
	if cutOff := r.loop(probe.CutOffName).Err != nil; cutOff || len(report.Peers) == 0 || report.Count(api.Pending) < len(report.Peers) {
		s.gauge("weave_node_cut_off", "1 if this node reaches none of several peers that reach each other.", oneIf(cutOff), nil)
	}
	// Weave Net had one range, so its metrics describe our first range.
	first, named, holders, held := report.Ranges[0], 0, 0.0, 0.0
	for _, peer := range report.Peers {
		if peer.State != api.Failed {
			continue
		}
		if named++; named <= maxNamed {
			s.gauge("weave_peer_unreachable", "1 for each of the first 20 peers whose connection has failed.", 1,
				prometheus.Labels{"peer": peer.Node})
		}
		if size := first.AddressesIn(peer.Blocks); size > 0 {
			holders, held = holders+1, held+size
		}
	}
	s.gauge("weave_ipam_unreachable_count", "Unreachable nodes that hold blocks.", holders, nil)
	s.gauge("weave_ipam_unreachable_percentage", "The percentage of the range that unreachable nodes hold.", 100*held/first.Size(), nil)
}

func (r *Reporter) collectPolicy(s sink) {
	for labels, count := range r.Denied.All() {
		s.counter("weavenpc_blocked_connections_total", "First packets that NetworkPolicy dropped.", float64(count),
			prometheus.Labels{"protocol": labels.Protocol, "dport": labels.Port})
	}
	for subject, count := range r.Denied.ByNamespace() {
		s.counter("weave_policy_denials_total", "First packets that a namespace's policies dropped.", float64(count),
			prometheus.Labels{"policy_namespace": subject.Namespace, "direction": subject.Direction})
	}
	loop, enforced := r.loop(enforcer.Name), r.Policy.Load()
	s.counter("weavenpc_policy_enforcement_errors", "Failures to put policy into the kernel.", float64(loop.Failures), nil)
	if failing := loop.Err != nil || r.Ranges.Value().Refusal != ""; r.Config.EnforcePolicy && (failing || enforced != nil) {
		s.gauge("weave_policy_applied", "1 if the kernel enforces all the policy that the agent knows of.", oneIf(!failing), nil)
	}
	if enforced != nil {
		s.gauge("weave_held_pods", "Pods on this node that pass no packets, since they have not been admitted.",
			float64(len(enforced.Summary.Held)), nil)
		s.gauge("weave_refused_policies", "Policies that are over a limit on this node, and so allow nothing.",
			float64(len(enforced.Refused)), nil)
	}
}

func (r *Reporter) collectMulticast(s sink) {
	if m := r.Multicast.Load(); m != nil {
		s.counter("weave_multicast_flood_dropped_total", "Flooded packets that were over WEAVE_MULTICAST_FLOOD_LIMIT.",
			float64(r.OverFloodLimit()), nil)
		s.gauge("weave_multicast_unreported_nodes", "Peers that get every multicast group.", float64(m.Unreported), nil)
		s.gauge("weave_multicast_flooded_namespaces", "Namespaces that have too many members for their groups to get entries.",
			float64(len(m.OverLimit)), nil)
	}
	if members := r.Members.Load(); members != nil {
		s.gauge("weave_multicast_ignored_joins", "Joins on this node that are over the limit for a pod or a node.",
			float64(members.Ignored), nil)
	}
}

type sink chan<- prometheus.Metric

func (s sink) gauge(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
}

func (s sink) counter(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.CounterValue, value)
}

// connections has all three states for VXLAN, and for each other path that a peer has.
func (s sink) connections(report api.Report) {
	type way struct{ path, via string }
	counts := map[way]map[string]float64{{path: api.PathVXLAN}: {}}
	for _, peer := range report.Peers {
		w := way{peer.Path, peer.Via}
		if counts[w] == nil {
			counts[w] = map[string]float64{}
		}
		counts[w][peer.State]++
	}
	for w, byState := range counts {
		peer, encryption := api.Peer{Path: w.path, Via: w.via}, ""
		if w.path == api.PathWireGuard {
			encryption = "yes"
		}
		for _, state := range []string{api.Established, api.Pending, api.Failed} {
			s.gauge("weave_connections", "Connections to other nodes, by their path and by what probes say.", byState[state],
				prometheus.Labels{"state": state, "type": report.Datapath(peer), "encryption": encryption, "path": peer.Describe()})
		}
	}
}

// addresses leaves out what depends on the other nodes, unless the cache is current.
func (s sink) addresses(plans []blocks.Plan, current bool) {
	s.gauge("weave_ips", "Addresses that this node uses, its gateway included.",
		float64(plans[0].Used)+oneIf(plans[0].Share.Gateway.IsValid()), prometheus.Labels{"state": "local-used"})
	for _, p := range plans {
		labels := prometheus.Labels{"range": p.Range.String()}
		s.gauge("weave_ipam_free_ips", "Free addresses in this node's blocks.", float64(p.Free), labels)
		s.gauge("weave_ipam_blocks", "Blocks that the range is cut into.", float64(p.Total), labels)
		if current {
			s.gauge("weave_ipam_unclaimed_blocks", "Blocks that any node could claim.", float64(p.Unclaimed), labels)
			s.gauge("weave_ipam_exhausted", "1 if this node has no free address, and no block is left.",
				oneIf(p.Share.Exhausted && p.Free == 0), labels)
		}
	}
}

func (s sink) calls(counts *calls.Counts) {
	description := prometheus.NewDesc("weave_cni_duration_seconds", "The time that calls to weave-net took.",
		[]string{"command", "result"}, nil)
	for command, results := range counts {
		for result, h := range results {
			buckets, sum := map[float64]uint64{}, uint64(0)
			for i, bound := range calls.Bounds {
				sum += h.Buckets[i]
				buckets[bound.Seconds()] = sum
			}
			s <- prometheus.MustNewConstHistogram(description, h.Count(), time.Duration(h.Nanoseconds).Seconds(), buckets,
				calls.Commands[command], calls.Results[result])
		}
	}
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
