package kube

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api/crd"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := json.Unmarshal([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestOnlyABlockThatAnAgentWouldMakeCounts(t *testing.T) {
	for nameAndCIDR, want := range map[[2]string]bool{
		{"10-32-0-64-26", "10.32.0.64/26"}: true,
		{"mine", "10.32.0.64/26"}:          false,
		{"10-32-0-0-24", "10.32.0.0/24"}:   false,
		{"10-99-0-0-26", "10.99.0.0/26"}:   false,
		{"x", "nonsense"}:                  false,
	} {
		const form = `{"metadata": {"name": %q}, "spec": {"cidr": %q, "range": "10.32.0.0/12", "node": "a"}}`
		if got := reduce.Block(decode[crd.AddressBlock](t, fmt.Sprintf(form, nameAndCIDR[0], nameAndCIDR[1]))); (got != nil) != want {
			t.Errorf("%v: got %v", nameAndCIDR, got)
		}
	}
}

func TestANodeReadsBackAsItWasPublished(t *testing.T) {
	published := cluster.Published{
		Gateways: []netip.Addr{netip.MustParseAddr("10.32.0.1"), netip.MustParseAddr("fd00::1")}, MTU: 1450,
		Condition: cluster.Condition{Unavailable: true, Reason: "TunnelFailed", Message: "why"},
		Holding:   cluster.Holding{Serial: 7, Blocks: map[netip.Prefix][]netip.Prefix{prefix("10.32.0.0/12"): {prefix("10.32.0.0/26")}}},
		Testimony: cluster.Testimony{{Node: "b", Heard: true, OthersAnswer: true}},
		Port:      7000, DirectMAC: cluster.MAC{2, 5: 1}, Detours: []string{"b", "c"},
		Encryption: &cluster.Encryption{
			Mode: "optional", PublicKey: cluster.Key{1}, Proofs: []cluster.Key{{2}}, Trusted: []netip.Prefix{prefix("192.0.2.0/24")},
		},
	}
	patch := func(old cluster.Published) string {
		text, _ := json.Marshal(nodePatch(old, published, metav1.NewTime(time.Unix(1, 0))))
		return string(text)
	}
	first := patch(cluster.Published{})
	if got := reduce.Node(decode[corev1.Node](t, first)).Published; !reflect.DeepEqual(got, published) {
		t.Errorf("got %v", got)
	}
	if !strings.Contains(first, `"weave-cni.internal/gateways":"10.32.0.1,fd00::1"`) || !strings.Contains(first, "lastTransitionTime") {
		t.Errorf("the first patch is %s", first)
	}
	reworded := cluster.Published{Condition: cluster.Condition{Unavailable: true, Reason: "Other"}}
	if strings.Contains(patch(reworded), "lastTransitionTime") || strings.Contains(patch(published), "conditions") {
		t.Errorf("later patches change too much: %s %s", patch(reworded), patch(published))
	}
}

// Agents of other releases read these, so the formats may never change.
func TestTheAnnotationsAreReadOnlyInTheirOwnVersion(t *testing.T) {
	const key = "AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
	stored := map[string]string{
		"blocks":     `"serial":7,"blocks":{"10.32.0.0/12":["10.32.0.0/26"]}`,
		"unanswered": `"peers":[{"node":"b","heard":true,"othersAnswer":true}]`,
		"detours":    `"peers":["c","b"]`,
		"encryption": `"mode":"required","publicKey":"` + key + `","proofs":["` + key + `"],"trustedSubnets":["192.0.2.0/24"]`,
	}
	known := cluster.Published{
		Holding:   cluster.Holding{Serial: 7, Blocks: map[netip.Prefix][]netip.Prefix{prefix("10.32.0.0/12"): {prefix("10.32.0.0/26")}}},
		Testimony: cluster.Testimony{{Node: "b", Heard: true, OthersAnswer: true}}, Detours: []string{"b", "c"},
		Encryption: &cluster.Encryption{
			Mode: "required", PublicKey: cluster.Key{1}, Proofs: []cluster.Key{{1}}, Trusted: []netip.Prefix{prefix("192.0.2.0/24")},
		},
	}
	for version, want := range map[int]cluster.Published{1: known, 2: {}} {
		annotations := map[string]string{}
		for name, fields := range stored {
			annotations["weave-cni.internal/"+name] = fmt.Sprintf(`{"version":%d,%s}`, version, fields)
		}
		if got := reduce.Node(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}).Published; !reflect.DeepEqual(got,
			want) {
			t.Errorf("version %d: got %+v", version, got)
		}
	}
}

func TestAPodKeepsTheRuntimesUIDAndThePortsOfWhatKeepsRunning(t *testing.T) {
	pod := reducePod(decode[corev1.Pod](t, `{
		"metadata": {"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "static"}},
		"spec": {
			"containers": [{"ports": [{"name": "web", "containerPort": 80}, {"containerPort": 81}]}],
			"initContainers": [
				{"ports": [{"name": "init", "containerPort": 82}]},
				{"restartPolicy": "Always", "ports": [{"name": "sidecar", "containerPort": 83, "protocol": "UDP"}]}]}}`))
	if got := fmt.Sprint(pod.UID, pod.Ports); got != "static[{web 6 80} {sidecar 17 83}]" {
		t.Errorf("got %s", got)
	}
}

func TestAPeerThatIsNotUnderstoodMatchesNothing(t *testing.T) {
	for _, text := range []string{
		`{}`, `{"ipBlock": {"cidr": "x"}}`, `{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["x"]}}`,
		`{"podSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}`,
	} {
		p := peer(*decode[networkingv1.NetworkPolicyPeer](t, text))
		if p.CIDR.IsValid() || p.Pods.Matches(cluster.LabelsOf(map[string]string{"a": "b"})) {
			t.Errorf("%s: got %+v", text, p)
		}
	}
}

func TestAPolicysPortsAndAddressesAreReadAsTheAPIServerDoes(t *testing.T) {
	policy := reducePolicy(decode[networkingv1.NetworkPolicy](t, `{"spec": {"policyTypes": ["Egress"], "egress": [{
		"to": [{"ipBlock": {"cidr": "010.1.2.3/16"}}],
		"ports": [{"protocol": "UDP"}, {"port": 80}, {"port": 80, "endPort": 90}, {"port": "web"}]}]}}`))
	r := policy.Rules[cluster.Egress][0]
	const want = "[false true] 10.1.0.0/16 [{17  0 65535} {6  80 80} {6  80 90} {6 web 0 65535}]"
	if got := fmt.Sprint(policy.Isolates, r.Peers[0].CIDR, r.Ports); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnExternalIPCountsOnlyWithoutAnInternalOne(t *testing.T) {
	const external = `{"type": "ExternalIP", "address": "192.0.2.1"}`
	for addresses, want := range map[string]string{
		external: "[192.0.2.1]", external + `, {"type": "InternalIP", "address": "fd00::1"}`: "[fd00::1]",
	} {
		if got := fmt.Sprint(reduce.Node(decode[corev1.Node](t, `{"status": {"addresses": [`+addresses+`]}}`)).Addrs); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
