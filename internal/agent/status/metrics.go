package status

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/api"
)

func (r *Reporter) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	registry.MustRegister(prometheus.CollectorFunc(r.collect))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

// collect reads the agent's state at each scrape. Names and labels are Weave Net's where it had the metric.
func (r *Reporter) collect(metrics chan<- prometheus.Metric) {
	s, report := sink(metrics), r.report()
	for _, state := range []string{api.Established, api.Pending, api.Failed} {
		s.gauge("weave_connections", "Connections to other nodes, by what probes say.", float64(report.Count(state)),
			prometheus.Labels{"state": state, "type": "fastdp", "encryption": ""})
	}
	terminations := r.Probes.Value().Terminations
	s.counter("weave_connection_terminations_total", "Connections that failed after being established.", float64(terminations), nil)
	s.addresses(report)
	for labels, count := range r.Denied.All() {
		s.counter("weavenpc_blocked_connections_total", "First packets that NetworkPolicy dropped.", float64(count),
			prometheus.Labels{"protocol": labels.Protocol, "dport": labels.Port})
	}
	for _, loop := range r.Loops {
		if loop.Name == enforcer.Name {
			s.counter("weavenpc_policy_enforcement_errors", "Failures to put policy into the kernel.", float64(loop.Status().Failures), nil)
		}
	}
}

type sink chan<- prometheus.Metric

func (s sink) gauge(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
}

func (s sink) counter(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.CounterValue, value)
}

func (s sink) addresses(report api.Report) {
	// Weave Net had one range, so its metrics describe our first range.
	first, unreachable, unreachableSize := report.Ranges[0], 0.0, 0.0
	for _, peer := range report.Peers {
		if size := first.AddressesIn(peer.Blocks); peer.State == api.Failed && size > 0 {
			unreachable, unreachableSize = unreachable+1, unreachableSize+size
		}
	}
	s.gauge("weave_ips", "Addresses that this node uses, its gateway included.", float64(first.Used)+oneIf(first.Gateway.IsValid()),
		prometheus.Labels{"state": "local-used"})
	s.gauge("weave_max_ips", "Addresses in the range.", first.Size(), nil)
	s.gauge("weave_ipam_unreachable_count", "Unreachable nodes that hold blocks.", unreachable, nil)
	s.gauge("weave_ipam_unreachable_percentage", "The percentage of the range that unreachable nodes hold.",
		100*unreachableSize/first.Size(), nil)
	for _, r := range report.Ranges {
		labels, exhausted := prometheus.Labels{"range": r.CIDR.String()}, r.Exhausted && r.Free == 0
		s.gauge("weave_ipam_free_ips", "Free addresses in this node's blocks.", float64(r.Free), labels)
		s.gauge("weave_ipam_unclaimed_blocks", "Blocks that any node could claim.", float64(r.Unclaimed), labels)
		s.gauge("weave_ipam_exhausted", "1 if this node has no free address, and no block is left.", oneIf(exhausted), labels)
	}
	s.gauge("weave_stale_pods", "Pods on this node that need a restart.", float64(len(report.StalePods)), nil)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
