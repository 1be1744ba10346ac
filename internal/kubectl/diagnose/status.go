package diagnose

import (
	"fmt"
	"slices"

	"weave-cni/internal/api"
)

// A Status is the cluster on one screen. The maps count nodes, except that Paths counts connections.
type Status struct {
	Healthy bool `json:"healthy"`
	Nodes   int  `json:"nodeCount"`
	Ready   int  `json:"readyAgents"`
	// Asked is how many agents have answered. Versions, Paths and all of Policy but its count are theirs alone.
	Asked      int                       `json:"askedAgents"`
	Images     map[string]int            `json:"images"`
	Versions   map[string]int            `json:"versions"`
	Encryption map[string]int            `json:"encryption"`
	Paths      map[string]map[string]int `json:"paths"` // by path, then by state
	MTU        int                       `json:"mtu"`
	Ranges     []RangeUse                `json:"ranges"`
	Policy     PolicyStatus              `json:"policy"`
	Move       *MoveStatus               `json:"migration,omitempty"`
	OldPods    int                       `json:"oldPods"` // of an earlier network or range
	Findings   []Finding                 `json:"findings"`
	ByNode     []NodeStatus              `json:"byNode"`
}

// PolicyStatus is a part of a [Status].
type PolicyStatus struct {
	Policies    int `json:"policies"`
	Enforcing   int `json:"enforcingAgents"`
	NotEnforced int `json:"agentsWithPolicyOff"`
	HeldPods    int `json:"heldPods"`
}

// A NodeStatus is what the API shows of one node.
type NodeStatus struct {
	Name       string `json:"name"`
	Agent      string `json:"agent"` // its pod
	Ready      bool   `json:"ready"`
	Restarts   int    `json:"restarts"`
	Network    string `json:"network"` // the reason of its NetworkUnavailable
	Encryption string `json:"encryption"`
	MTU        int    `json:"mtu"`
	Blocks     int    `json:"blocks"`
	Image      string `json:"image"`
}

// Status sums up the state, the reports of some of the agents, and what [StuckPods] has found.
func (s *State) Status(reports []Answer[api.Report], stuck ...Finding) Status {
	status := Status{
		Nodes: len(s.Nodes), Images: map[string]int{}, Versions: map[string]int{}, Encryption: map[string]int{},
		Paths: map[string]map[string]int{}, Ranges: s.RangeUses(), ByNode: []NodeStatus{},
	}
	for _, n := range s.Nodes {
		status.addNode(n)
	}
	var findings []Finding
	status.Move, findings = s.moveStatus()
	findings = append(findings, stuck...)
	versions, used := map[string]string{}, map[string]int{}
	for _, a := range reports {
		if a.Err != nil {
			findings = append(findings, Unanswered(a.Node, a.Err))
			continue
		}
		versions[a.Node.Name] = a.Value.Version
		status.addReport(a.Value)
		for _, whole := range a.Value.Ranges {
			used[whole.CIDR.String()] += whole.Used
		}
		findings = append(findings, findingsInReport(a.Node, a.Value)...)
	}
	for _, n := range s.Nodes {
		if versions[n.Name] == "" && n.CanBeAsked() {
			for _, about := range n.Published.Testimony {
				findings = append(findings, peerFailure(n, about.Node, api.NoAnswer))
			}
		}
	}
	for i, use := range status.Ranges {
		if status.Asked == status.Nodes {
			status.Ranges[i].Used = new(used[use.Range])
		}
	}
	status.Findings = s.complete(s.Nodes, findings, versions)
	status.Healthy = Count(status.Findings, Failure) == 0
	return status
}

func (status *Status) addNode(n *Node) {
	described := NodeStatus{
		Name: n.Name, Ready: n.IsReady(), Restarts: n.AgentRestarts(), Network: n.Published.Condition.Reason,
		Encryption: publishedEncryption(n), MTU: n.Published.MTU, Blocks: len(n.Blocks), Image: n.Image(),
	}
	if n.Agent != nil {
		described.Agent = n.Agent.Name
		status.Images[described.Image]++
	}
	if described.Ready {
		status.Ready++
	}
	if described.Encryption != "" {
		status.Encryption[described.Encryption]++
	}
	if described.MTU > 0 && (status.MTU == 0 || described.MTU < status.MTU) {
		status.MTU = described.MTU
	}
	status.ByNode = append(status.ByNode, described)
}

func (status *Status) addReport(r api.Report) {
	status.Asked++
	status.Versions[r.Version]++
	for _, peer := range r.Peers {
		path := api.Peer{Path: peer.Path}.Describe()
		if peer.Via != "" {
			path += " through a relay"
		}
		if status.Paths[path] == nil {
			status.Paths[path] = map[string]int{}
		}
		status.Paths[path][peer.State]++
	}
	status.Policy.Policies = max(status.Policy.Policies, r.Policy.Cluster)
	status.Policy.HeldPods += len(r.Policy.Held)
	if r.Policy.Enabled {
		status.Policy.Enforcing++
	} else {
		status.Policy.NotEnforced++
	}
}

func findingsInReport(n *Node, r api.Report) (findings []Finding) {
	doctor := "kubectl weave doctor " + n.Name
	for _, problem := range r.Problems {
		f := failure(checkAgent, "the agent is not ready", problem, doctor, n.Name)
		if r.Ready {
			f.Severity, f.Symptom = Warning, api.AgentProblem
		}
		findings = append(findings, f)
	}
	for _, whole := range r.Ranges {
		if whole.Exhausted && whole.Free == 0 {
			findings = append(findings,
				failure("addresses", "no free address", fmt.Sprintf("the range %s is used up", whole.CIDR), widenRange, n.Name))
		}
	}
	for _, peer := range r.Peers {
		if peer.State == api.Failed {
			findings = append(findings, peerFailure(n, peer.Node, peer.Cause))
		}
	}
	if slices.ContainsFunc(r.StalePods, func(p api.StalePod) bool { return p.Cause != api.StaleMTU }) {
		findings = append(findings, warning("pods", "some pods do not reach other nodes", "running pods need a restart", doctor, n.Name))
	}
	if len(r.Policy.Held) > 0 {
		findings = append(findings, warning("pods", "some pods pass no packets", "NetworkPolicy holds back new pods", doctor, n.Name))
	}
	if len(r.Policy.Refused) > 0 {
		const symptom = "some pods lose traffic that a policy allows"
		findings = append(findings, warning("pods", symptom, "a NetworkPolicy is too large, and allows nothing", doctor, n.Name))
	}
	return findings
}

func peerFailure(n *Node, peer, cause string) Finding {
	return failure("cluster", "traffic is lost"+api.ToPodsOn+peer, peer+": "+cause, "kubectl weave doctor "+n.Name, n.Name)
}
