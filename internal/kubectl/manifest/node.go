package manifest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/api"
)

// IsOurs reports whether an annotation or a label is one of ours.
func IsOurs(key string) bool { return strings.HasPrefix(key, api.Domain+"/") }

// HasOurCondition is false if the Node's NetworkUnavailable is that of a cloud, or of another network.
func HasOurCondition(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeNetworkUnavailable && slices.Contains(api.Reasons(), c.Reason)
	})
}

type object = map[string]any

// ForgetNode returns the strategic merge patch that removes all that an agent has written on its Node.
func ForgetNode(n *corev1.Node) map[string]any {
	patch := object{}
	maps.Copy(patch, WithoutAnnotations(n, IsOurs))
	if HasOurCondition(n) {
		patch["status"] = object{"conditions": []object{{"type": corev1.NodeNetworkUnavailable, "$patch": "delete"}}}
	}
	return patch
}

// WithoutAnnotations returns the patch that removes some of a Node's, or nil if it has none of them.
func WithoutAnnotations(n *corev1.Node, isUnwanted func(key string) bool) map[string]any {
	annotations := object{}
	for key := range n.Annotations {
		if isUnwanted(key) {
			annotations[key] = nil
		}
	}
	if len(annotations) == 0 {
		return nil
	}
	return object{"metadata": object{"annotations": annotations}}
}
