//go:build e2e

package scale

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/integration/benchmarks/scale/fakeapi"
	"weave-cni/integration/harness"
)

// A node is the one real machine of a world. Its Member has no real cluster, so only the methods about its agent and kernel work.
type node struct {
	*harness.Member
	world
	api     *fakeapi.Server
	outside *harness.Pod // the router, which has all of 11.0.0.0/8 too
}

// newRealNode fills an API server, and does not start the agent.
func newRealNode(b *testing.B, w world) *node {
	fmt.Printf("\n%s\n", b.Name())
	m := &harness.Member{Node: harness.NewBlankNode(b), Cluster: &harness.Cluster{T: b}, Name: realNode}
	m.Programs = cmp.Or(os.Getenv("WEAVE_BENCH_PROGRAMS"), m.Programs)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	m.Must(err)
	m.APIAddress = listener.Addr().String()
	n := &node{Member: m, world: w, api: fakeapi.Start(listener), outside: m.Outside()}
	n.outside.Sh("sysctl -qw net.ipv4.ip_forward=0; ip link set lo up; ip route add local 11.0.0.0/8 dev lo; ip route add %s via %s",
		podRange, harness.Node4)
	b.Cleanup(func() {
		m.StopAgent()
		n.api.Close()
		if b.Failed() {
			log := m.Log()
			fmt.Printf("the end of the agent's log:\n%s", log[max(0, len(log)-4000):])
		}
	})
	w.populate(n.api)
	runtime.GC() // now, and not beside the agent
	return n
}

// start returns the time until the agent is ready.
func (n *node) start() time.Duration {
	n.StartAgent()
	return n.until("the agent is ready", 20*time.Millisecond, n.isReady)
}

// isReady asks as the kubelet does.
func (n *node) isReady() bool { return strings.Contains(n.Fetch("GET /status", 6784), " 200 ") }

// until returns how long it took for a condition to hold. It fails only on a hang.
func (n *node) until(what string, pause time.Duration, holds func() bool) time.Duration {
	n.T.Helper()
	const timeout = 3 * time.Minute
	start := time.Now()
	for !holds() {
		if time.Since(start) > timeout {
			n.T.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
	return time.Since(start)
}

// A pod runs on the real node.
type pod struct {
	*harness.Pod
	object *corev1.Pod
	add    time.Duration // how long its ADD took
}

// runPod does as a kubelet does: the Pod is bound, then ADD runs, then the status has the address.
func (n *node) runPod(namespace string, labels harness.Labels) *pod {
	const firstSerial = 2_000_000
	p := &pod{Pod: n.NewPod(), object: newPod(namespace, 0, firstSerial+int(n.PodCount.Load()), realNode)}
	maps.Copy(p.object.Labels, labels)
	n.api.Put("pods", p.object)
	args := harness.KubePod{Namespace: namespace, Name: p.object.Name, UID: string(p.object.UID)}.Args("")
	p.add = n.Call("ADD", harness.Conf(), p.Pod, args).OK().Took
	// So that a lost first ARP request does not hide for a second when the pod was admitted.
	p.Do(func() { n.Must(os.WriteFile("/proc/sys/net/ipv4/neigh/eth0/retrans_time_ms", []byte("20"), 0)) })
	setRunning(p.object, p.Addrs[0])
	n.api.Put("pods", p.object)
	return p
}

func (n *node) deletePod(p *pod) {
	n.Call("DEL", harness.Conf(), p.Pod).OK()
	p.Unmount()
	n.api.Delete("pods", p.object)
}

// runLocalPods brings the node to 30 pods, of which it returns the two that changes are timed between.
func (n *node) runLocalPods(gated bool) *pair {
	for i := range podsPerNode - 2 {
		n.runPod(namespace(n.localNamespace(i)), nil)
	}
	return newPair(n, gated)
}
