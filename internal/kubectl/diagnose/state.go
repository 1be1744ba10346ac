// Package diagnose turns what the API and the agents say into findings. It is pure.
package diagnose

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/api/crd"
	"weave-cni/internal/kubectl/manifest"
)

// Objects are what a [State] is made from.
type Objects struct {
	Nodes     []*corev1.Node
	DaemonSet *appsv1.DaemonSet // the one that has our name, or nil
	Agents    []*corev1.Pod
	Blocks    []*crd.AddressBlock
	Events    []*corev1.Event // the warnings in the agents' namespace
}

// A State is the cluster at one moment, as the API has it.
type State struct {
	Objects Objects
	Nodes   []*Node // those that run Linux, by name
	Blocks  []*cluster.Block

	byName   map[string]*Node
	warnings map[string]*corev1.Event // the latest, by the UID of its object
}

// A Node is what the agents know of a Node, with its object and its agent.
type Node struct {
	*cluster.Node
	Object *corev1.Node
	Agent  *corev1.Pod // nil if it has none
	Blocks []*cluster.Block
}

// NewState relates the objects to each other.
func NewState(o Objects) *State {
	s := &State{Objects: o, byName: map[string]*Node{}, warnings: map[string]*corev1.Event{}}
	for _, object := range o.Nodes {
		if cmp.Or(object.Labels[corev1.LabelOSStable], "linux") == "linux" {
			n := &Node{Node: reduce.Node(object), Object: object}
			s.Nodes, s.byName[n.Name] = append(s.Nodes, n), n
		}
	}
	slices.SortFunc(s.Nodes, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	for _, pod := range o.Agents {
		// During an update a node may have two, and the newer counts.
		n := s.byName[nodeOf(pod)]
		if n != nil && manifest.IsAgent(&pod.Spec) && (n.Agent == nil || n.Agent.CreationTimestamp.Before(&pod.CreationTimestamp)) {
			n.Agent = pod
		}
	}
	for _, object := range o.Blocks {
		if b := reduce.Block(object); b != nil {
			s.Blocks = append(s.Blocks, b)
			if n := s.byName[b.Node]; n != nil {
				n.Blocks = append(n.Blocks, b)
			}
		}
	}
	for _, event := range o.Events {
		uid := string(event.InvolvedObject.UID)
		s.warnings[uid] = latest(s.warnings[uid], event)
	}
	return s
}

// nodeOf knows the node of a DaemonSet's pod that is not scheduled yet, too.
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil {
		return pod.Spec.NodeName
	}
	if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				if len(field.Values) == 1 {
					return field.Values[0]
				}
			}
		}
	}
	return ""
}

// Node returns nil if there is no such node.
func (s *State) Node(name string) *Node { return s.byName[name] }

// Installed is false too if the DaemonSet is Weave Net's, which has the same name.
func (s *State) Installed() bool {
	return s.Objects.DaemonSet != nil && manifest.IsAgent(&s.Objects.DaemonSet.Spec.Template.Spec)
}

// HelmAnnotation names the release that owns an object.
const HelmAnnotation = "meta.helm.sh/release-name"

// HelmRelease names the one that owns the DaemonSet, or returns "".
func (s *State) HelmRelease() string {
	if s.Objects.DaemonSet == nil {
		return ""
	}
	return s.Objects.DaemonSet.Annotations[HelmAnnotation]
}

// Settings returns those of the DaemonSet, if we are installed.
func (s *State) Settings() manifest.Settings {
	if !s.Installed() {
		return manifest.Settings{}
	}
	return manifest.SettingsOf(&s.Objects.DaemonSet.Spec.Template.Spec)
}

// Ranges returns those that have blocks, IPv4 first.
func (s *State) Ranges() (ranges []netip.Prefix) {
	for _, b := range s.Blocks {
		if !slices.Contains(ranges, b.Range) {
			ranges = append(ranges, b.Range)
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges
}

// BlockOf returns the block that has an address, or nil.
func (s *State) BlockOf(addr netip.Addr) *cluster.Block {
	if i := slices.IndexFunc(s.Blocks, func(b *cluster.Block) bool { return b.CIDR.Contains(addr) }); i >= 0 {
		return s.Blocks[i]
	}
	return nil
}

// CanBeAsked reports whether a command could run in the node's agent.
func (n *Node) CanBeAsked() bool {
	return !n.Silent && n.Agent != nil && n.Agent.DeletionTimestamp == nil && containerStatus(n.Agent).State.Running != nil
}

// HasRolledBack reports whether the node's agent is that of a move, and only waits to be deleted. It has removed its own socket too.
func (n *Node) HasRolledBack() bool {
	return n.Published.Move.State == api.MoveUndone && n.Agent != nil && n.Agent.Labels["name"] == api.MoveName
}

// IsReady reports whether the node's agent passes its readiness probe.
func (n *Node) IsReady() bool { return n.CanBeAsked() && containerStatus(n.Agent).Ready }

// IsSchedulable reports whether the Node is Ready, and has its network.
func (n *Node) IsSchedulable() bool {
	return isNodeReady(n.Object) && !n.Published.Condition.Unavailable
}

// AgentRestarts returns how often the agent's container has been restarted.
func (n *Node) AgentRestarts() int {
	if n.Agent == nil {
		return 0
	}
	return int(containerStatus(n.Agent).RestartCount)
}

// Encryption returns the mode that the node has published.
func (n *Node) Encryption() string {
	if n.Published.Encryption == nil {
		return api.EncryptionOff
	}
	return n.Published.Encryption.Mode
}

// Image returns that of the node's agent, or "".
func (n *Node) Image() string {
	if n.Agent == nil {
		return ""
	}
	return manifest.SettingsOf(&n.Agent.Spec).Image
}

func containerStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == api.Container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// Where returns the nodes that match.
func Where(nodes []*Node, match func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return !match(n) })
}

// Names returns the nodes' names.
func Names(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	return names
}
