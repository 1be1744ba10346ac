//go:build e2e

package scale

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"weave-cni/integration/harness"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// The objects have the sizes of real ones, most of which an agent has no use for.

const firstReleaseUpMessage = "weave-cni has joined this node to the pod network"

var podRange = netip.MustParsePrefix("10.32.0.0/12")

func managedFields(manager string, size int) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1(`{"f:` + strings.Repeat("x", size) + `":{}}`),
	}
}

// podTemplate is what all Pods share. It makes each about 5 KB.
var podTemplate = func() (p corev1.Pod) {
	p.Annotations = harness.Labels{"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": strings.Repeat("a", 64)}
	p.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-5d8f7c9b6d", UID: "00000001-1111-4222-8333-444455556666"},
	}
	p.ManagedFields = []metav1.ManagedFieldsEntry{managedFields("kube-controller-manager", 1700), managedFields("kubelet", 700)}
	for _, c := range []corev1.Container{container("http", 8080), container("metrics", 9090)} {
		p.Spec.Containers = append(p.Spec.Containers, c)
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image + "@sha256:" + strings.Repeat("b", 64),
			ContainerID: "containerd://" + strings.Repeat("c", 64),
		})
	}
	for _, kind := range []corev1.PodConditionType{"PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"} {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: kind, Status: "True", LastTransitionTime: metav1.Now()})
	}
	p.Status.Phase = corev1.PodPending
	return p
}()

func container(name string, port int32) corev1.Container {
	needs := corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")}
	c := corev1.Container{
		Name: name, Image: "registry.example.com/team/service:1.2.3",
		Resources:    corev1.ResourceRequirements{Requests: needs, Limits: needs},
		Ports:        []corev1.ContainerPort{{Name: name, ContainerPort: port, Protocol: corev1.ProtocolTCP}},
		VolumeMounts: []corev1.VolumeMount{{Name: "kube-api-access", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount"}},
	}
	for i := range 6 {
		c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "some-ordinary-value"})
	}
	return c
}

// newPod returns a Pod that is pending.
func newPod(namespace string, app, serial int, node string) *corev1.Pod {
	p, name := podTemplate, fmt.Sprint("app-", app)
	p.Namespace, p.Name, p.Spec.NodeName = namespace, fmt.Sprintf("%s-5d8f7c9b6d-%06d", name, serial), node
	p.Labels = harness.Labels{
		"app": name, "app.kubernetes.io/name": name, "app.kubernetes.io/instance": namespace + "-" + name,
		"app.kubernetes.io/version": "1.2.3", "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "5d8f7c9b6d",
	}
	return &p
}

func setRunning(p *corev1.Pod, addr netip.Addr) {
	p.Status.Phase, p.Status.PodIP, p.Status.PodIPs = corev1.PodRunning, addr.String(), []corev1.PodIP{{IP: addr.String()}}
}

func newNamespace(name, team string) *corev1.Namespace {
	labels := harness.Labels{corev1.LabelMetadataName: name, "team": team}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
}

// newNode returns a Node that no agent has run on.
func newNode(name, addr string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ManagedFields: []metav1.ManagedFieldsEntry{managedFields("kubelet", 2500)}}}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: addr}}
	for i := range 25 {
		image := fmt.Sprint("registry.example.com/team/service", i)
		names := []string{image + ":1.2.3", image + "@sha256:" + strings.Repeat("b", 64)}
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{Names: names})
	}
	return n
}

// publish gives a Node what its agent would, but for the port for probes: it has no machine to answer them.
func publish(n *corev1.Node, blocks []netip.Prefix, firstRelease bool) {
	n.Annotations = harness.Labels{api.GatewaysAnnotation: blocks[0].Addr().Next().String(), api.MTUAnnotation: "1450"}
	up := corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: "False", Reason: api.ReasonUp, Message: firstReleaseUpMessage}
	if !firstRelease {
		up.Message = cluster.UpMessage
		n.Annotations[api.BlocksAnnotation] = fmt.Sprintf(`{"version":1,"serial":1,"blocks":{%q:%s}}`, podRange, harness.ToJSON(blocks))
		n.Annotations[api.PodsAnnotation] = `{"version":1}`
	}
	n.Status.Conditions = []corev1.NodeCondition{up}
}

func newBlock(cidr netip.Prefix, node string) *unstructured.Unstructured {
	block := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"cidr": cidr.String(), "range": podRange.String(), "node": node},
	}}
	block.SetName(cluster.BlockName(cidr))
	block.SetManagedFields([]metav1.ManagedFieldsEntry{managedFields("weave-kube", 60)})
	return block
}

// newMulticastReport has no member.
func newMulticastReport(node string) *unstructured.Unstructured {
	report := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"members": []any{}}}}
	report.SetName(node)
	report.SetManagedFields([]metav1.ManagedFieldsEntry{managedFields("weave-kube", 60)})
	return report
}

// newPolicy takes a spec in JSON, which must have the policyTypes that a real API server would fill in.
func newPolicy(namespace, name, format string, args ...any) *networkingv1.NetworkPolicy {
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if err := json.Unmarshal(fmt.Appendf(nil, format, args...), &p.Spec); err != nil {
		panic(fmt.Errorf("the policy %s: %w", name, err))
	}
	return p
}

// inNamespace is a policy's peer.
func inNamespace(name string) string {
	return fmt.Sprintf(`{"namespaceSelector": {"matchLabels": {%q: %q}}}`, corev1.LabelMetadataName, name)
}

// jsonList makes an array of count items.
func jsonList(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return "[" + strings.Join(items, ",") + "]"
}
