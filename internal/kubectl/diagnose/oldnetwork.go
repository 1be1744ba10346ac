package diagnose

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
	"weave-cni/internal/usertext"
)

// An OldNetwork is the one that a cluster moves from, with its settings.
type OldNetwork struct {
	Name      string         `json:"name"`
	Version   string         `json:"version"`
	Backend   string         `json:"backend,omitempty"` // flannel's
	Range     netip.Prefix   `json:"range"`
	MTU       int            `json:"mtu"`
	Encrypted bool           `json:"encrypted"`
	Trusted   []netip.Prefix `json:"trustedSubnets"`

	DaemonSet *appsv1.DaemonSet `json:"-"`
	hasIPv6   bool
	ourMTU    int // the least of the nodes'
}

// FindOldNetworks returns those that run on some node, as far as their DaemonSets tell.
func FindOldNetworks(daemonSets []*appsv1.DaemonSet) (found []*OldNetwork) {
	for _, d := range daemonSets {
		name := NetworkOf(d)
		// Flannel's earlier manifests have a DaemonSet for each architecture.
		if name == "" || (name == api.Flannel && d.Status.ObservedGeneration > 0 && d.Status.DesiredNumberScheduled == 0) {
			continue
		}
		old := &OldNetwork{Name: name, DaemonSet: d, Trusted: []netip.Prefix{}}
		old.Version = versionIn.FindString(old.daemon().Image[strings.LastIndex(old.daemon().Image, "/")+1:])
		if name == api.WeaveNet {
			old.readWeaveNet()
		}
		found = append(found, old)
	}
	return found
}

// NetworkOf returns "" unless the DaemonSet is that of a network that a cluster can move from.
func NetworkOf(d *appsv1.DaemonSet) string {
	meta := d.Spec.Template.ObjectMeta
	meta.Namespace = d.Namespace
	return reduce.OldNetwork(&meta, &d.Spec.Template.Spec)
}

var (
	versionIn      = regexp.MustCompile(`\d+\.\d+\.\d+`)
	trustedSubnets = regexp.MustCompile(`--trusted-subnets[= ]+(\S+)`)
	ipMasq         = regexp.MustCompile(`-ip-masq(?:=(\w+))?`)
)

// Title returns its name for a sentence.
func (o *OldNetwork) Title() string { return api.NetworkTitle(o.Name) }

func (o *OldNetwork) daemon() corev1.Container {
	all := o.DaemonSet.Spec.Template.Spec.Containers
	return all[max(0, slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == "weave" || c.Name == "kube-flannel" }))]
}

func (o *OldNetwork) variable(name string) string {
	return manifest.Settings{Env: o.daemon().Env}.Variable(name)
}

func (o *OldNetwork) arguments() string {
	return strings.Join(slices.Concat(o.daemon().Command, o.daemon().Args, []string{o.variable("EXTRA_ARGS")}), " ")
}

// masquerades reads flannel's flag, or else its variable.
func (o *OldNetwork) masquerades() bool {
	value := o.variable("FLANNELD_IP_MASQ")
	if match := ipMasq.FindStringSubmatch(o.arguments()); match != nil {
		value = cmp.Or(match[1], "true")
	}
	on, _ := strconv.ParseBool(value)
	return on
}

func (o *OldNetwork) readWeaveNet() {
	if ranges := (manifest.Settings{Env: o.daemon().Env}).Ranges(); len(ranges) > 0 {
		o.Range = ranges[0]
	}
	o.Encrypted = reduce.Password(&o.DaemonSet.Spec.Template.Spec) != nil || strings.Contains(o.arguments(), "--password")
	if match := trustedSubnets.FindStringSubmatch(o.arguments()); match != nil {
		for item := range usertext.Items(match[1]) {
			if subnet, err := netip.ParsePrefix(item); err == nil {
				o.Trusted = append(o.Trusted, subnet.Masked())
			}
		}
	}
}

// ConfigMaps names those that its pods mount.
func (o *OldNetwork) ConfigMaps() (names []string) {
	for _, v := range o.DaemonSet.Spec.Template.Spec.Volumes {
		if v.ConfigMap != nil {
			names = append(names, v.ConfigMap.Name)
		}
	}
	return names
}

// FlannelConfigKey is where one of those has flannel's settings.
const FlannelConfigKey = "net-conf.json"

// ReadFlannel takes the text of that key.
func (o *OldNetwork) ReadFlannel(text string) {
	var config struct {
		Network    string
		EnableIPv6 bool
		Backend    struct{ Type string }
	}
	if json.Unmarshal([]byte(text), &config) == nil {
		o.Range, _ = netip.ParsePrefix(config.Network) // the nodes tell it too
		o.Range, o.Backend, o.hasIPv6 = o.Range.Masked(), strings.ToLower(cmp.Or(config.Backend.Type, "udp")), config.EnableIPv6
	}
}

// ReadSurveys prefers what the running daemons say to what their DaemonSet does.
func (o *OldNetwork) ReadSurveys(surveys []Answer[api.Survey]) {
	heard := false
	for _, a := range surveys {
		found := a.Value.Old
		if found == nil {
			continue
		}
		o.Range, o.MTU, o.ourMTU = cmp.Or(found.Range, o.Range), leastKnown(o.MTU, found.MTU), leastKnown(o.ourMTU, found.OurMTU)
		if found.Version != "" && !heard {
			heard, o.Version, o.Encrypted = true, found.Version, false
			o.Trusted = append([]netip.Prefix{}, found.Trusted...)
		}
		o.Encrypted = o.Encrypted || found.Encrypted
	}
}

func leastKnown(a, b int) int { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// Settings returns ours for the move: what the old network had, and over that what the user has given.
func (o *OldNetwork) Settings(given manifest.Settings) manifest.Settings {
	var carried manifest.Settings
	set := func(name, value string) {
		if value != "" {
			carried.Env = append(carried.Env, corev1.EnvVar{Name: name, Value: value})
		}
	}
	if o.Range.IsValid() {
		set(manifest.RangeVariable, o.Range.String())
		if given.Variable(manifest.RangeVariable) != "" && !slices.Contains(given.Ranges(), o.Range) {
			set(manifest.PreviousVariable, o.Range.String())
		}
	}
	// Else the MTU would rise when the last old pod goes, and the pods that have started by then would lose large datagrams.
	if o.MTU > 0 && o.MTU < o.ourMTU {
		set("WEAVE_MTU", strconv.Itoa(o.MTU))
	}
	if o.Name == api.WeaveNet {
		spec := o.DaemonSet.Spec.Template.Spec
		for _, name := range []string{"NO_MASQ_LOCAL", "EXPECT_NPC", "IPTABLES_BACKEND"} {
			set(name, o.variable(name))
		}
		for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
			set("HAIRPIN_MODE", manifest.Settings{Env: c.Env}.Variable("HAIRPIN_MODE"))
		}
	}
	if o.Encrypted {
		set("WEAVE_ENCRYPTION", api.EncryptionRequired)
		set("WEAVE_TRUSTED_SUBNETS", usertext.Join(o.Trusted, ","))
	}
	return manifest.Settings{}.With(carried).With(given)
}
