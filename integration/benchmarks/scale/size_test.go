//go:build e2e

package scale

import (
	"fmt"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

// BenchmarkSize gives the figures for the agent's resource requests. The bars are those for 5,000 Nodes.
func BenchmarkSize(b *testing.B) {
	for _, nodes := range []int{100, 1000, maxNodes} {
		for _, w := range []world{sized(nodes), sized(nodes).withPolicies()} {
			b.Run(w.String(), func(b *testing.B) { measure(newRealNode(b, w)) })
		}
	}
}

// BenchmarkAmongTheFirstRelease has Nodes that do not publish which addresses they hold, so the agent must read all Pods.
func BenchmarkAmongTheFirstRelease(b *testing.B) {
	w := sized(maxNodes)
	w.firstRelease = true
	measure(newRealNode(b, w))
}

// BenchmarkWithoutStreaming has an API server that can send all Pods only as a list.
func BenchmarkWithoutStreaming(b *testing.B) {
	n := newRealNode(b, sized(maxNodes).withPolicies())
	n.api.RefuseStreams.Store(true)
	measure(n)
}

func measure(n *node) {
	const span, changes = 20 * time.Second, 7
	took := n.start()
	watched, other := n.api.Sent()
	fmt.Printf("=> ready after %.1f s, with %.1f s of CPU, a peak of %.0f MiB, and %.0f MB from the API\n",
		took.Seconds(), n.cpuSeconds(), n.mebibytes("VmHWM"), float64(watched+other)/1e6)
	pair := n.runLocalPods(n.policies)
	time.Sleep(3 * time.Second)
	rest := n.usageOver(span)
	fmt.Printf("=> at rest: %s, %.0f MiB\n", atMost(rest.millicores, 30, "m CPU"), rest.mebibytes)

	defer n.churn(n.api)()
	time.Sleep(2 * time.Second)
	busy := n.usageOver(span)
	traffic, memoryBar := fmt.Sprintf("%.0f bytes a second", busy.watched), 160.0
	if !n.policies && !n.firstRelease {
		traffic, memoryBar = atMost(busy.watched, 0, " bytes a second"), 96
	}
	fmt.Printf("=> at 50 changes a second to other nodes' Pods: %s, %.0f MiB\n", atMost(busy.millicores, 100, "m CPU"), busy.mebibytes)
	fmt.Printf("=> meanwhile from the API: %s on watches, and %.0f besides\n", traffic, busy.other)
	if n.policies {
		fmt.Printf("=> from a policy's change to the kernel: %s\n", spread(pair.timePolicyChanges(changes), 100))
		fmt.Printf("=> from a label's change to the kernel: %s\n", spread(pair.timeLabelChanges(changes), 100))
		fmt.Printf("=> from a namespace's label's change to the kernel: %s\n", spread(pair.timeNamespaceChanges(changes), 100))
	}
	fmt.Printf("=> from the end of ADD to a pod's first packet: %s\n", spread(pair.timeNewPods(changes), 100))
	fmt.Printf("=> the readiness probe: %s\n", spread(n.timeReadinessProbes(), 1000))
	fmt.Printf("=> peak memory: %s\n", atMost(n.mebibytes("VmHWM"), memoryBar, " MiB"))
	n.printRequests()
	n.printEvents()
}

func (n *node) timeReadinessProbes() (took harness.Samples) {
	for range 20 {
		took = append(took, n.until("the agent is ready", time.Millisecond, n.isReady))
		time.Sleep(100 * time.Millisecond)
	}
	return took
}
