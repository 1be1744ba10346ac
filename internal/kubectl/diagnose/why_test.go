package diagnose

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhyBlamesTheNetworkOnlyForItsOwnFaults(t *testing.T) {
	const (
		running  = `status: {phase: Running, podIPs: [{ip: 10.32.1.5}]}`
		deleted  = `metadata: {deletionTimestamp: "2027-01-01T00:00:00Z"}, ` + running
		rejected = `spec: {nodeName: ""},
		status: {conditions: [{type: PodScheduled, message: "1 node(s) had untolerated taint. preemption: no"}]}`
	)
	stale, broken := warning("", "one pod", "shop/web (10.32.1.5) needs a restart", "x"), failure("", "no plugin", "it is missing", "x")
	for name, c := range map[string]struct {
		pod, event, node string
		noLease          bool
		said             []Finding
		verdict          string
		findings         []string
	}{
		"healthy": {pod: running, verdict: "The pod has its network."},
		"another's fault": {pod: running, said: []Finding{warning("", "one pod", "shop/web-2 (10.32.1.50) needs a restart", "x")},
			verdict: "has its network."},
		"its own fault": {
			pod: running, said: []Finding{broken, stale}, verdict: "does not work", findings: []string{"missing", "restart"},
		},
		"its node's fault": {pod: running, said: []Finding{broken}, verdict: "may affect it", findings: []string{"missing"}},
		"no lease":         {pod: running, noLease: true, verdict: "not on the pod network", findings: []string{"delete pod -n shop web"}},
		"an old error":     {pod: running, event: "reason: FailedCreatePodSandBox, message: no", verdict: "has its network."},
		"an image": {
			pod:     `status: {podIPs: [{ip: 10.32.1.5}], containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff}}}]}`,
			verdict: "has its network; its container app is in ImagePullBackOff",
		},
		"a crash": {
			pod:     `status: {podIPs: [{ip: 10.32.1.5}], containerStatuses: [{name: app, state: {terminated: {exitCode: 2}}}]}`,
			verdict: "has its network; its container app has exited with the status 2",
		},
		"a peer": {
			pod: running, said: lostTo(silence, "node2"), verdict: "does not reach the pods of some nodes", findings: []string{"node2"},
		},
		"a volume": {noLease: true, event: "reason: FailedMount, message: no disk",
			verdict: "nothing shows a fault of the network; its last warning is FailedMount"},
		"an ADD": {
			noLease: true, event: `reason: FailedCreatePodSandBox, message: 'for sandbox "x": plugin type="tuning" failed'`,
			verdict: "fails to set it up", findings: []string{`stuck plugin type="tuning" failed|kubectl weave why shop/web`},
		},
		"an ADD after a reboot": {
			pod:     `status: {podIPs: [{ip: 10.32.1.5}], conditions: [{type: PodReadyToStartContainers, status: "False"}]}`,
			noLease: true, event: "reason: FailedCreatePodSandBox, message: holds no grant",
			verdict: "fails to set it up", findings: []string{"kubectl logs"},
		},
		"a bad fixed address": {
			noLease: true, event: "reason: FailedCreatePodSandBox, message: the annotation weave-cni.internal/ips is bad",
			verdict: "fails to set it up", findings: []string{"annotation corrected"},
		},
		"a held fixed address": {
			noLease: true, event: "reason: FailedCreatePodSandBox, message: the fixed address 10.47.0.5 is held by a/b",
			verdict: "fails to set it up", findings: []string{"once the holder has gone"},
		},
		"a DEL": {pod: deleted, event: "reason: FailedKillPod, message: failed to destroy network", verdict: "cannot be deleted",
			findings: []string{"destroy"}},
		"a finalizer":  {pod: deleted, verdict: "does not hold that up"},
		"host network": {pod: "spec: {hostNetwork: true}", said: []Finding{broken}, verdict: "node's own network"},
		"ended":        {pod: "status: {phase: Succeeded}", noLease: true, verdict: "has ended"},
		"no Node":      {pod: "spec: {nodeName: gone}", verdict: "node is gone", findings: []string{"--force"}},
		"a taint":      {pod: rejected, verdict: "the network is not the cause: 1 node(s) had untolerated taint."},
		"an ADD that leaves its lease": {
			event: "reason: FailedCreatePodSandBox, message: oops", verdict: "fails to set it up", findings: []string{"stuck oops"},
		},
		"the runtime's taint": {
			pod: rejected, node: `{status: {conditions: [{type: Ready, status: "False", message: NetworkPluginNotReady}]}}`,
			verdict: "node1 can take none", findings: []string{"finds no CNI configuration"},
		},
		"our taint": {
			pod: rejected, node: `{status: {conditions: [{type: NetworkUnavailable, status: "True", reason: RangeExhausted}]}}`,
			verdict: "node1 can take none", findings: []string{"RangeExhausted"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := healthy(t, 1)
			patch(t, o.Nodes[0], c.node)
			s := NewState(o)
			facts := PodFacts{
				Pod: patch(t, patch(t, &corev1.Pod{}, "{metadata: {namespace: shop, name: web}, spec: {nodeName: node1}}"),
					"{"+c.pod+"}"),
				Leases: &Answer[[]Lease]{Value: []Lease{{Pod: "shop/other"}}},
				Doctor: &Answer[NodeDiagnosis]{Value: NodeDiagnosis{Checks: []NodeCheck{{Findings: c.said}}}},
			}
			if c.event != "" {
				facts.Events = []*corev1.Event{patch(t, &corev1.Event{}, "{type: Warning, "+c.event+"}")}
			}
			if !c.noLease {
				facts.Leases.Value[0] = Lease{Pod: "shop/web", State: leaseAttached,
					Addresses: []netip.Addr{netip.MustParseAddr("10.32.1.5")}}
			}
			why := s.Why(facts)
			if want(t, why.Findings, c.findings...); !strings.Contains(why.Verdict, c.verdict) || why.Healthy != (c.findings == nil) {
				t.Errorf("got %+v", why)
			}
		})
	}
}

func TestWhyNamesANodeThatTheDaemonSetLeavesOut(t *testing.T) {
	o := healthy(t, 1)
	o.Agents, o.Blocks, o.DaemonSet.Spec.Template.Spec.NodeSelector = nil, nil, map[string]string{"pool": "a"}
	want(t, NewState(o).Why(PodFacts{
		Pod:    patch(t, &corev1.Pod{}, "{spec: {nodeName: node1}}"),
		Events: []*corev1.Event{{Reason: "FailedCreatePodSandBox", Message: "holds no grant"}},
	}).Findings, "warning|pool=a")
}
