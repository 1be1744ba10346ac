package manifest

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSettingsReadBackAndKeepWhatIsNotGiven(t *testing.T) {
	first := Settings{Image: "a:1", BinDir: "/bin",
		Env: []corev1.EnvVar{{Name: RangeVariable, Value: "10.1.0.0/16"}, {Name: "A", Value: "1"}}}
	installed := SettingsOf(&DaemonSet(first).Spec.Template.Spec)
	s := SettingsOf(&DaemonSet(installed.With(Settings{Image: "a:2", Env: []corev1.EnvVar{{Name: "A", Value: "2"}}})).Spec.Template.Spec)
	if got := fmt.Sprintln(s.Image, s.BinDir, s.ConfDir, s.Ranges(), s.Variable("A"), len(s.Env)-len(Defaults().Env)); got !=
		"a:2 /bin /etc/cni/net.d [10.1.0.0/16] 2 2\n" {
		t.Errorf("got %s", got)
	}
}

func TestAnUpgradeKeepsTheRequestsOfALargeCluster(t *testing.T) {
	live := &DaemonSet(Settings{}).Spec.Template.Spec
	live.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse("224Mi")
	upgraded := DaemonSet(SettingsOf(live).With(Settings{Image: "a:2"})).Spec.Template.Spec.Containers[0]
	if got := upgraded.Resources.Requests.Memory().String(); got != "224Mi" {
		t.Errorf("got %s", got)
	}
}

func TestEveryPresetHasBothDirectoriesAndAValidRange(t *testing.T) {
	for _, name := range append(PresetNames(), " K3s\n") {
		if s, err := Preset(name); err != nil || s.BinDir == "" || s.ConfDir == "" || len(s.Ranges()) == 0 {
			t.Errorf("%q: got %+v, %v", name, s, err)
		}
	}
}

func TestRangesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"“FD00:32::1/64”, 10.32.0.7/12\r\n": "[10.32.0.0/12 fd00:32::/64]", "10.32.0.0": "is no range", " , ": "names no range",
		"10.1.0.0/16 10.2.0.0/16": "one of each", "10.1.0.0/31": "too small", "224.0.0.0/8": "unicast", "0.0.0.0/0": "unicast",
	} {
		if got := fmt.Sprint(ParseRanges(text)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestTheSurveyWritesNothingOnTheHostAndReadsNoSecret(t *testing.T) {
	spec := SurveyPod(Defaults(), "node1").Spec
	if mounts := spec.Containers[0].VolumeMounts; len(spec.Volumes) != 1 || spec.Volumes[0].HostPath.Path != "/" || !mounts[0].ReadOnly {
		t.Errorf("got %v and %v", spec.Volumes, mounts)
	}
	if env := spec.Containers[0].Env; len(env) > 0 {
		t.Errorf("it has the variables %v", env)
	}
}

func TestAnotherNetworksConditionIsNotRemoved(t *testing.T) {
	n := &corev1.Node{}
	n.Annotations = map[string]string{"weave-cni.internal/later": "1", "other": "2"}
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeNetworkUnavailable, Reason: "RouteCreated"}}
	if got := fmt.Sprint(ForgetNode(n)); got != "map[metadata:map[annotations:map[weave-cni.internal/later:<nil>]]]" {
		t.Errorf("got %s", got)
	}
}

func TestTheProbesAndTheMetricsPortFollowTheirVariables(t *testing.T) {
	env := []corev1.EnvVar{{Name: "WEAVE_HTTP_ADDR", Value: "0.0.0.0:7000"}, {Name: "WEAVE_METRICS_ADDR", Value: ":7001"}}
	c := DaemonSet(Settings{Env: env}).Spec.Template.Spec.Containers[0]
	ready, live := c.ReadinessProbe.HTTPGet, c.LivenessProbe.HTTPGet
	if got := fmt.Sprintln(ready.Host, ready.Port.IntVal, live.Port.IntVal, c.Ports[0].ContainerPort); got != "127.0.0.1 7000 7000 7001\n" {
		t.Errorf("got %s", got)
	}
}
