package doctor

import (
	"testing"

	"weave-cni/internal/api"
)

func TestTheVerdictClaimsOnlyWhatWasShown(t *testing.T) {
	deadPeer := Check{Name: "cluster", Status: Failure, Findings: []Finding{{Severity: Failure, Symptom: peerUnreachable + "node2"}}}
	broken := Check{Name: "node", Status: Failure, Findings: []Finding{{Severity: Failure, Symptom: unreachable}}}
	for want, checks := range map[string][]Check{
		"Pods can start and reach the network.":                         {{Name: "cluster", Status: Warning}},
		"Traffic to pods on node2 is lost.":                             {deadPeer},
		"Pods cannot start, or cannot reach the network.":               {broken, deadPeer},
		"Pods can get addresses. Their network was not tested: reason.": {skip("probe", "reason")},
		"Pods can start and reach the network, as far as it was tested: 9 other nodes were not probed just now.": {
			{Name: "cluster", Summary: scratchExam(t).checkCluster(api.Report{Unprobed: 9}, nil)},
		},
		"New pods cannot start in a namespace with a NetworkPolicy. Running pods whose network does not work: 1.": {
			{Findings: []Finding{{Severity: Failure, Symptom: unadmitted}, {Severity: Warning, Symptom: onePod + "is held"}}},
		},
		"Pods can start and reach this node. Other nodes were not tested: the agent does not answer.": {
			{Name: "cluster", Status: Warning, Summary: agentAbsent},
		},
	} {
		if got := Verdict(checks); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
