package reduce

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// Order reads the ConfigMap of a move. It returns nil for one of another version, or with a step that is not known.
func Order(c *corev1.ConfigMap) *cluster.Order {
	value := func(key string) string { return strings.ToLower(strings.TrimSpace(c.Data[key])) }
	order := &cluster.Order{Step: value(api.MoveStepKey), Through: value(api.MoveThroughKey), Attempt: value(api.MoveAttemptKey)}
	steps := []string{api.StepListen, api.StepSwitch, api.StepFinish, api.StepRollback}
	if value(api.MoveVersionKey) != "1" || !slices.Contains(steps, order.Step) {
		return nil
	}
	return order
}

// OldNetwork returns the network whose daemon a pod runs, if it is one that a cluster can move from, and otherwise "".
func OldNetwork(meta *metav1.ObjectMeta, spec *corev1.PodSpec) string {
	if !spec.HostNetwork {
		return ""
	}
	runs := func(program string) bool {
		return slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return slices.Contains(c.Command, program) })
	}
	switch {
	case meta.Namespace == api.Namespace && meta.Labels["name"] == api.AppName && !runs(api.AgentPath):
		return api.WeaveNet
	case meta.Labels["app"] == api.Flannel || meta.Labels["k8s-app"] == api.Flannel:
		return api.Flannel
	}
	return ""
}

// Password returns the variable that gives Weave Net's router one, or nil.
func Password(spec *corev1.PodSpec) *corev1.EnvVar {
	for _, c := range spec.Containers {
		for i, variable := range c.Env {
			if variable.Name == "WEAVE_PASSWORD" && (variable.Value != "" || variable.ValueFrom != nil) {
				return &c.Env[i]
			}
		}
	}
	return nil
}
