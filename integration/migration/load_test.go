//go:build e2e

package migration

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"weave-cni/integration/harness"
)

// stall only tells a flow that has hung from one on a busy machine. The gaps themselves are logged.
const stall = 8 * time.Second

// A load is old pods on node1 and node2, with every kind of flow between them. node3 has one too, and is free to reboot.
type load struct {
	*harness.Lab
	client, server, neighbour, locked, third *harness.KubePod

	flows   *harness.Flows
	churned int
}

func pod(node, name, role string) *harness.KubePod {
	return harness.OnNode(node, harness.PodWithRole(name, role))
}

const lockedPolicy = `{"podSelector": {"matchLabels": {"role": "locked"}}, "policyTypes": ["Ingress"]}`

func startLoad(l *harness.Lab, isWeaveNet bool) *load {
	w := &load{
		Lab: l, flows: l.Nodes["node1"].NewFlows(), client: pod("node1", "client", "none"), third: pod("node3", "third", "none"),
		server: pod("node2", "server", "server"), neighbour: pod("node2", "neighbour", "none"), locked: pod("node2", "locked", "locked"),
	}
	w.third.Ports = []harness.ContainerPort{{Number: 53, HostPort: 5353, Protocol: "UDP"}}
	l.Apply(harness.PolicyManifest("default", "locked", lockedPolicy))
	l.StartPods(w.client, w.server, w.neighbour, w.locked, w.third)
	service := l.Expose("default", "web", "server",
		fmt.Sprintf(`"type": "NodePort", "ports": [{"port": 80, "targetPort": 8080, "nodePort": %d}]`, harness.NodePort))[0]
	w.client.AwaitReach(w.server.Pod)
	w.neighbour.AwaitReach(w.server.Pod)
	w.flows.AddUnicast(w.client.Pod, w.server.Pod).AddUnicast(w.server.Pod, w.client.Pod).AddUnicast(w.neighbour.Pod, w.server.Pod)
	w.flows.AddNodePort(l.Outside, w.server.Pod, "172.30.0.1", "172.30.0.2")
	w.flows.AddService(w.client.Pod, w.server.Pod, service, 80).AddService(l.Nodes["node1"].Self(), w.server.Pod, service, 80)
	w.flows.AddService(w.server.Pod, w.server.Pod, service, 80)
	w.flows.AddNewConnections(w.client.Pod, w.server.Pod).AddNewConnections(w.server.Pod, w.client.Pod)
	near, far := w.client.Connect(l.Outside, "198.51.100.1")
	w.flows.AddOutside(near, far)
	if isWeaveNet {
		w.flows.AddMulticast(w.client.Pod, w.server.Pod).AddMulticast(w.neighbour.Pod, w.client.Pod)
		w.deny()
	}
	w.check("on the old network")
	return w
}

func (w *load) deny() {
	w.flows.AddDenied(w.client.Pod, w.locked.Pod).AddDenied(w.neighbour.Pod, w.locked.Pod)
}

func (w *load) check(when string) {
	w.T.Helper()
	longest, name := w.flows.Await(when)
	w.T.Logf("the longest gap %s: %v, in %s", when, longest.Round(time.Millisecond), name)
	if longest > stall {
		w.T.Errorf("%s stalled %s", name, when)
	}
}

// churn starts a pod, has it talk to old ones with its own address, and deletes the one from the call before.
func (w *load) churn(node string) *harness.KubePod {
	w.T.Helper()
	w.Kubectl("delete pod churn%d --ignore-not-found --wait=false", w.churned)
	w.churned++
	fresh := pod(node, fmt.Sprint("churn", w.churned), "none")
	w.StartPods(fresh)
	w.wantTrueSources(fresh, w.client, w.server)
	return fresh
}

func (w *load) wantTrueSources(one *harness.KubePod, others ...*harness.KubePod) {
	w.T.Helper()
	for _, other := range others {
		for _, pair := range [][2]*harness.KubePod{{one, other}, {other, one}} {
			pair[0].AwaitReach(pair[1].Pod)
			harness.Equal(w.T, "the source of "+pair[0].Name, pair[0].Reach(pair[1].Pod, pair[1].Addrs[0]), pair[0].Addrs[0].String())
		}
	}
}

// timeStarts creates a pod on node2 every two seconds, until its result is called. That logs the longest that one took to get its network.
func (w *load) timeStarts() (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i < 12; i++ {
			_, _ = w.Try(`kubectl run starter%d -l role=starter --image localhost/busybox:lab --command sleep inf --overrides '%s'`, i,
				`{"spec": {"nodeName": "node2", "terminationGracePeriodSeconds": 0}}`) // the wait below finds out
			select {
			case <-quit:
				return
			case <-w.T.Context().Done():
				return
			case <-time.After(2 * time.Second):
			}
		}
	}()
	return func() {
		close(quit)
		<-done
		w.Kubectl("wait pod -l role=starter --for condition=Ready --timeout 2m")
		var longest time.Duration
		for line := range strings.Lines(w.Kubectl(`get pod -l role=starter -o 'jsonpath={range .items[*]}{.metadata.creationTimestamp} ` +
			`{.status.conditions[?(@.type=="Ready")].lastTransitionTime}{"\n"}{end}'`)) {
			created, _ := time.Parse(time.RFC3339, strings.Fields(line)[0])
			ready, _ := time.Parse(time.RFC3339, strings.Fields(line)[1])
			longest = max(longest, ready.Sub(created))
		}
		w.T.Logf("the longest that a pod took to start: %v", longest)
		w.wantNoSharedAddress()
		w.Kubectl("delete pod -l role=starter --wait=false")
	}
}

func (w *load) wantNoSharedAddress() {
	w.T.Helper()
	addrs := strings.Fields(w.Kubectl("get pod -o 'jsonpath={.items[*].status.podIP}'"))
	seen := map[string]bool{}
	for _, addr := range addrs {
		if seen[addr] {
			w.T.Fatalf("two pods have %s", addr)
		}
		seen[addr] = true
	}
}

// wantPlainInstall holds a finished move to all that is promised of one, and then deletes the old pods.
func (w *load) wantPlainInstall(whole string, mtu int) {
	t := w.T
	t.Helper()
	harness.Omits(t, objects(w.Lab), "migration")
	harness.Omits(t, strings.ReplaceAll(objects(w.Lab), "kube-flannel/", ""), "flannel")
	harness.Equal(t, "the restarts", w.Kubectl("get pod client server neighbour locked -o 'jsonpath={..restartCount}'"), "0 0 0 0")
	fresh := w.churn("node3")
	if !netip.MustParsePrefix(whole).Contains(fresh.Addrs[0]) {
		t.Errorf("a new pod has %s", fresh.Addrs[0])
	}
	for _, old := range []*harness.KubePod{w.third, w.server} { // on its node, and on another
		harness.Equal(t, "a large datagram to an old pod", fresh.Datagram(old.Pod, old.Addrs[0], 4000), 4000)
		harness.Equal(t, "a large datagram from an old pod", old.Datagram(fresh.Pod, fresh.Addrs[0], 4000), 4000)
	}
	fresh.CannotReachPod(w.locked.Pod)
	w.Eventually("status has no problem, but that for two minutes it tells of pods which the finish made wait", func() bool {
		status := w.AwaitKubectlWeave("status", 0, "Old pods:")
		return strings.Contains(status, "Problems:    none") ||
			(strings.Contains(status, "Problems:    1 warning\n") && strings.Contains(status, "node2: pods have just failed"))
	})
	w.AwaitKubectlWeave("ips", 0, "Leases, Pods and blocks agree")
	w.KubectlWeave("ips "+w.server.Addrs[0].String(), 0, "default/server on node2", "attached")
	w.KubectlWeave("why server", 0, "The pod has its network")
	w.KubectlWeave("explain client locked 80", 1, "default/locked")
	harness.Omits(t, w.AwaitKubectlWeave("doctor", 0), "left behind")
	w.AwaitWeave("node2", "ps", "default/server", "default/locked")
	w.check("on the plain install")

	w.flows.Stop()
	w.Kubectl("delete pod --all --timeout 2m")
	w.AwaitNoAttachments()
	for _, name := range nodes {
		var left string
		defer func() {
			if t.Failed() {
				t.Log(left)
			}
		}()
		w.Eventually(name+" keeps nothing for old pods", func() bool {
			left = traces(w.Lab, name) + w.Nodes[name].Sh("ip -4 address show weave; iptables-save -t nat")
			for _, trace := range []string{"weave-old-pods", "weave-move", "proxy_arp:1", "scope host weave", "internal/addresses",
				"migration", "lookup 6784", "5353", "cni0", "flannel.", "FLANNEL", "NPC", "IPSEC", "datapath", "netdata", "2.9.0"} {
				if strings.Contains(left, trace) {
					return false
				}
			}
			return strings.Contains(left, fmt.Sprint("mtu ", mtu))
		})
	}
	harness.Omits(t, w.KubectlWeave("status", 0), "Old pods")
}

func helm(l *harness.Lab, status int, command string, words ...string) {
	l.T.Helper()
	program := harness.Checkout + "/.tools/chart/bin/helm"
	if _, err := harness.TrySwitchSh("test -x %s", program); err != nil {
		harness.Lacks(l.T, "Helm, which make e2e fetches")
	}
	command = strings.Replace(command, "CHART", "weave-cni "+harness.Checkout+"/deploy/chart", 1)
	output, got := l.Admin("env HOME=%s %s %s -n kube-system", harness.Scratch, program, command)
	harness.Mentions(l.T, fmt.Sprint(output, "\nexit status ", got), append(words, fmt.Sprint("exit status ", status))...)
}
