package manifest

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"weave-cni/internal/api"
)

const (
	// TaskLabel is on all that kubectl weave creates for the time of one command.
	TaskLabel = api.Domain + "/task"
	// TaskLifetime ends the pods of a command that was killed. After it, the next command deletes what is left.
	TaskLifetime = 10 * time.Minute

	runLabel, roleLabel = api.Domain + "/run", api.Domain + "/role"
	nobody              = 65534
)

// taskPod goes past the scheduler, so that it runs on nodes that are cordoned, or have no network.
func taskPod(s Settings, task, node string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "weave-" + task + "-", Namespace: api.Namespace,
			Labels: map[string]string{TaskLabel: task}},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever,
			Tolerations:           []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ActiveDeadlineSeconds: new(int64(TaskLifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), ImagePullSecrets: s.PullSecrets,
			Containers: []corev1.Container{{
				Name: api.Container, Image: s.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
}

// hostPod has the agent's privileges and volumes.
func hostPod(s Settings, task, node string, command ...string) *corev1.Pod {
	pod, agent := taskPod(s, task, node, command...), DaemonSet(s).Spec.Template.Spec
	pod.Spec.HostNetwork, pod.Spec.DNSPolicy, pod.Spec.PriorityClassName = true, agent.DNSPolicy, agent.PriorityClassName
	pod.Spec.Volumes = agent.Volumes
	c := &pod.Spec.Containers[0]
	c.SecurityContext, c.VolumeMounts = containerOf(&agent).SecurityContext, containerOf(&agent).VolumeMounts
	for i := range c.VolumeMounts {
		c.VolumeMounts[i].MountPropagation = nil // so that it starts where / is a private mount
	}
	return pod
}

// SurveyPod prints an [api.Survey]. It has only the volume that is read-only, since the others would create directories.
func SurveyPod(s Settings, node string) *corev1.Pod {
	plan := must(json.Marshal(api.SurveyPlan{Ranges: s.Ranges(), BinDir: s.BinDir, ConfDir: s.ConfDir, From: s.From}))
	pod := hostPod(s, "survey", node, api.AgentPath, api.TaskSurvey, string(plan))
	c := &pod.Spec.Containers[0]
	c.Env = slices.DeleteFunc(slices.Clone(s.Env), func(v corev1.EnvVar) bool { return v.ValueFrom != nil }) // it needs no Secret
	c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly })
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name != c.VolumeMounts[0].Name })
	return pod
}

// UninstallPod runs weave uninstall.
func UninstallPod(s Settings, node string) *corev1.Pod {
	return hostPod(s, "uninstall", node, api.ToolPath, "uninstall", "--force", "--json")
}

// The roles of the check's pods.
const (
	Server = "server"
	Client = "client"
)

// CheckPrefix starts the names of a check's objects.
const CheckPrefix = "weave-check-"

// A Check names the objects of one run of kubectl weave check.
type Check struct {
	Name, Namespace string
	Settings        Settings
}

func (c Check) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: c.Name, Namespace: c.Namespace, Labels: map[string]string{TaskLabel: "check", runLabel: c.Name}}
}

// Selector selects all its objects.
func (c Check) Selector() string { return runLabel + "=" + c.Name }

// OwnNamespace is for a check that was given none.
func (c Check) OwnNamespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace, Labels: c.meta().Labels}}
}

// Pod meets the restricted Pod Security Standard, and any quota that asks for limits.
func (c Check) Pod(role, node string) *corev1.Pod {
	pod := taskPod(c.Settings, "check", node, api.AgentPath, api.TaskServe)
	pod.GenerateName, pod.Namespace, pod.Labels = c.Name+"-"+role+"-", c.Namespace, c.meta().Labels
	pod.Labels[roleLabel] = role
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0"), corev1.ResourceMemory: resource.MustParse("0")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("128Mi")},
	}
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	return pod
}

func (c Check) pods(role string) map[string]string {
	return map[string]string{runLabel: c.Name, roleLabel: role}
}

// Service leads to the servers.
func (c Check) Service() *corev1.Service {
	return &corev1.Service{ObjectMeta: c.meta(), Spec: corev1.ServiceSpec{
		Selector: c.pods(Server), Ports: []corev1.ServicePort{{Port: api.CheckOpenPort}},
	}}
}

// Policy lets the clients reach only one of the servers' ports.
func (c Check) Policy() *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{ObjectMeta: c.meta(), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: c.pods(Server)},
		Ingress: []networkingv1.NetworkPolicyIngressRule{{
			From:  []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: c.pods(Client)}}},
			Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(api.CheckOpenPort))}},
		}},
	}}
}
