package doctor

import (
	"fmt"
	"slices"
	"strings"
)

// Verdict sums up the checks in a few sentences, and claims nothing that they have not shown.
func Verdict(checks []Check) string {
	t := tallyOf(checks)
	if t.others {
		return "Pods cannot start, or cannot reach the network."
	}
	var sentences []string
	if t.unadmitted {
		sentences = append(sentences, "New pods cannot start in a namespace with a NetworkPolicy.")
	}
	if len(t.peers) > 0 {
		sentences = append(sentences, "Traffic to pods on "+strings.Join(t.peers, ", ")+" is lost.")
	}
	if sentences == nil {
		sentences = append(sentences, describeSuccess(checks))
	}
	if t.brokenPods > 0 {
		sentences = append(sentences, fmt.Sprintf("Running pods whose network does not work: %d.", t.brokenPods))
	}
	return strings.Join(sentences, " ")
}

func describeSuccess(checks []Check) string {
	find := func(name string) Check {
		if i := slices.IndexFunc(checks, func(c Check) bool { return c.Name == name }); i >= 0 {
			return checks[i]
		}
		return Check{}
	}
	switch probe, cluster := find("probe"), find("cluster").Summary; {
	case probe.Status == Skipped:
		return "Pods can get addresses. Their network was not tested: " + probe.Summary + "."
	case cluster == agentAbsent || cluster == agentOlder:
		return "Pods can start and reach this node. Other nodes were not tested: " + cluster + "."
	case strings.HasSuffix(cluster, notProbed):
		_, leftOut, _ := strings.Cut(cluster, "; ")
		return "Pods can start and reach the network, as far as it was tested: " + leftOut + "."
	}
	return "Pods can start and reach the network."
}

// A tally sorts the findings by whom they affect.
type tally struct {
	peers      []string // that are unreachable
	unadmitted bool
	brokenPods int
	others     bool // something else has failed, which is taken to affect every pod on the node
}

func tallyOf(checks []Check) (t tally) {
	for _, check := range checks {
		for _, f := range check.Findings {
			switch peer, ofPeer := strings.CutPrefix(f.Symptom, peerUnreachable); {
			case strings.HasPrefix(f.Symptom, onePod):
				t.brokenPods++
			case f.Severity != Failure:
			case ofPeer:
				t.peers = append(t.peers, peer)
			case f.Symptom == unadmitted:
				t.unadmitted = true
			default:
				t.others = true
			}
		}
	}
	return t
}
