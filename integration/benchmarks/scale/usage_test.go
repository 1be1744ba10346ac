//go:build e2e

package scale

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"weave-cni/integration/benchmarks/scale/fakeapi"
	"weave-cni/integration/harness"
)

func (n *node) proc(name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", n.Agent.Process.Pid, name))
	n.Must(err)
	return string(text)
}

func (n *node) number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	n.Must(err)
	return value
}

// mebibytes takes a field of /proc/PID/status.
func (n *node) mebibytes(field string) float64 {
	_, rest, _ := strings.Cut(n.proc("status"), field+":")
	return n.number(strings.Fields(rest)[0]) / 1024
}

// cpuSeconds counts the programs that the agent has run too.
func (n *node) cpuSeconds() (seconds float64) {
	for _, ticks := range strings.Fields(n.proc("stat"))[13:17] {
		seconds += n.number(ticks) / 100
	}
	return seconds
}

// A usage is what the agent takes over some time.
type usage struct {
	millicores, mebibytes float64
	watched, other        float64 // bytes a second from the API: on watches, and in other responses
}

func (n *node) usageOver(span time.Duration) usage {
	start, cpu := time.Now(), n.cpuSeconds()
	watchedBefore, otherBefore := n.api.Sent()
	time.Sleep(span)
	watched, other := n.api.Sent()
	seconds := time.Since(start).Seconds()
	return usage{
		millicores: 1000 * (n.cpuSeconds() - cpu) / seconds, mebibytes: n.mebibytes("VmRSS"),
		watched: float64(watched-watchedBefore) / seconds, other: float64(other-otherBefore) / seconds,
	}
}

// printRequests lists all that the agent has asked so far, and where a real API server would have got the answers.
func (n *node) printRequests() {
	requests := n.api.Requests()
	for _, kind := range slices.SortedFunc(maps.Keys(requests), func(a, b fakeapi.Kind) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Request, b.Request))
	}) {
		fmt.Printf("   %4d x %-36s %9.3f MB  %s\n", requests[kind].Count, kind.Request, float64(requests[kind].Bytes)/1e6, kind.Source)
	}
}

func (n *node) printEvents() {
	for _, event := range n.api.Events() {
		fmt.Printf("   Event %s\n", event)
	}
}

// atMost gives a figure with its bar.
func atMost(value, bar float64, unit string) string {
	return fmt.Sprintf("%.0f%s (bar %g: %s)", value, unit, bar, harness.Verdict(value <= bar))
}

// spread holds the median to a bar in milliseconds.
func spread(s harness.Samples, bar float64) string {
	return fmt.Sprintf("median %s, slowest %.0f ms", atMost(s.Quantile(.5), bar, " ms"), s.Quantile(1))
}
