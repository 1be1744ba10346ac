package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"weave-cni/internal/api"
)

// An Answer is what came of asking one node's agent something.
type Answer[T any] struct {
	Node  *Node
	Value T
	Err   error
}

// A NodeDiagnosis is what weave doctor --json prints.
type NodeDiagnosis struct {
	Version string      `json:"version"`
	Fixed   []string    `json:"fixed"`
	Checks  []NodeCheck `json:"checks"`
}

// A NodeCheck is a part of a [NodeDiagnosis].
type NodeCheck struct {
	Name     string    `json:"name"`
	Findings []Finding `json:"findings"`
	Advice   []struct {
		Text   string `json:"text"`
		Remedy string `json:"remedy"`
	} `json:"advice"`
}

// Doctor merges the diagnoses of some nodes. Of those nodes, answers has the ones that could be asked.
func (s *State) Doctor(nodes []*Node, answers []Answer[NodeDiagnosis]) []Finding {
	var findings []Finding
	versions := map[string]string{}
	for _, a := range answers {
		if a.Err != nil {
			findings = append(findings, Unanswered(a.Node, a.Err))
			continue
		}
		versions[a.Node.Name] = cmp.Or(a.Value.Version, "of an earlier release")
		findings = append(findings, findingsOf(a.Node, a.Value)...)
	}
	return s.complete(nodes, findings, versions)
}

// complete adds what the API shows to what the agents have said, and merges it all. versions has the nodes that have answered.
func (s *State) complete(nodes []*Node, fromAgents []Finding, versions map[string]string) []Finding {
	var findings []Finding
	explained := map[string]bool{}
	for _, f := range fromAgents {
		if _, _, isAboutPeer := peerOf(f); f.Severity == Failure && !isAboutPeer {
			explained[f.Nodes[0]] = true
		}
	}
	for _, n := range nodes {
		if !explained[n.Name] {
			findings = append(findings, s.faultsInAPI(n, versions[n.Name] == "")...)
		}
	}
	findings = append(findings, s.mergePairs(fromAgents)...)
	findings = append(findings, s.Differences(versions)...)
	return s.fitRemedies(Merge(append(findings, s.lowRanges()...)))
}

// fitRemedies rewrites those that name the DaemonSet, if Helm owns that, or if the usual name is still Weave Net's.
func (s *State) fitRemedies(findings []Finding) []Finding {
	release := s.HelmRelease()
	for i, f := range findings {
		if s.IsMoving() {
			f.Remedy = usualDaemonSet.ReplaceAllString(f.Remedy, "daemonset/"+api.MoveName+"$1")
			findings[i] = f
		}
		command, _, _ := strings.Cut(f.Remedy, "   # ")
		if release != "" && changesDaemonSet.MatchString(command) {
			findings[i].Remedy = fmt.Sprintf("helm upgrade %s ...   # with the values (docs/helm.md) in place of: %s", release, command)
		}
	}
	return findings
}

var (
	changesDaemonSet = regexp.MustCompile(`^kubectl (weave install|(set|patch|edit) .*daemonset)`)
	usualDaemonSet   = regexp.MustCompile(`daemonset/` + api.AppName + `( |$)`)
)

// faultsInAPI needs no agent. The Node's condition lags behind the agent that writes it, so it counts only if that was not heard.
func (s *State) faultsInAPI(n *Node, withCondition bool) (findings []Finding) {
	if !n.CanBeAsked() {
		findings = append(findings, s.Absence(n))
	}
	if f, isFault := n.condition(); isFault && withCondition && !n.Silent {
		findings = append(findings, f)
	}
	if f, isFault := n.unusedByRuntime(); isFault {
		findings = append(findings, f)
	}
	if findings == nil && !n.IsReady() {
		findings = append(findings, failure(checkAgent, "the agent is not ready", "it runs, and has not passed its readiness probe",
			fmt.Sprintf("kubectl describe -n %s pod/%s   # if this lasts", api.Namespace, n.Agent.Name), n.Name))
	}
	return findings
}

// Unanswered is the finding for an agent that seems to run, and could not be asked.
func Unanswered(n *Node, err error) Finding {
	return failure(checkReach, "the agent could not be asked", err.Error(),
		"kubectl describe node "+n.Name+"   # is it up, and does the API server reach its kubelet on TCP 10250?", n.Name)
}

// MissingAnswers says why some of the nodes have no answer.
func MissingAnswers[T any](s *State, nodes []*Node, answers []Answer[T]) []Finding {
	var findings []Finding
	for _, n := range Where(nodes, func(n *Node) bool { return !n.CanBeAsked() }) {
		findings = append(findings, s.Absence(n))
	}
	for _, a := range answers {
		if a.Err != nil {
			findings = append(findings, Unanswered(a.Node, a.Err))
		}
	}
	return Merge(findings)
}

func findingsOf(n *Node, d NodeDiagnosis) (findings []Finding) {
	for _, check := range d.Checks {
		for _, f := range check.Findings {
			f.Check, f.Nodes, f.Remedy = check.Name, []string{n.Name}, remoteRemedy(n, f.Cause, f.Remedy)
			findings = append(findings, f)
		}
		for _, advice := range check.Advice {
			// Each node names other peers in this advice.
			text, _, _ := strings.Cut(advice.Text, ": the link carries")
			findings = append(findings, Finding{Advice, check.Name, []string{n.Name}, "", text, remoteRemedy(n, text, advice.Remedy)})
		}
	}
	return findings
}

// remoteRemedy rewrites a remedy that a node's doctor gives, for someone who is not on that node.
// It goes by the words of agents of every release, which the tests of integration/operator hold it to.
func remoteRemedy(n *Node, cause, remedy string) string {
	switch words, isOurs := strings.CutPrefix(remedy, api.ToolPath+" "); {
	case strings.Contains(cause, "apply the whole manifest"):
		return applyAgain
	case strings.Contains(cause, "is used up"):
		return widenRange
	case strings.HasPrefix(remedy, "kubectl logs"):
		return fmt.Sprintf("kubectl logs -n %s %s", api.Namespace, n.Agent.Name)
	case isOurs && strings.HasPrefix(words, "doctor"):
		return "kubectl weave doctor " + n.Name + strings.TrimPrefix(words, "doctor")
	case isOurs:
		return fmt.Sprintf("kubectl exec -n %s %s -- %s", api.Namespace, n.Agent.Name, remedy)
	case strings.HasPrefix(remedy, "kubectl "):
		return remedy
	case strings.Contains(remedy, "   # "):
		return remedy + "; on the node"
	}
	return remedy + "   # on the node"
}
