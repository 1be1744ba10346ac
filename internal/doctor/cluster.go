package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weave-cni/internal/api"
)

const agentLog = "kubectl logs -n kube-system -l name=weave-net --prefix"

// checkCluster turns the agent's report, or the error in fetching it, into findings.
func (e *exam) checkCluster(agent api.Report, err error) string {
	if errors.Is(err, api.ErrOlderAgent) {
		e.warn("the cluster was not checked", err.Error(), "kubectl get pods -n kube-system -l name=weave-net -o wide")
		return "the agent is older than this tool"
	}
	if err != nil {
		if len(e.Grant) == 0 {
			e.fail("this node holds no grant", err.Error(), agentLog)
		} else {
			e.warn("new nodes are unreachable, and under any NetworkPolicy new pods are too", err.Error(), agentLog)
		}
		return "the agent does not answer"
	}
	for _, problem := range agent.Problems {
		if agent.Ready {
			e.warn("the agent reports a problem", problem, agentLog)
		} else {
			e.fail("the weave-net pod is not ready, or the Node has NetworkUnavailable", problem, agentLog)
		}
	}
	for _, r := range agent.Ranges {
		cause := fmt.Sprintf("the range %s is used up: this node has %d addresses left", r.CIDR, r.Free)
		if r.Exhausted && r.Free == 0 {
			e.fail("no free address", cause, "kubectl get addressblocks")
		} else if r.Exhausted {
			e.warn("soon: no free address", cause, "kubectl get addressblocks")
		}
	}
	e.checkPeers(agent)
	for _, pod := range agent.StalePods {
		remedy := restartCommand(pod.Pod, "the container that has "+pod.Address.String())
		if strings.HasSuffix(pod.Pod, "-"+agent.Node) { // the kubelet names static pods this way
			remedy += "   # but for a static pod, move its manifest away and back"
		}
		cause := fmt.Sprintf("%s (%s) needs a restart: %s", cmp.Or(pod.Pod, "a container"), pod.Address, pod.Cause)
		e.warn("one pod does not reach pods on other nodes", cause, remedy)
	}
	for _, held := range agent.Policy.Held {
		e.warn("one pod passes no packets", "NetworkPolicy holds back "+held, e.command("ps")+"   # if this lasts, restart that pod")
	}
	return fmt.Sprintf("%d of %d connections established", agent.Count(api.Established), len(agent.Peers))
}

// checkPeers warns of unreachable peers. They are failures only if this node has several peers and reaches none.
func (e *exam) checkPeers(agent api.Report) {
	const maxReported = 10
	report := e.warn
	if len(agent.Peers) > 1 && agent.Count(api.Failed) == len(agent.Peers) {
		report = e.fail
	}
	failed := slices.DeleteFunc(slices.Clone(agent.Peers), func(peer api.Peer) bool { return peer.State != api.Failed })
	for _, peer := range failed[:min(len(failed), maxReported)] {
		report(unreachable+" to pods on "+peer.Node, peer.Node+": "+peer.Cause, e.command("status connections")+"   # on that node too")
	}
}
