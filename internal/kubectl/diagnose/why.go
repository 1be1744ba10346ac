package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"weave-cni/internal/api"
)

// PodFacts are what there is to know about one pod.
type PodFacts struct {
	Pod      *corev1.Pod
	Events   []*corev1.Event
	Policies []*networkingv1.NetworkPolicy // of its namespace
	// These two are nil if its node's agent was not asked.
	Leases *Answer[[]Lease]
	Doctor *Answer[NodeDiagnosis]
}

// A Why is the story of one pod's network.
type Why struct {
	Healthy    bool      `json:"healthy"` // the network is not at fault
	Verdict    string    `json:"verdict"`
	Pod        string    `json:"pod"`
	Phase      string    `json:"phase"`
	Addresses  []string  `json:"addresses"`
	Node       string    `json:"node"`
	NodeState  string    `json:"nodeState"`
	Agent      string    `json:"agent"` // its pod
	AgentState string    `json:"agentState"`
	LeasesRead bool      `json:"leasesRead"`
	Lease      *Lease    `json:"lease"`
	LastError  string    `json:"lastError"` // the runtime's
	Ingress    []string  `json:"ingressPolicies"`
	Egress     []string  `json:"egressPolicies"`
	Findings   []Finding `json:"findings"`
}

const checkPod = "pod"

// Why finds out why a pod has no network, or is stuck.
func (s *State) Why(facts PodFacts) Why {
	pod, n := facts.Pod, s.Node(facts.Pod.Spec.NodeName)
	w := Why{
		Pod: PodName(pod), Phase: phaseOf(pod), Node: pod.Spec.NodeName, Addresses: []string{}, LastError: lastRuntimeError(facts.Events),
		Ingress: Isolating(facts.Policies, pod, networkingv1.PolicyTypeIngress),
		Egress:  Isolating(facts.Policies, pod, networkingv1.PolicyTypeEgress),
	}
	for _, addr := range AddrsOf(pod) {
		w.Addresses = append(w.Addresses, addr.String())
	}
	if n != nil {
		w.NodeState, w.Lease, w.LeasesRead = describeNode(n), leaseOf(facts), facts.Leases != nil && facts.Leases.Err == nil
		w.Agent, w.AgentState = describeAgent(n)
	}
	if hasAddress(pod) && pod.DeletionTimestamp == nil {
		w.LastError = "" // a later attempt has worked
	}
	var findings []Finding
	switch {
	case HasEnded(pod):
		w.Verdict = "The pod has ended, so it needs no network."
	case pod.Spec.NodeName == "":
		w.Verdict, findings = s.whyUnscheduled(pod)
	case pod.Spec.HostNetwork:
		w.Verdict = "The pod uses its node's own network, and not the pods'."
	case n == nil:
		w.Verdict, findings = "The pod's node is gone.", []Finding{failure(checkPod, "the pod is stuck",
			"there is no Linux Node named "+pod.Spec.NodeName, fmt.Sprintf("kubectl delete pod -n %s %s --force", pod.Namespace, pod.Name))}
	case !s.Installed():
		w.Verdict, findings = "weave-cni is not installed.", []Finding{s.NotInstalled()}
	default:
		w.Verdict, findings = s.whyOnNode(n, facts, w.LastError)
	}
	w.Findings = s.fitRemedies(Merge(findings))
	w.Healthy = len(w.Findings) == 0
	return w
}

// whyUnscheduled blames the network only if the scheduler has met a taint, and some node has a taint for its network.
func (s *State) whyUnscheduled(pod *corev1.Pod) (verdict string, findings []Finding) {
	message := unscheduled(pod)
	unready := Where(s.Nodes, func(n *Node) bool {
		_, isUnused := n.unusedByRuntime()
		return !n.Silent && !n.IsSchedulable() && (n.Published.Condition.Unavailable || !n.IsReady() || isUnused)
	})
	if !strings.Contains(message, "taint") || len(unready) == 0 {
		return "The pod has no node yet, and the network is not the cause: " + message, nil
	}
	verdict = "The pod has no node yet, and " + List(Names(unready)) + " can take none until the network works there: " + message
	if !s.Installed() {
		return verdict, []Finding{s.NotInstalled()}
	}
	for _, n := range unready {
		findings = append(findings, s.faultsInAPI(n, true)...)
	}
	return verdict, findings
}

func (s *State) whyOnNode(n *Node, facts PodFacts, lastError string) (verdict string, findings []Finding) {
	pod := facts.Pod
	ofPod, ofNode := s.findingsAround(n, facts)
	hasAddress := hasAddress(pod)
	ofItsOwn := slices.DeleteFunc(slices.Clone(ofNode), func(f Finding) bool { return f.Check == checkAcross })
	switch lease := leaseOf(facts); {
	case n.Silent:
		return "The pod's node is down. Start it, or shut it down and delete its Node.", ofNode
	case facts.Doctor != nil && facts.Doctor.Err != nil:
		return "The pod's node does not answer, and may be down: kubectl describe node " + n.Name, ofNode
	case pod.DeletionTimestamp != nil && strings.Contains(lastError, "destroy network"):
		return "The pod cannot be deleted, since the runtime fails to remove its network.", append(ofNode,
			runtimeFailure(n, pod, lastError))
	case pod.DeletionTimestamp != nil:
		return "The pod is being deleted, and the network does not hold that up.", nil
	case !hasAddress && len(ofItsOwn) > 0:
		return "The pod has no network, since its node has a fault.", ofNode
	case !hasAddress && lastError != "":
		return "The pod has no network, since the runtime fails to set it up.", []Finding{runtimeFailure(n, pod, lastError)}
	case !hasAddress && len(ofPod) == 0:
		return "The pod is still starting, and nothing shows a fault of the network" + waitingFor(pod, facts.Events) + ".", nil
	case len(ofPod) > 0:
		return "The pod's network does not work as it should.", append(ofPod, ofNode...)
	case lease == nil && facts.Leases != nil && facts.Leases.Err == nil && !n.Published.Move.IsUnderWay():
		return "The pod is not on the pod network.", append(ofNode, failure(checkPod, "the pod does not reach pods on other nodes",
			"it has an address and no lease: another network plugin attached it, or an uninstall took its link",
			restartPod(PodName(pod)), n.Name))
	case len(ofItsOwn) > 0:
		return "The pod has its address, but its node has a fault that may affect it.", ofNode
	case len(ofNode) > 0:
		return "The pod has its address, but does not reach the pods of some nodes; kubectl weave doctor asks both ends.", ofNode
	}
	return "The pod has its network" + waitingFor(pod, nil) + ".", nil
}

// findingsAround returns the findings that name the pod, and the other failures of its node.
func (s *State) findingsAround(n *Node, facts PodFacts) (ofPod, ofNode []Finding) {
	if facts.Doctor == nil {
		return nil, s.faultsInAPI(n, true)
	} else if facts.Doctor.Err != nil {
		return nil, append(s.faultsInAPI(n, true), Unanswered(n, facts.Doctor.Err))
	}
	names := []string{PodName(facts.Pod)}
	if lease := leaseOf(facts); lease != nil {
		names = append(names, lease.HostLink)
	}
	for _, addr := range AddrsOf(facts.Pod) {
		names = append(names, addr.String())
	}
	for _, f := range s.mergePairs(findingsOf(n, facts.Doctor.Value)) {
		if slices.ContainsFunc(names, f.Mentions) {
			ofPod = append(ofPod, f)
		} else if f.Severity == Failure || f.Symptom == api.AgentProblem {
			ofNode = append(ofNode, f)
		}
	}
	if Count(ofNode, Failure) == 0 { // the agent's other problems matter only as causes of a failure
		ofNode = nil
	}
	return ofPod, ofNode
}

func runtimeFailure(n *Node, pod *corev1.Pod, message string) Finding {
	remedy := "kubectl weave why " + PodName(pod) + "   # again in a minute: the node's doctor finds no fault, and the kubelet keeps trying"
	switch {
	case strings.Contains(message, "the annotation "+api.Domain+"/ips"):
		remedy = restartPod(PodName(pod)) + "   # and create it again, with the annotation corrected"
	case strings.Contains(message, "the fixed address") && strings.Contains(message, "is held by"):
		remedy = "none: the pod starts once the holder has gone"
	case strings.Contains(message, "is used up"):
		remedy = widenRange
	case strings.Contains(message, "no free address"), strings.Contains(message, "holds no grant"):
		agent, _ := describeAgent(n)
		remedy = fmt.Sprintf("kubectl logs -n %s %s   # if this lasts: the agent is claiming a block", api.Namespace, agent)
	}
	return failure(checkPod, "the pod is stuck", message, remedy, n.Name)
}

func restartPod(name string) string {
	return "kubectl delete pod -n " + strings.Replace(name, "/", " ", 1)
}

// lastRuntimeError leaves out the wrapping that every such Event has.
func lastRuntimeError(events []*corev1.Event) string {
	last := latestWhere(events, func(e *corev1.Event) bool {
		return slices.Contains([]string{SandboxFailure, "NetworkNotReady", "FailedKillPod"}, e.Reason)
	})
	if last == nil {
		return ""
	}
	if _, cause, wrapped := strings.Cut(last.Message, `": plugin type=`); wrapped && last.Reason != "FailedKillPod" {
		return "plugin type=" + cause
	}
	return last.Message
}

// hasAddress is false after a reboot too, when the status still has the address from before.
func hasAddress(pod *corev1.Pod) bool {
	return len(AddrsOf(pod)) > 0 && !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionFalse
	})
}

// waitingFor returns a clause about what else holds the pod up, or "".
func waitingFor(pod *corev1.Pod, events []*corev1.Event) string {
	if last := latestWhere(events, isWarning); last != nil {
		return "; its last warning is " + last.Reason + ": " + last.Message
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return fmt.Sprintf("; its container %s is in %s", status.Name, waiting.Reason)
		} else if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return fmt.Sprintf("; its container %s has exited with the status %d", status.Name, ended.ExitCode)
		}
	}
	return ""
}

func phaseOf(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "Terminating"
	}
	return cmp.Or(string(pod.Status.Phase), string(corev1.PodPending))
}

func describeNode(n *Node) string {
	state := map[bool]string{true: "Ready", false: "NotReady"}[isNodeReady(n.Object)]
	if n.Silent {
		return "down"
	} else if reason := n.Published.Condition.Reason; reason != "" {
		return state + ", " + reason
	}
	return state
}

func describeAgent(n *Node) (pod, state string) {
	switch {
	case n.Agent == nil:
		return "", "none"
	case n.IsReady():
		return n.Agent.Name, "ready"
	case n.CanBeAsked():
		return n.Agent.Name, "not ready"
	}
	return n.Agent.Name, "not running"
}

// leaseOf prefers a live lease to one that an earlier pod of that name has leaked.
func leaseOf(facts PodFacts) (found *Lease) {
	if facts.Leases == nil {
		return nil
	}
	addrs := AddrsOf(facts.Pod)
	for i, lease := range facts.Leases.Value {
		isOurs := lease.Pod == PodName(facts.Pod) || (lease.Pod == "" && slices.ContainsFunc(addrs, lease.has))
		if isOurs && (found == nil || lease.State == leaseAttached) {
			found = &facts.Leases.Value[i]
		}
	}
	return found
}
