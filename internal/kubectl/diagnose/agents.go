package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"weave-cni/internal/api"
)

const (
	checkAgent, checkReach = "agent", "unreachable"

	theAgents  = "-n " + api.Namespace + " daemonset/" + api.AppName
	editAgents = "kubectl edit " + theAgents
	applyAgain = "kubectl weave install   # or apply the manifest, or upgrade the chart, again"
)

// Absence says why a node's agent cannot be asked. It is for an installed cluster, and a node for which [Node.CanBeAsked] is false.
func (s *State) Absence(n *Node) Finding {
	if n.Silent {
		return failure(checkReach, "the node is down", "its kubelet has stopped reporting to the API",
			"kubectl describe node "+n.Name+"   # start it, or shut it down and delete its Node", n.Name)
	}
	if n.Agent == nil {
		return s.missingAgent(n)
	}
	symptom, cause, remedy := Stuck(n.Agent, s.warnings[string(n.Agent.UID)])
	return failure(checkAgent, "the agent "+symptom, cause, remedy, n.Name)
}

// IsLeftOut reports whether the DaemonSet passes over a node that has another network.
func (s *State) IsLeftOut(n *Node) bool {
	return n.Agent == nil && s.missingAgent(n).Severity != Failure
}

func (s *State) missingAgent(n *Node) Finding {
	daemonSet := s.Objects.DaemonSet
	template := &corev1.Pod{Spec: daemonSet.Spec.Template.Spec}
	f := failure(checkAgent, "the node has no agent", "", editAgents, n.Name)
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(template).Match(n.Object) // the API server has validated it
	taint, tainted := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), n.Object.Spec.Taints, template.Spec.Tolerations,
		keepsDaemonsAway, true)
	switch refusal := s.warnings[string(daemonSet.UID)]; {
	case !selected:
		f.Cause = fmt.Sprintf("the DaemonSet's nodeSelector (%s) or its affinity leaves the node out",
			labels.Set(template.Spec.NodeSelector))
		if len(n.Blocks) == 0 && isNodeReady(n.Object) { // it has another network, and may be left out on purpose
			f.Severity = Warning
		}
	case tainted:
		f.Cause = "the DaemonSet does not tolerate the node's taint " + taint.ToString()
		f.Remedy = "kubectl patch " + theAgents + ` -p '{"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}'`
	case refusal != nil && refusal.Reason == "FailedCreate":
		f.Cause, f.Remedy = "the API refuses its pod: "+refusal.Message, remedyForRefusal(refusal.Message)
	default:
		f.Cause = "its pod has not been created yet"
		f.Remedy = "kubectl describe " + theAgents + "   # if this lasts, see to kube-controller-manager"
	}
	return f
}

// keepsDaemonsAway leaves out the taints that Kubernetes has every DaemonSet tolerate.
func keepsDaemonsAway(t *corev1.Taint) bool {
	switch t.Key {
	case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
		return t.Effect == corev1.TaintEffectNoSchedule
	case corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable,
		corev1.TaintNodeNetworkUnavailable:
		return false
	}
	return t.Effect != corev1.TaintEffectPreferNoSchedule
}

func isNodeReady(n *corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func remedyForRefusal(message string) string {
	switch {
	case strings.Contains(message, "serviceaccount"):
		return applyAgain
	case strings.Contains(message, "PodSecurity"):
		return "kubectl label namespace " + api.Namespace + " pod-security.kubernetes.io/enforce=privileged --overwrite"
	}
	return "kubectl describe " + theAgents + "   # exempt the agent from the webhook, policy or quota that is named"
}

// CannotStart reports whether one of our pods waits for something that will not come by itself.
func CannotStart(pod *corev1.Pod) bool {
	waiting := containerStatus(pod).State.Waiting
	return waiting != nil && (strings.Contains(waiting.Reason, "Err") || strings.Contains(waiting.Reason, "Image"))
}

// Stuck says why one of our pods is not running. event is its latest warning, or nil.
func Stuck(pod *corev1.Pod, event *corev1.Event) (symptom, cause, remedy string) {
	const cannotStart = "cannot start"
	status, object := containerStatus(pod), "-n "+pod.Namespace+" pod/"+pod.Name
	describe, waiting := "kubectl describe "+object, cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case pod.DeletionTimestamp != nil:
		return "is stopping", "its pod has been deleted", describe + "   # if this lasts"
	case pod.Spec.NodeName == "":
		return "is Pending", "the scheduler finds no room: " + unscheduled(pod), describe
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Message != "":
		return cannotStart, "the kubelet refuses it: " + pod.Status.Message, describe
	case strings.Contains(waiting.Reason, "Image"):
		cause = fmt.Sprintf("the node cannot pull the image %s: %s", status.Image, lastCause(waiting.Message))
		return cannotStart, cause, "kubectl weave install --image IMAGE   # as make push has published it; see --image-pull-secret"
	case strings.Contains(waiting.Message, "not a shared or slave mount"):
		return cannotStart, "the node's / is a private mount, so the runtime cannot give it the host's mounts",
			"mount --make-rshared /   # on the node, now and at each boot"
	case CannotStart(pod):
		return cannotStart, waiting.Reason + ": " + waiting.Message, describe
	case ended != nil && ended.Reason == "OOMKilled":
		return "keeps crashing", "it was killed at its memory limit", "kubectl set resources " + theAgents + " --limits memory=1Gi"
	case ended != nil:
		cause = cmp.Or(lastLogLine(ended.Message), fmt.Sprint("it exited with the status ", ended.ExitCode))
		return "keeps crashing", cause, "kubectl logs " + object + " --previous   # to change a variable: kubectl set env " + theAgents
	case event != nil && event.Reason == "FailedMount":
		return cannotStart, "a volume cannot be mounted: " + event.Message, editAgents + "   # correct that volume's hostPath"
	case event != nil:
		return cannotStart, event.Message, describe
	}
	return "is starting", "its container is not running yet", describe + "   # if this lasts"
}

func unscheduled(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Message != "" {
			message, _, _ := strings.Cut(c.Message, " preemption:")
			message, _, _ = strings.Cut(message, " no new claims")
			return message
		}
	}
	return "no scheduler has looked at it yet"
}

// lastCause shortens a chain of wrapped errors, in which the kubelet names the image four times.
func lastCause(message string) string {
	parts := strings.Split(message, ": ")
	return strings.Join(parts[max(len(parts)-3, 0):], ": ")
}

var logPrefix = regexp.MustCompile(`^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d [A-Z]+ `)

// lastLogLine returns the last entry of the agent's log, which may have several lines, or else the first line of a panic.
func lastLogLine(log string) string {
	var entry []string
	for line := range strings.Lines(strings.TrimSpace(log)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			return line
		}
		if logPrefix.MatchString(line) {
			entry = nil
		}
		entry = append(entry, logPrefix.ReplaceAllString(line, ""))
	}
	return strings.Join(entry, "; ")
}
