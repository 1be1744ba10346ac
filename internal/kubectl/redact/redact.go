// Package redact makes copies of objects that can be sent to strangers. It keeps what it knows to be harmless, and drops the rest.
package redact

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"weave-cni/internal/api"
	"weave-cni/internal/api/crd"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/manifest"
)

const hidden = "(hidden)"

// harmless are the variables whose values are kept.
var harmless = []string{
	"IPALLOC_RANGE", "WEAVE_MTU", "HAIRPIN_MODE", "NO_MASQ_LOCAL", "IPTABLES_BACKEND", "EXPECT_NPC", "WEAVE_HTTP_ADDR", "WEAVE_STATUS_ADDR",
	"WEAVE_METRICS_ADDR", "WEAVE_BLOCK_GRACE", "WEAVE_ENCRYPTION", "WEAVE_TRUSTED_SUBNETS", "WEAVE_DIRECT_ROUTING", "WEAVE_PORT",
	"WEAVE_PREVIOUS_RANGE", "WEAVE_FIXED_RANGE", "WEAVE_MIGRATE_FROM", "WEAVE_MULTICAST", "WEAVE_MULTICAST_FLOOD_LIMIT",
	"KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBECONFIG", "GOGC", "GOMEMLIMIT",
}

// Objects returns the copies, by the name of their resource.
func Objects(o diagnose.Objects) map[string]any {
	copies := map[string]any{
		"nodes": each(o.Nodes, func(n *corev1.Node) { metadata(&n.ObjectMeta); n.Status.Images = nil }),
		"pods":  each(o.Agents, func(p *corev1.Pod) { metadata(&p.ObjectMeta); podSpec(&p.Spec) }),
		"events": each(slices.DeleteFunc(slices.Clone(o.Events), func(e *corev1.Event) bool {
			return !strings.HasPrefix(e.InvolvedObject.Name, api.AppName) && !manifest.IsOurs(e.ReportingController)
		}), func(e *corev1.Event) { metadata(&e.ObjectMeta) }),
	}
	var blocks []any
	for _, b := range o.Blocks {
		meta := b.DeepCopy()
		metadata(meta)
		blocks = append(blocks, map[string]any{"metadata": meta, "spec": b.Spec})
	}
	copies["addressblocks"] = blocks
	if o.DaemonSet != nil {
		daemonSet := o.DaemonSet.DeepCopy()
		metadata(&daemonSet.ObjectMeta)
		metadata(&daemonSet.Spec.Template.ObjectMeta)
		podSpec(&daemonSet.Spec.Template.Spec)
		copies["daemonset"] = daemonSet
	}
	return copies
}

// Policies returns the copies.
func Policies(policies []*networkingv1.NetworkPolicy) []*networkingv1.NetworkPolicy {
	return each(policies, func(p *networkingv1.NetworkPolicy) { metadata(&p.ObjectMeta) })
}

// Members returns the reports' contents alone, by node.
func Members(reports []*crd.MulticastReport) map[string]crd.MulticastReportSpec {
	byNode := map[string]crd.MulticastReportSpec{}
	for _, report := range reports {
		byNode[report.Name] = report.Spec
	}
	return byNode
}

func each[T interface{ DeepCopy() T }](objects []T, redact func(T)) []T {
	copies := make([]T, len(objects))
	for i, object := range objects {
		copies[i] = object.DeepCopy()
		redact(copies[i])
	}
	return copies
}

// metadata drops others' annotations, among them kubectl's copy of the whole object. A node's proofs would let a reader test
// guesses at the password.
func metadata(m *metav1.ObjectMeta) {
	m.ManagedFields = nil
	maps.DeleteFunc(m.Annotations, func(key, _ string) bool { return !manifest.IsOurs(key) })
	if text, has := m.Annotations[api.EncryptionAnnotation]; has {
		var kept struct {
			Mode    string   `json:"mode"`
			Trusted []string `json:"trustedSubnets,omitempty"`
		}
		_ = json.Unmarshal([]byte(text), &kept) // what does not parse is dropped
		encoded, _ := json.Marshal(kept)
		m.Annotations[api.EncryptionAnnotation] = string(encoded)
	}
}

func podSpec(spec *corev1.PodSpec) {
	spec.EphemeralContainers = nil
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Args, c.Lifecycle = nil, nil
			if !slices.Equal(c.Command, []string{api.AgentPath}) {
				c.Command, c.LivenessProbe, c.ReadinessProbe, c.StartupProbe = nil, nil, nil, nil
			}
			for j, variable := range c.Env {
				if variable.Value != "" && !slices.Contains(harmless, variable.Name) {
					c.Env[j].Value = hidden
				}
			}
		}
	}
}

var (
	secretName   = regexp.MustCompile(`(?i)PASSW|SECRET|TOKEN|CREDENTIAL|(^|_)(PASS|KEY)($|_)`)
	secretInText = regexp.MustCompile(`(?i)-password[= ]+(\S+)|://[^/:@\s]+:([^@\s]+)@`)
)

// Passwords returns what hides, in any text, the secrets that the agents' pods have in the clear. Our programs print none,
// but Weave Net's, or another container, may.
func Passwords(o diagnose.Objects) *strings.Replacer {
	var specs []corev1.PodSpec
	if o.DaemonSet != nil {
		specs = append(specs, o.DaemonSet.Spec.Template.Spec)
	}
	for _, pod := range o.Agents {
		specs = append(specs, pod.Spec)
	}
	secrets := map[string]bool{}
	for _, spec := range specs {
		for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
			for _, variable := range c.Env {
				if secretName.MatchString(variable.Name) {
					secrets[strings.TrimSpace(variable.Value)] = true
				}
				for _, match := range secretInText.FindAllStringSubmatch(variable.Value, -1) {
					secrets[match[1]+match[2]] = true
				}
			}
		}
	}
	const shortest = 6 // hiding every "1" or "false" would ruin the bundle
	var pairs []string
	for _, secret := range slices.SortedFunc(maps.Keys(secrets), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= shortest {
			pairs = append(pairs, secret, hidden)
		}
	}
	return strings.NewReplacer(pairs...)
}
