package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"weave-cni/deploy"
	"weave-cni/internal/usertext"
)

const (
	// RangeVariable is the agent's variable for the pod ranges.
	RangeVariable = "IPALLOC_RANGE"
	defaultRange  = "10.32.0.0/12"

	binVolume, confVolume = "cni-bin", "cni-conf"
)

// Settings are what differs between installs. What is empty stays as the manifest has it.
type Settings struct {
	Image           string
	PullSecrets     []corev1.LocalObjectReference
	BinDir, ConfDir string
	Env             []corev1.EnvVar
	Resources       corev1.ResourceRequirements // a large cluster needs more than the manifest's
	// DeadNodes widens a rolling update: each counts as unavailable, and the first would otherwise halt it.
	DeadNodes int
	From      string // the network that a survey is to look at
}

// Defaults returns the manifest's own settings.
func Defaults() Settings { return SettingsOf(&DaemonSet(Settings{}).Spec.Template.Spec) }

// SettingsOf reads them from an agent's pod, for which [IsAgent] holds.
func SettingsOf(spec *corev1.PodSpec) Settings {
	c := containerOf(spec)
	s := Settings{Image: c.Image, PullSecrets: spec.ImagePullSecrets, Env: c.Env, Resources: c.Resources}
	for _, v := range spec.Volumes {
		if v.HostPath != nil && v.Name == binVolume {
			s.BinDir = v.HostPath.Path
		} else if v.HostPath != nil && v.Name == confVolume {
			s.ConfDir = v.HostPath.Path
		}
	}
	return s
}

// With returns the settings, with those that are set in other in their place.
func (s Settings) With(other Settings) Settings {
	s.Image, s.BinDir, s.ConfDir = cmp.Or(other.Image, s.Image), cmp.Or(other.BinDir, s.BinDir), cmp.Or(other.ConfDir, s.ConfDir)
	s.From = cmp.Or(other.From, s.From)
	if len(other.PullSecrets) > 0 {
		s.PullSecrets = other.PullSecrets
	}
	if len(other.Resources.Requests)+len(other.Resources.Limits) > 0 {
		s.Resources = other.Resources
	}
	s.Env = slices.Clone(s.Env)
	for _, variable := range other.Env {
		if i := slices.IndexFunc(s.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }); i >= 0 {
			s.Env[i] = variable
		} else {
			s.Env = append(s.Env, variable)
		}
	}
	return s
}

func (s Settings) applyTo(spec *corev1.PodSpec) {
	s = SettingsOf(spec).With(s)
	c := containerOf(spec)
	c.Image, c.Env, c.Resources, spec.ImagePullSecrets = s.Image, s.Env, s.Resources, s.PullSecrets
	if host, port, given := s.address("WEAVE_HTTP_ADDR"); given {
		for _, probe := range []*corev1.Probe{c.ReadinessProbe, c.LivenessProbe} {
			probe.HTTPGet.Host, probe.HTTPGet.Port = host, intstr.FromInt32(port)
		}
	}
	if _, port, given := s.address("WEAVE_METRICS_ADDR"); given {
		c.Ports[0].ContainerPort = port
	}
	for _, v := range spec.Volumes {
		if dir := map[string]string{binVolume: s.BinDir, confVolume: s.ConfDir}[v.Name]; dir != "" {
			v.HostPath.Path = dir
		}
	}
}

// address returns where the kubelet finds one of the agent's listeners. The agent itself refuses a value that is invalid.
func (s Settings) address(variable string) (host string, port int32, given bool) {
	host, digits, err := net.SplitHostPort(s.Variable(variable))
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return host, int32(number), err == nil && portErr == nil
}

// Variable returns "" too for one that comes from another object.
func (s Settings) Variable(name string) string {
	for _, v := range s.Env {
		if v.Name == name {
			return strings.TrimSpace(v.Value)
		}
	}
	return ""
}

// EnforcesPolicy reports whether the agents would.
func (s Settings) EnforcesPolicy() bool { return s.Variable("EXPECT_NPC") != "0" }

// CarriesMulticast reports whether the agents would, between nodes.
func (s Settings) CarriesMulticast() bool {
	return !slices.Contains([]string{"off", "false", "0"}, strings.ToLower(s.Variable("WEAVE_MULTICAST")))
}

// Ranges returns the pod ranges, or none if the variable is invalid or comes from another object.
func (s Settings) Ranges() []netip.Prefix {
	if slices.ContainsFunc(s.Env, func(v corev1.EnvVar) bool { return v.Name == RangeVariable && v.ValueFrom != nil }) {
		return nil
	}
	ranges, _ := ParseRanges(cmp.Or(s.Variable(RangeVariable), defaultRange))
	return ranges
}

// PreviousRanges returns those of WEAVE_PREVIOUS_RANGE.
func (s Settings) PreviousRanges() []netip.Prefix {
	ranges, _ := ParseRanges(s.Variable(PreviousVariable)) // the agent reports one that is invalid
	return ranges
}

// ParseRanges reads a value of IPALLOC_RANGE.
func ParseRanges(text string) (ranges []netip.Prefix, err error) {
	for item := range usertext.Items(text) {
		whole, err := netip.ParsePrefix(item)
		switch whole = whole.Masked(); {
		case err != nil:
			return nil, fmt.Errorf("%.64q is no range; write it like %s", item, defaultRange)
		case !whole.Addr().IsGlobalUnicast() || whole.Addr().Is4In6():
			return nil, fmt.Errorf("%s is not a range of ordinary unicast addresses", whole)
		case whole.Bits() > whole.Addr().BitLen()-2:
			return nil, fmt.Errorf("%s is too small for a gateway and a pod", whole)
		case slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == whole.Addr().Is4() }):
			return nil, errors.New("there are two ranges of one family; a cluster takes one of each")
		}
		ranges = append(ranges, whole)
	}
	if ranges == nil {
		return nil, errors.New("it names no range; write it like " + defaultRange)
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges, nil
}

type preset struct{ BinDir, ConfDir, Range string }

func presets() (all map[string]preset) {
	check(yaml.Unmarshal(must(deploy.Files.ReadFile("chart/presets.yaml")), &all))
	return all
}

// PresetNames returns those that the chart has too.
func PresetNames() []string { return slices.Sorted(maps.Keys(presets())) }

// Preset returns a distribution's directories and range.
func Preset(name string) (Settings, error) {
	p, known := presets()[strings.ToLower(strings.TrimSpace(name))]
	if !known {
		return Settings{}, fmt.Errorf("there is no preset %.64q, only %s", name, strings.Join(PresetNames(), ", "))
	}
	s := Settings{BinDir: p.BinDir, ConfDir: p.ConfDir}
	if p.Range != "" {
		s.Env = []corev1.EnvVar{{Name: RangeVariable, Value: p.Range}}
	}
	return s, nil
}
