package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"weave-cni/internal/api"
)

const agentLog = "kubectl logs -n kube-system -l name=weave-net --prefix"

// checkCluster passes on what the agent knows.
func (e *exam) checkCluster(agent api.Report, err error) string {
	if err != nil {
		f := Finding{Warning, "new nodes are unreachable, and under any NetworkPolicy new pods are too", err.Error(), agentLog, nil}
		if len(e.Grant) == 0 {
			f.Severity, f.Symptom = Failure, "this node holds no grant"
		}
		e.report(f)
		return "the agent does not answer"
	}
	for _, problem := range agent.Problems {
		f := Finding{Warning, "the agent reports a problem", problem, agentLog, nil}
		if !agent.Ready {
			f.Severity, f.Symptom = Failure, "the weave-net pod is not ready, or the Node has NetworkUnavailable"
		}
		e.report(f)
	}
	for _, r := range agent.Ranges {
		f := Finding{Warning, "soon: no free address", fmt.Sprintf("the range %s is used up: this node has %d addresses left", r.CIDR, r.Free), "kubectl get addressblocks", nil}
		if r.Free == 0 {
			f.Severity, f.Symptom = Failure, "no free address"
		}
		if r.Exhausted {
			e.report(f)
		}
	}
	e.checkPeers(agent)
	for _, pod := range agent.StalePods {
		remedy := restartCommand(pod.Pod, "the container that has "+pod.Address.String())
		if strings.HasSuffix(pod.Pod, "-"+agent.Node) { // as the kubelet names them
			remedy += "   # but for a static pod, move its manifest away and back"
		}
		e.report(Finding{
			Warning, "one pod does not reach pods on other nodes",
			fmt.Sprintf("%s (%s) needs a restart: %s", cmp.Or(pod.Pod, "a container"), pod.Address, pod.Cause),
			remedy, nil,
		})
	}
	for _, held := range agent.Policy.Held {
		e.report(Finding{Warning, "one pod passes no packets", "NetworkPolicy holds back " + held, e.command("ps") + "   # if this lasts, restart that pod", nil})
	}
	return fmt.Sprintf("%d of %d connections established", agent.Count(api.Established), len(agent.Peers))
}

// checkPeers blames this node only if it reaches none of several.
func (e *exam) checkPeers(agent api.Report) {
	const mostNamed = 10
	severity, named := Warning, 0
	if len(agent.Peers) > 1 && agent.Count(api.Failed) == len(agent.Peers) {
		severity = Failure
	}
	for _, peer := range agent.Peers {
		if peer.State == api.Failed && named < mostNamed {
			named++
			e.report(Finding{severity, "pods time out when they connect to pods on " + peer.Node, peer.Node + ": " + peer.Cause, e.command("status connections") + "   # there too", nil})
		}
	}
}
