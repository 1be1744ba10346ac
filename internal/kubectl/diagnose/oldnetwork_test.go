package diagnose

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
)

// variables reads text like "A=1|B=2".
func variables(text string) (env []corev1.EnvVar) {
	for item := range strings.SplitSeq(text, "|") {
		if name, value, ok := strings.Cut(item, "="); ok {
			env = append(env, corev1.EnvVar{Name: name, Value: value})
		}
	}
	return env
}

func weaveNetWith(t *testing.T, env string) *appsv1.DaemonSet {
	d := patch(t, &appsv1.DaemonSet{}, `{metadata: {namespace: kube-system, name: weave-net}, spec: {template: {
		metadata: {labels: {name: weave-net}},
		spec: {hostNetwork: true, initContainers: [{name: weave-init}], containers: [
			{name: weave-npc, image: "weave-npc:1.0.0"}, {name: weave, image: "10.0.0.1:5000/weaveworks/weave-kube:2.8.1"}]}}}}`)
	d.Spec.Template.Spec.Containers[1].Env = variables(env)
	return d
}

func flannelWith(t *testing.T, args string) *appsv1.DaemonSet {
	return patch(t, &appsv1.DaemonSet{}, `{metadata: {namespace: kube-flannel, name: kube-flannel-ds},
		status: {desiredNumberScheduled: 2}, spec: {template: {
		metadata: {labels: {app: flannel}},
		spec: {hostNetwork: true, containers: [{name: kube-flannel, image: "flannel/flannel:v0.26.1", args: [`+args+`]}],
			volumes: [{name: run}, {name: config, configMap: {name: kube-flannel-cfg}}]}}}}`)
}

func oldNetworkOf(d *appsv1.DaemonSet) *OldNetwork { return FindOldNetworks([]*appsv1.DaemonSet{d})[0] }

func TestOnlyNetworksThatRunAreFoundAndNeverOurOwn(t *testing.T) {
	unused := patch(t, flannelWith(t, ""), `{status: {observedGeneration: 1, desiredNumberScheduled: 0}}`)
	namesake := patch(t, flannelWith(t, ""), `{spec: {template: {spec: {hostNetwork: false}}}}`)
	all := []*appsv1.DaemonSet{manifest.DaemonSet(manifest.Settings{}), unused, namesake, weaveNetWith(t, ""), flannelWith(t, "")}
	var got []any
	for _, old := range FindOldNetworks(all) {
		got = append(got, old.Title(), old.Version, old.ConfigMaps())
	}
	if fmt.Sprint(got) != "[Weave Net 2.8.1 [] flannel 0.26.1 [kube-flannel-cfg]]" {
		t.Errorf("got %v", got)
	}
}

func TestWeaveNetsSettingsAreCarriedOverUnlessOthersAreGiven(t *testing.T) {
	const stock, encrypted = "IPALLOC_RANGE=10.32.0.0/12", "IPALLOC_RANGE=10.32.0.0/12|WEAVE_ENCRYPTION=required"
	for name, c := range map[string]struct{ theirs, given, want string }{
		"none":               {"", "", stock},
		"as typed":           {"IPALLOC_RANGE= 10.5.0.1/16\n|EXPECT_NPC=0 |CONN_LIMIT=9", "", "IPALLOC_RANGE=10.5.0.0/16|EXPECT_NPC=0"},
		"one is given":       {"EXPECT_NPC=0|HAIRPIN_MODE=false", "EXPECT_NPC=1", stock + "|EXPECT_NPC=1|HAIRPIN_MODE=false"},
		"a new range":        {"", "IPALLOC_RANGE=10.64.0.0/12", "IPALLOC_RANGE=10.64.0.0/12|WEAVE_PREVIOUS_RANGE=10.32.0.0/12"},
		"a second family":    {"", "IPALLOC_RANGE=fd00::/64,10.32.0.0/12", "IPALLOC_RANGE=fd00::/64,10.32.0.0/12"},
		"a password":         {"WEAVE_PASSWORD=hunter2", "", encrypted},
		"one as an argument": {"EXTRA_ARGS=--password=hunter2", "", encrypted},
		"an empty one":       {"WEAVE_PASSWORD=|EXTRA_ARGS=--trusted-subnets=10.0.1.0/24", "", stock},
		"trusted subnets": {
			`WEAVE_PASSWORD=x|EXTRA_ARGS=--trusted-subnets "10.0.1.7/24,10.0.2.0/24" --log-level=debug`, "",
			encrypted + "|WEAVE_TRUSTED_SUBNETS=10.0.1.0/24,10.0.2.0/24",
		},
	} {
		got := oldNetworkOf(weaveNetWith(t, c.theirs)).Settings(manifest.Settings{Env: variables(c.given)})
		if fmt.Sprint(got.Env) != fmt.Sprint(variables(c.want)) {
			t.Errorf("%s: got %v", name, got.Env)
		}
	}
}

func TestTheOldMTUIsKeptOnlyIfItIsBelowOurs(t *testing.T) {
	for theirs, want := range map[int]string{0: "", 1376: "1376", 1440: "", 65535: ""} {
		old := oldNetworkOf(weaveNetWith(t, ""))
		old.ReadSurveys([]Answer[api.Survey]{
			{Value: api.Survey{Old: &api.OldNetwork{MTU: theirs, OurMTU: 8950}}},
			{Value: api.Survey{Old: &api.OldNetwork{MTU: theirs, OurMTU: 1440}}},
		})
		if got := old.Settings(manifest.Settings{}).Variable("WEAVE_MTU"); got != want {
			t.Errorf("from %d: got %q, want %q", theirs, got, want)
		}
	}
}

func TestFlannelsSettingsAreReadAsItReadsThem(t *testing.T) {
	for text, want := range map[string]string{
		`{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}`:          "10.244.0.0/16 vxlan false",
		`{"network": "10.244.0.1/16", "backend": {"type": "Host-GW"}}` + "\n": "10.244.0.0/16 host-gw false",
		`{"Network": "10.244.0.0/16", "EnableIPv6": true}`:                    "10.244.0.0/16 udp true",
		`{"Network": "10.244.0.0/16",`:                                        "invalid Prefix  false",
	} {
		old := oldNetworkOf(flannelWith(t, ""))
		if old.ReadFlannel(text); fmt.Sprintf("%s %s %t", old.Range, old.Backend, old.hasIPv6) != want {
			t.Errorf("%s gives %+v", text, old)
		}
	}
}

func TestWhatTheRoutersSayCountsForMoreThanTheirDaemonSet(t *testing.T) {
	running := netip.MustParsePrefix("10.5.0.0/16")
	for name, c := range map[string]struct {
		found []*api.OldNetwork
		want  string
	}{
		"none reports":      {[]*api.OldNetwork{nil, {MTU: 1376}}, "2.8.1 10.32.0.0/12 1376 true"},
		"a missing Secret":  {[]*api.OldNetwork{{Version: "2.9.0", Range: running}}, "2.9.0 10.5.0.0/16 0 false"},
		"only one encrypts": {[]*api.OldNetwork{{Version: "2.9.0", Encrypted: true}, {Version: "2.9.0"}}, "2.9.0 10.32.0.0/12 0 true"},
		"MTUs that differ":  {[]*api.OldNetwork{{MTU: 8916}, {MTU: 1376}, {}, {MTU: 1400}}, "2.8.1 10.32.0.0/12 1376 true"},
	} {
		var surveys []Answer[api.Survey]
		for _, found := range c.found {
			surveys = append(surveys, Answer[api.Survey]{Value: api.Survey{Old: found}})
		}
		old := oldNetworkOf(weaveNetWith(t, "WEAVE_PASSWORD=x"))
		old.ReadSurveys(surveys)
		if got := fmt.Sprintf("%s %s %d %t", old.Version, old.Range, old.MTU, old.Encrypted); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
