package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
)

const checkMove, checkPolicy = "migration", "policy"

// MoveFacts are what a move must fit into.
type MoveFacts struct {
	Environment
	Old       *OldNetwork
	Daemons   []*corev1.Pod // the old network's
	Policies  []*networkingv1.NetworkPolicy
	HasSecret bool // ours, with a password in it
}

// MovePreflight finds all that stands in the way of a move with the settings, and what will change with it.
func (s *State) MovePreflight(settings manifest.Settings, f MoveFacts) []Finding {
	without := *s // the old network is no obstacle here
	without.Objects.DaemonSet = nil
	f.DaemonSets = slices.DeleteFunc(slices.Clone(f.DaemonSets), func(d *appsv1.DaemonSet) bool { return d == f.Old.DaemonSet })
	findings := slices.DeleteFunc(without.Preflight(settings, f.Environment), Finding.IsUnreachableNode)
	for i, found := range findings {
		findings[i].Remedy = strings.ReplaceAll(found.Remedy, "kubectl weave install", "kubectl weave migrate")
	}
	findings = append(findings, s.NodesNotReady()...)
	for _, n := range s.Nodes {
		findings = append(findings, f.checkDaemon(n)...)
	}
	for _, a := range f.Surveys {
		if a.Value.Old != nil {
			findings = append(findings, s.checkOld(a.Node.Name, *a.Value.Old, f.Old, settings)...)
		}
	}
	return Merge(slices.Concat(findings, f.checkNetwork(settings), f.checkPolicies(settings)))
}

// NodesNotReady finds those at which a move would stop.
func (s *State) NodesNotReady() []Finding {
	var findings []Finding
	for _, n := range s.Nodes {
		if !isNodeReady(n.Object) {
			findings = append(findings, failure(checkMove, "the move would stop at this node", "the node is not Ready",
				"kubectl describe node "+n.Name+"   # repair it, or shut it down and delete its Node", n.Name))
		}
	}
	return findings
}

func (f MoveFacts) checkDaemon(n *Node) []Finding {
	isUp := func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == n.Name && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	}
	if isNodeReady(n.Object) && !slices.ContainsFunc(f.Daemons, isUp) {
		return []Finding{failure(checkMove, "the move would stop at this node", f.Old.Title()+" has no ready pod on the node",
			"kubectl get pods -o wide -n "+f.Old.DaemonSet.Namespace, n.Name)}
	}
	return nil
}

func (s *State) checkOld(node string, found api.OldNetwork, old *OldNetwork, settings manifest.Settings) (findings []Finding) {
	const again = "kubectl weave migrate --dry-run   # once that is done"
	for _, obstacle := range found.Obstacles {
		findings = append(findings, failure(checkMove, "the move would stop at this node", obstacle, again, node))
	}
	if found.Range.IsValid() && found.Range != old.Range {
		findings = append(findings, failure(checkRanges, "some old pods would be lost",
			fmt.Sprintf("%s has the range %s on this node, and %s on others", old.Title(), found.Range, old.Range), again, node))
	}
	strangers := slices.DeleteFunc(slices.Clone(found.Peers), func(name string) bool { return s.Node(name) != nil })
	if len(strangers) > 0 {
		slices.Sort(strangers)
		findings = append(findings, warning(checkMove, "pods will not reach containers on those peers after --finish",
			"Weave Net has peers that are not Nodes: "+List(strangers), "none, if they are gone or need no pods", node))
	}
	if old.Name == api.WeaveNet && found.Version == "" {
		findings = append(findings, warning(checkMove, "Weave Net's settings are taken from its DaemonSet alone",
			"its router gives no report on 127.0.0.1:6784, so its VNIs were not compared with ours", "none", node))
	}
	if found.NoWireGuard && settings.Variable("WEAVE_ENCRYPTION") == api.EncryptionRequired {
		findings = append(findings, warning(checkMove, "encrypted traffic will pause whenever the agent restarts, as once during --finish",
			"the kernel has no WireGuard, so the agent runs wireguard-go",
			"modprobe wireguard   # on the node; Linux has it since 5.6", node))
	}
	return findings
}

func (f MoveFacts) checkNetwork(settings manifest.Settings) (findings []Finding) {
	old, d := f.Old, f.Old.DaemonSet
	report := func(isWrong bool, found Finding) {
		if isWrong {
			findings = append(findings, found)
		}
	}
	const unsupported, withOutage = "the move is not made for this network", "see With an outage, in docs/migration.md"
	version := versionIn.FindString(old.Version)
	report(old.Name == api.WeaveNet && version != "" && !strings.HasPrefix(version, "2.8.") && !strings.HasPrefix(version, "2.9."),
		failure(checkNetwork, unsupported, "Weave Net is "+old.Version+", and must be 2.8 or 2.9", "upgrade it first; or "+withOutage))
	report(old.Name == api.Flannel && old.Backend != "" && old.Backend != "vxlan" && old.Backend != "host-gw",
		failure(checkNetwork, unsupported, "flannel's backend is "+old.Backend+", and must be vxlan or host-gw", withOutage))
	report(old.Name == api.Flannel && old.Backend == "", failure(checkNetwork, "flannel's backend is not known",
		"no ConfigMap of its DaemonSet has a "+FlannelConfigKey+" that can be read", withOutage))
	report(old.hasIPv6, failure(checkNetwork, unsupported, "flannel has IPv6, and only IPv4 pods can be adopted", withOutage))
	report(old.Name == api.Flannel && !old.masquerades(),
		warning(checkNetwork, "after --finish, hosts outside will see nodes as the source of pods' traffic",
			"flannel runs without --ip-masq", `to keep that, set "ipMasq": false in 10-weave.conflist on each node afterwards`))
	mtu, _ := strconv.Atoi(settings.Variable("WEAVE_MTU")) // 0 unless it is given
	report(old.MTU > 0 && mtu > old.MTU, warning(checkMove, "large datagrams from new pods to old ones will be lost",
		fmt.Sprintf("WEAVE_MTU is %d, and old pods have %d", mtu, old.MTU), "leave out that --env until the old pods have gone"))
	isEncrypted := settings.Variable("WEAVE_ENCRYPTION") == api.EncryptionRequired
	report(old.Encrypted && !isEncrypted, failure(checkMove, "what is encrypted would be in the clear",
		"Weave Net encrypts, so WEAVE_ENCRYPTION must be required", "leave out that --env; it can be changed once the move is over"))
	report(!old.Encrypted && (f.HasSecret || settings.Variable("WEAVE_ENCRYPTION") != ""), failure(checkMove,
		"the agents would encrypt, and the move is not made for turning that on",
		fmt.Sprintf("%s does not encrypt, but there is the Secret %s or WEAVE_ENCRYPTION", old.Title(), manifest.SecretName),
		"kubectl delete secret -n "+api.Namespace+" "+manifest.SecretName+"   # and turn encryption on once the move is over"))
	for _, key := range []string{HelmAnnotation, "addon.kops.k8s.io/name", "addonmanager.kubernetes.io/mode",
		"argocd.argoproj.io/tracking-id", "kustomize.toolkit.fluxcd.io/name"} {
		report(d.Labels[key]+d.Annotations[key] != "", warning(checkNetwork, "the old network could come back after --finish",
			fmt.Sprintf("something manages the DaemonSet %s/%s: it has %s", d.Namespace, d.Name, key),
			"have that let go of it before --finish, without deleting it"))
	}
	return findings
}

// checkPolicies names those that the old network does not enforce as they are written.
func (f MoveFacts) checkPolicies(settings manifest.Settings) (findings []Finding) {
	names := func(match func(networkingv1.NetworkPolicyPort) bool) (found []string) {
		for _, p := range f.Policies {
			if match == nil || slices.ContainsFunc(portsOf(p), match) {
				found = append(found, p.Namespace+"/"+p.Name)
			}
		}
		slices.Sort(found)
		return found
	}
	const bite = " will begin to bite with the first step"
	report := func(policies []string, change, why string) {
		if len(policies) > 0 && settings.EnforcesPolicy() {
			findings = append(findings, warning(checkPolicy, Plural(len(policies), "NetworkPolicy")+change,
				why+": "+strings.Join(policies, ", "), "kubectl get networkpolicy -A   # read them; --env EXPECT_NPC=0 enforces none"))
		}
	}
	if f.Old.Name == api.Flannel || f.Old.variable("EXPECT_NPC") == "0" {
		report(names(nil), bite, f.Old.Title()+" enforces none")
		return findings
	}
	report(names(func(p networkingv1.NetworkPolicyPort) bool { return p.Port != nil && p.Port.Type == intstr.String }),
		bite, "Weave Net rejects a policy with a named port")
	report(names(func(p networkingv1.NetworkPolicyPort) bool { return p.EndPort != nil }),
		" will allow more ports after --finish", "Weave Net ignores endPort")
	return findings
}

func portsOf(p *networkingv1.NetworkPolicy) (ports []networkingv1.NetworkPolicyPort) {
	for _, rule := range p.Spec.Ingress {
		ports = append(ports, rule.Ports...)
	}
	for _, rule := range p.Spec.Egress {
		ports = append(ports, rule.Ports...)
	}
	return ports
}

// FinishPreflight finds the nodes that still need the old network.
func (s *State) FinishPreflight() (findings []Finding) {
	for _, n := range s.Nodes {
		cause := ""
		switch {
		case !n.IsReady():
			cause = "the node, or its agent, is not ready"
		case !n.Published.Move.HasReached(api.MoveSwitched):
			cause = "the node has not switched: it is " + cmp.Or(n.Published.Move.Describe(), api.MoveStarting)
		default:
			continue
		}
		findings = append(findings, failure(checkMove, "its pods would lose their network", cause, "kubectl weave migrate", n.Name))
	}
	return Merge(findings)
}

// IsMoving reports whether the agents are those of a move.
func (s *State) IsMoving() bool {
	return s.Objects.DaemonSet != nil && s.Objects.DaemonSet.Name == api.MoveName
}

// A MoveStatus says how far a move is.
type MoveStatus struct {
	From   string         `json:"from"`
	States map[string]int `json:"states"` // how many nodes are in each
}

func (s *State) moveStatus() (status *MoveStatus, findings []Finding) {
	if !s.IsMoving() {
		return nil, nil
	}
	status = &MoveStatus{From: s.Settings().Variable(manifest.MoveVariable), States: map[string]int{}}
	for _, n := range s.Nodes {
		status.States[n.MoveState()]++
		if cause := n.Published.Move.Failure; cause != "" {
			findings = append(findings, MoveFailure(n.Name, cause))
		}
	}
	return status, findings
}

// MoveState returns the one that the node has published.
func (n *Node) MoveState() string { return cmp.Or(n.Published.Move.State, api.MoveStarting) }

// MoveFailure is the finding for a node at which a move has stopped.
func MoveFailure(node, cause string) Finding {
	return failure(checkMove, "the move has stopped at this node", cause,
		"kubectl weave migrate   # again, once the cause is fixed; or add --rollback", node)
}
