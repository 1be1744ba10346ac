package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
	"weave-cni/internal/usertext"
)

// An Environment is what an install must fit into.
type Environment struct {
	Kubernetes string // its version
	Services   cluster.Services
	DaemonSets []*appsv1.DaemonSet // of all namespaces
	// ProxyRanges is kube-proxy's clusterCIDR, if its ConfigMap has one.
	ProxyRanges []netip.Prefix
	Surveys     []Answer[api.Survey]
}

const (
	checkRanges, checkNetwork, checkProxy, checkDirectories = "ranges", "network", "proxy", "directories"

	otherRange = "kubectl weave install --range CIDR"
	movingDocs = "kubectl weave migrate --dry-run   # see docs/migration.md"
)

// NotInstalled is the finding for a cluster without us.
func (s *State) NotInstalled() Finding {
	if s.Objects.DaemonSet != nil {
		return failure(checkNetwork, "weave-cni is not installed", "the DaemonSet weave-net is that of Weave Net", movingDocs)
	}
	return failure("install", "weave-cni is not installed", "there is no DaemonSet weave-net in "+api.Namespace,
		"kubectl weave install --image IMAGE")
}

// AtLeast reports whether Kubernetes has a version, such as 1.30, or a later one.
func (env Environment) AtLeast(version string) bool {
	parsed, err := kubeversion.ParseGeneric(env.Kubernetes)
	return err != nil || parsed.AtLeast(kubeversion.MustParseGeneric(version))
}

// Preflight finds what stands in the way of an install with the settings.
func (s *State) Preflight(settings manifest.Settings, env Environment) []Finding {
	var findings []Finding
	if !env.AtLeast("1.25") {
		findings = append(findings, failure("kubernetes", "the API would not validate AddressBlocks",
			"Kubernetes is "+env.Kubernetes+", and must be 1.25 or later", "upgrade Kubernetes"))
	}
	findings = slices.Concat(findings, s.checkRanges(settings, env), s.otherNetworks(env))
	for _, a := range env.Surveys {
		if a.Err != nil {
			findings = append(findings, failure("survey", "no pod of our image runs on the node", a.Err.Error(),
				"kubectl weave install --image IMAGE   # one that make push has published; or import it on each node", a.Node.Name))
		} else {
			findings = append(findings, checkSurvey(a.Node.Name, a.Value, settings)...)
		}
	}
	for _, n := range Where(s.Nodes, func(n *Node) bool { return n.Silent }) {
		down := s.Absence(n)
		down.Severity = Warning // it gets its agent when it is back
		findings = append(findings, down)
	}
	return Merge(findings)
}

func (s *State) checkRanges(settings manifest.Settings, env Environment) (findings []Finding) {
	nodes, inUse := map[string]*cluster.Node{}, s.Ranges()
	for _, n := range s.Nodes {
		nodes[n.Name] = n.Node
	}
	for _, whole := range settings.Ranges() {
		sameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == whole.Addr().Is4() }
		isInUse := func(other netip.Prefix) bool { return sameFamily(other) && slices.Contains(inUse, other) }
		if overlap := cluster.FindOverlap(whole, "", nodes, env.Services); overlap != nil {
			f := failure(checkRanges, "the agents would refuse the range", fmt.Sprintf("the pod range %s overlaps %s", whole, overlap.With),
				otherRange)
			if !overlap.Fatal && slices.Contains(inUse, whole) {
				f.Severity, f.Symptom = Warning, "some addresses are unreachable"
			}
			findings = append(findings, f)
		}
		if i := slices.IndexFunc(inUse, sameFamily); i >= 0 && !slices.Contains(inUse, whole) &&
			!slices.ContainsFunc(settings.PreviousRanges(), isInUse) {
			findings = append(findings, failure(checkRanges, "the agents would refuse the range",
				fmt.Sprintf("the cluster's AddressBlocks are of %s, and not of %s", inUse[i], whole),
				"kubectl weave install --range "+usertext.Join(inUse, ",")+
					"   # or, to change it, add --env "+manifest.PreviousVariable+"="+inUse[i].String()))
		}
		if i := slices.IndexFunc(env.ProxyRanges, sameFamily); i >= 0 && !covers(env.ProxyRanges[i], whole) {
			findings = append(findings, warning(checkProxy, "through a Service, policies would see a node as the source",
				fmt.Sprintf("kube-proxy's clusterCIDR is %s, so it masquerades pods of %s", env.ProxyRanges[i], whole),
				"kubectl weave install --range "+usertext.Join(env.ProxyRanges, ",")+
					"   # or first empty clusterCIDR, and restart kube-proxy"))
		}
		if blocks := cluster.LayoutOf(whole).Count(); blocks < uint64(len(s.Nodes)) {
			findings = append(findings, failure(checkRanges, "some nodes would get no addresses",
				fmt.Sprintf("%s has %d blocks, and each of the %d nodes needs one", whole, blocks, len(s.Nodes)), otherRange))
		}
	}
	return findings
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Overlaps(inner) && outer.Bits() <= inner.Bits()
}

// networkAgents are how the names of other networks' DaemonSets start.
var networkAgents = []string{
	"kube-flannel", "calico-node", "canal", "rke2-canal", "cilium", "anetd", "kindnet", "kube-router", "antrea-agent", "aws-node",
	"azure-cns", "kube-ovn-cni", "ovnkube-node",
}

func (s *State) otherNetworks(env Environment) (findings []Finding) {
	if s.Objects.DaemonSet != nil && !s.Installed() {
		findings = append(findings, s.NotInstalled())
	}
	for _, d := range env.DaemonSets {
		isNetwork := slices.ContainsFunc(networkAgents,
			func(name string) bool { return d.Name == name || strings.HasPrefix(d.Name, name+"-ds") })
		if isNetwork && d.Status.DesiredNumberScheduled > 0 {
			findings = append(findings, failure(checkNetwork, "pods of two networks would not reach each other",
				fmt.Sprintf("the cluster has another network: the DaemonSet %s/%s", d.Namespace, d.Name), movingDocs))
		}
	}
	return findings
}

func checkSurvey(node string, found api.Survey, settings manifest.Settings) (findings []Finding) {
	report := func(isWrong bool, f Finding) {
		if isWrong {
			f.Nodes = []string{node}
			findings = append(findings, f)
		}
	}
	const setVariable = "kubectl weave install --env NAME=VALUE   # or NAME= for its default"
	report(found.Refusal != "", failure("variables", "the agent would not start", found.Refusal, setVariable))
	for _, note := range found.Notes {
		report(true, warning("variables", "a variable may not do what you expect", note, setVariable))
	}
	readsOurs := slices.ContainsFunc(found.BinDirs, func(dir string) bool { return path.Clean(dir) == settings.BinDir }) &&
		path.Clean(found.ConfDir) == settings.ConfDir
	report(found.Runtime == "", warning(checkDirectories, "the runtime's directories are unknown",
		"no containerd or CRI-O with a readable configuration is running",
		"kubectl weave install --preset NAME   # or --bin-dir and --conf-dir"))
	report(found.Runtime != "" && !readsOurs, failure(checkDirectories, "the node would stay NotReady",
		fmt.Sprintf("%s reads %s and %s, and not %s and %s", found.Runtime, strings.Join(found.BinDirs, ", "), found.ConfDir,
			settings.BinDir, settings.ConfDir),
		fmt.Sprintf("kubectl weave install --bin-dir %s --conf-dir %s", cmp.Or(found.BinDirs...), found.ConfDir)))
	report(found.OtherNetwork != "", failure(checkNetwork, "pods would go on joining another network",
		found.OtherNetwork+" sorts before our configuration, and the runtime uses the first",
		"remove that file on the node; or "+movingDocs))
	report(len(found.Overlaps) > 0, failure(checkRanges, "the node would not reach some hosts, or some pods",
		"the node has routes into the pod range: "+strings.Join(found.Overlaps, ", "), otherRange))
	report(!found.HasIPTables,
		failure("host", "no pod could start", "the node has no iptables", "apt-get install iptables   # on the node"))
	report(!found.SharedRoot, failure("host", "the agent could not start", "the node's / is a private mount",
		"mount --make-rshared /   # on the node, now and at each boot"))
	report(found.ProxyMode == "", warning(checkProxy, "the agent may not reach the API, and Services may not work",
		"kube-proxy does not answer on 127.0.0.1:10249",
		"kubectl weave install --env KUBERNETES_SERVICE_HOST=ADDRESS --env KUBERNETES_SERVICE_PORT=PORT   # if there is no kube-proxy"))
	report(found.ProxyMode == "ipvs" && !found.SupportsIPVS && settings.EnforcesPolicy(), failure(checkProxy,
		"Service traffic would get round NetworkPolicy",
		"kube-proxy is in IPVS mode, and the kernel lacks nftables' fib or conntrack labels",
		"kubectl weave install --env EXPECT_NPC=0   # or give kube-proxy another mode"))
	return findings
}

// Suggested returns the settings that the cluster shows a new install to need: its distribution's, and the range that it uses already.
func (s *State) Suggested(env Environment) manifest.Settings {
	if s.Installed() { // which has the default range, if it names none
		return manifest.Settings{}
	}
	suggested, _ := manifest.Preset(s.distribution()) // with none, the manifest's own apply
	for _, ranges := range [][]netip.Prefix{env.ProxyRanges, s.Ranges()} {
		if len(ranges) > 0 {
			suggested.Env = []corev1.EnvVar{{Name: manifest.RangeVariable, Value: usertext.Join(ranges, ",")}}
		}
	}
	return suggested
}

// distribution returns the name of the preset that the nodes show, or "".
func (s *State) distribution() string {
	for _, n := range s.Nodes {
		for mark, preset := range map[string]string{"+k3s": "k3s", "+rke2": "rke2", "+k0s": "k0s", "-gke.": "gke"} {
			if strings.Contains(n.Object.Status.NodeInfo.KubeletVersion, mark) {
				return preset
			}
		}
		if n.Object.Labels["microk8s.io/cluster"] != "" {
			return "microk8s"
		}
	}
	return ""
}

// RuntimeDirs returns the directories of the first node that showed them. It keeps the given plugin directory if that is among them.
func RuntimeDirs(surveys []Answer[api.Survey], binDir, confDir string) (bin, conf string) {
	for _, a := range surveys {
		if a.Err != nil || a.Value.Runtime == "" {
			continue
		}
		if !slices.ContainsFunc(a.Value.BinDirs, func(dir string) bool { return path.Clean(dir) == binDir }) {
			binDir = path.Clean(cmp.Or(a.Value.BinDirs...))
		}
		return binDir, path.Clean(a.Value.ConfDir)
	}
	return binDir, confDir
}
