package agent

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"weave-cni/internal/api"
)

func (a *agent) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector(), collector{a})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

// A collector reads the agent's state at each scrape. Names and labels are Weave Net's where it had the metric.
type collector struct{ *agent }

func (collector) Describe(chan<- *prometheus.Desc) {}

type sink chan<- prometheus.Metric

// put takes labels as pairs of name and value.
func (s sink) put(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	constant := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		constant[labels[i]] = labels[i+1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, constant), kind, value)
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	s, r := sink(metrics), c.report()
	for _, state := range []string{api.Established, api.Pending, api.Failed} {
		s.put(gauge, "weave_connections", "Connections to other nodes, by what probes say.", float64(r.Count(state)), "state", state, "type", "fastdp", "encryption", "")
	}
	s.put(counter, "weave_connection_terminations_total", "Connections that failed after being established.", float64(c.prober.Terminations()))

	// Weave Net had one family, so these are of the first.
	first, unreachable, unreachableSize := r.Ranges[0], 0.0, 0.0
	for _, peer := range r.Peers {
		if size := first.Part(peer.Blocks); peer.State == api.Failed && size > 0 {
			unreachable, unreachableSize = unreachable+1, unreachableSize+size
		}
	}
	s.put(gauge, "weave_ips", "Addresses that this node uses, its gateway included.", float64(first.Used)+number(first.Gateway.IsValid()), "state", "local-used")
	s.put(gauge, "weave_max_ips", "Addresses in the range.", first.Size())
	s.put(gauge, "weave_ipam_unreachable_count", "Unreachable nodes that hold blocks.", unreachable)
	s.put(gauge, "weave_ipam_unreachable_percentage", "The part of the range that they hold.", 100*unreachableSize/first.Size())
	for _, whole := range r.Ranges {
		cidr := whole.CIDR.String()
		s.put(gauge, "weave_ipam_free_ips", "Free addresses in this node's blocks.", float64(whole.Free), "range", cidr)
		s.put(gauge, "weave_ipam_unclaimed_blocks", "Blocks that any node could claim.", float64(whole.Unclaimed), "range", cidr)
		s.put(gauge, "weave_ipam_exhausted", "1 if this node has no free address, and no block is left.", number(whole.Exhausted && whole.Free == 0), "range", cidr)
	}
	s.put(gauge, "weave_stale_pods", "Pods on this node that need a restart.", float64(len(r.StalePods)))

	for labels, count := range c.enforcer.denials.snapshot() {
		s.put(counter, "weavenpc_blocked_connections_total", "First packets that NetworkPolicy dropped.", float64(count), "protocol", labels.protocol, "dport", labels.port)
	}
	s.put(counter, "weavenpc_policy_enforcement_errors", "Failures to put policy into the kernel.", float64(c.tasks.of(policyTask).failures))
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
