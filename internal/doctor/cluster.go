package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weave-cni/internal/api"
	"weave-cni/internal/node/admission"
)

const (
	agentLog = "kubectl logs -n kube-system -l name=weave-net --prefix"
	// The summaries of a check that could not ask the agent.
	agentAbsent, agentOlder = "the agent does not answer", "the agent is older than this tool"
	unadmitted              = "new pods in a namespace with a NetworkPolicy stay in ContainerCreating"
	// onePod starts the symptom of a running pod's fault.
	onePod    = "one pod "
	notProbed = "other nodes were not probed just now"
	// peerUnreachable, with the peer's name, is the symptom of a fault that need not be this node's.
	peerUnreachable = unreachable + api.ToPodsOn
)

// checkCluster turns the agent's report, or the error in fetching it, into findings.
func (e *exam) checkCluster(agent api.Report, err error) string {
	if errors.Is(err, api.ErrOlderAgent) {
		e.warn("the cluster was not checked", err.Error(), "kubectl get pods -n kube-system -l name=weave-net -o wide")
		return agentOlder
	}
	if err != nil {
		e.checkAbsence(err)
		return agentAbsent
	}
	for _, problem := range agent.Problems {
		if agent.Ready {
			e.warn(api.AgentProblem, problem, agentLog)
		} else {
			e.fail("the weave-net pod is not ready, or the Node has NetworkUnavailable", problem, agentLog)
		}
	}
	if state, _ := admission.Look(); state == admission.Behind {
		e.fail(unadmitted, "the agent is behind the API, so it does not learn of new Pods", agentLog)
	}
	for _, r := range agent.Ranges {
		cause := fmt.Sprintf("the range %s is used up: this node has %d addresses left", r.CIDR, r.Free)
		if r.Exhausted && r.Free == 0 {
			e.fail("no free address", cause, "kubectl get addressblocks")
		} else if r.Exhausted {
			e.warn("soon: no free address", cause, "kubectl get addressblocks")
		}
	}
	if agent.Move.Failure != "" {
		e.fail("the move has stopped at this node", agent.Move.Failure, "kubectl weave migrate   # once the cause is fixed; or --rollback")
	}
	e.checkPeers(agent)
	e.checkEncryption(agent)
	e.checkDirectRouting(agent)
	if agent.Advice.AdmissionPolicy && agent.Move.State == "" {
		e.advise("any node's agent can rewrite every Node and take any block; this cluster can hold each to its own",
			"kubectl apply -f deploy/admission-policy.yaml")
	}
	for _, pod := range agent.StalePods {
		if pod.Cause == api.StaleMTU {
			continue // checkMTU lists those
		}
		remedy := restartCommand(pod.Pod, "the container that has "+pod.Address.String())
		if strings.HasSuffix(pod.Pod, "-"+agent.Node) { // the kubelet names static pods this way
			remedy += "   # but for a static pod, move its manifest away and back"
		}
		cause := fmt.Sprintf("%s (%s) needs a restart: %s", cmp.Or(pod.Pod, "a container"), pod.Address, pod.Cause)
		e.warn(onePod+"does not reach pods on other nodes", cause, remedy)
	}
	for _, held := range agent.Policy.Held {
		e.warn(onePod+"passes no packets", "NetworkPolicy holds back "+held, e.command("ps")+"   # if this lasts, restart that pod")
	}
	for _, refused := range agent.Policy.Refused {
		namespace, name, _ := strings.Cut(refused, "/")
		e.warn("some pods lose traffic that a policy allows", "the NetworkPolicy "+refused+" is too large, and allows nothing on this node",
			fmt.Sprintf("kubectl describe networkpolicy -n %s %s   # its Event names the limit", namespace, name))
	}
	summary := fmt.Sprintf("%d of %d connections established", agent.Count(api.Established), len(agent.Peers))
	if relayed := peersWhere(agent.Peers, func(p api.Peer) bool { return p.Via != "" }); len(relayed.peers) > 0 {
		summary += ", through a relay to " + relayed.names()
	}
	if agent.Unprobed > 0 {
		summary += fmt.Sprintf("; %d %s", agent.Unprobed, notProbed)
	}
	return summary
}

func (e *exam) checkAbsence(err error) {
	switch state, _ := admission.Look(); {
	case len(e.Grant) == 0:
		e.fail("this node holds no grant", err.Error(), agentLog)
	case state == admission.Away:
		e.fail(unadmitted, err.Error(), agentLog)
	default:
		e.warn("new nodes are unreachable, and new policies are not enforced", err.Error(), agentLog)
	}
}

// checkPeers only warns of an unreachable peer that has no block, since it can have no pods.
func (e *exam) checkPeers(agent api.Report) {
	const maxReported = 10
	failed := slices.DeleteFunc(slices.Clone(agent.Peers), func(peer api.Peer) bool { return peer.State != api.Failed })
	slices.SortStableFunc(failed, func(a, b api.Peer) int { return min(len(b.Blocks), 1) - min(len(a.Blocks), 1) })
	for _, peer := range failed[:min(len(failed), maxReported)] {
		report := e.fail
		if len(peer.Blocks) == 0 {
			report = e.warn
		}
		cause, remedy := peer.Node+": "+peer.Cause, e.command("status connections")+"   # on that node too"
		if strings.HasPrefix(peer.Cause, api.WrongPassword) {
			remedy = rereadSecret
		}
		if relay := peer.SuggestedRelay; relay != "" {
			cause += fmt.Sprintf("; %s reaches both nodes, and could relay between them", relay)
			remedy = fmt.Sprintf("kubectl label node %s %s=true --overwrite   # it will see their traffic", quote(relay), api.RelayLabel)
		}
		report(peerUnreachable+peer.Node, cause, remedy)
	}
}
