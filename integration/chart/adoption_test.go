//go:build e2e

package chart

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"weave-cni/integration/harness"
)

// A cluster is what templates/_lookup.tpl finds.
type cluster struct {
	Connected   bool              `json:"connected"`
	HasPassword bool              `json:"hasPassword"`
	DaemonSet   *appsv1.DaemonSet `json:"daemonSet"`
	Moves       map[string]string `json:"moves,omitempty"` // the nodes' states
}

// applied is a cluster after kubectl apply, and kubectl set env with each NAME=VALUE.
func applied(t *testing.T, environ ...string) cluster {
	t.Helper()
	set := parse(t, read(t, checkout+"/deploy/weave-net.yaml")).daemonSet(t)
	c := cluster{Connected: true, DaemonSet: &set}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		c.agent().Env = append(c.agent().Env, corev1.EnvVar{Name: name, Value: value})
	}
	return c
}

func (c cluster) pod() *corev1.PodSpec     { return &c.DaemonSet.Spec.Template.Spec }
func (c cluster) agent() *corev1.Container { return &c.pod().Containers[0] }

// on returns a Helm with a copy of the chart that finds c. It has its notes in an object too, since helm template prints none.
func (h helm) on(t *testing.T, c cluster) helm {
	t.Helper()
	h.chart = t.TempDir()
	must(t, os.CopyFS(h.chart, os.DirFS(chartDir)))
	for name, content := range map[string]string{
		"_lookup.tpl": fmt.Sprintf(`{{ define "weave.cluster" }}{{ %q }}{{ end }}`, toJSON(t, c)),
		"notes.yaml":  `{kind: Notes, metadata: {name: all}, text: {{ include "weave-cni/templates/NOTES.txt" . | quote }}}`,
	} {
		must(t, os.WriteFile(h.chart+"/templates/"+name, []byte(content), 0o600))
	}
	return h
}

func (o objects) notes() string { return fmt.Sprint(o["Notes/all"]["text"]) }

func TestAdoptionWithEqualSettingsLeavesThePodTemplateAsItIs(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		edited := applied(t, "WEAVE_MTU=1400", "WEAVE_ENCRYPTION=Required", "WEAVE_DIRECT_ROUTING=true",
			"IPALLOC_RANGE=fd00:50::/64, 10.50.0.0/16", "HAIRPIN_MODE=false")
		edited.HasPassword = true
		for values, c := range map[string]cluster{
			"":                    applied(t),
			"range: 10.32.0.0/12": applied(t),
			`{range: "10.50.0.0/16,fd00:50::/64", mtu: 1400, directRouting: true,
			  encryption: {mode: required}, env: {HAIRPIN_MODE: false}}`: edited,
		} {
			rendered := h.on(t, c).render(t, values)
			wantSame(t, "the DaemonSet with "+values, rendered.daemonSet(t).Spec, c.DaemonSet.Spec)
			harness.Omits(t, rendered.notes(), "kubectl set env")
		}
	})
}

func TestAdoptionWithOtherSettingsIsRefusedWithTheFlagsThatMatch(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		moved, pushed, renamed, noReference := applied(t), applied(t), applied(t), applied(t)
		optional := applied(t, "WEAVE_ENCRYPTION=optional")
		moved.pod().Volumes[0].HostPath.Path, moved.pod().Volumes[1].HostPath.Path = "/usr/lib/cni", "/etc/other"
		pushed.agent().Image = "registry.example.com:5000/weave-kube:1.0"
		renamed.agent().Env[1].ValueFrom.SecretKeyRef.Name = "ours"
		noReference.agent().Env = noReference.agent().Env[:1]
		optional.HasPassword, noReference.HasPassword = true, true
		for _, test := range []struct {
			cluster       cluster
			flags, advice string
		}{
			{applied(t, "IPALLOC_RANGE=10.50.0.0/16, fd00:50::/64"), "", "--set 'range={10.50.0.0/16,fd00:50::/64}'"},
			{applied(t), "--set preset=k3s", "--set 'range={10.32.0.0/12}'"},
			{moved, "", "--set 'cni.binDir=/usr/lib/cni' --set 'cni.confDir=/etc/other'"},
			{optional, "", "--set encryption.mode=optional"},
			{noReference, "", "--set encryption.mode=off"},
			{applied(t), "--set encryption.mode=required", "--set encryption.mode=off"},
			{renamed, "", "--set encryption.secretName=ours"},
			{pushed, "", "--set image.repository=registry.example.com:5000/weave-kube --set-string image.tag=1.0"},
		} {
			h := h.on(t, test.cluster)
			h.wantRefusal(t, test.flags, "add: "+test.advice+"\n")
			h.render(t, test.flags+" "+strings.ReplaceAll(test.advice, "'", ""))
		}
	})
}

func TestWhatCannotBeAdoptedIsRefused(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		withController, launched, inline := applied(t), applied(t), applied(t)
		withController.pod().Containers = append(withController.pod().Containers, corev1.Container{Name: "weave-npc"})
		launched.agent().Command = []string{"/home/weave/launch.sh"}
		inline.agent().Env[1] = corev1.EnvVar{Name: "WEAVE_PASSWORD", Value: "hunter2"}
		h.on(t, withController).wantRefusal(t, "", "migration.from=weave-net")
		h.on(t, launched).wantRefusal(t, "", "migration.from=weave-net")
		h.on(t, inline).wantRefusal(t, "", "does not take WEAVE_PASSWORD from a Secret")
	})
}

func TestAdoptionNamesTheVariablesThatTheValuesLack(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		notes := h.on(t, applied(t, "EXPECT_NPC=0", "WEAVE_MTU=1400", "HAIRPIN_MODE=false")).render(t, "mtu: 1400").notes()
		harness.Mentions(t, notes, "daemonset/weave-net EXPECT_NPC- HAIRPIN_MODE-")
	})
}

func TestOnlyTheReleaseThatOwnsTheDaemonSetMayChangeItsSettings(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		c := applied(t, "WEAVE_MTU=1400", "IPALLOC_RANGE=10.50.0.0/16", "EXPECT_NPC=0")
		c.DaemonSet.Annotations = map[string]string{"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": "kube-system"}
		const values = `{range: "10.50.0.0/16,fd00:50::/64", mtu: 1300}`
		h.on(t, c).wantRefusal(t, values, "to adopt it")
		c.DaemonSet.Annotations["meta.helm.sh/release-name"] = "weave-cni"
		got := slices.Sorted(slices.Values(variables(h.on(t, c).render(t, values).pod(t))))
		wantSame(t, "the variables", got, []string{"IPALLOC_RANGE=10.50.0.0/16,fd00:50::/64", "WEAVE_MTU=1300"})
	})
}

func TestEncryptionNeedsItsSecret(t *testing.T) {
	const create = `kubectl create secret generic -n kube-system ours --from-literal "weave-passwd=$(openssl rand -base64 32)"`
	eachHelm(t, func(t *testing.T, h helm) {
		without, with := h.on(t, cluster{Connected: true}), h.on(t, cluster{Connected: true, HasPassword: true})
		without.wantRefusal(t, "encryption: {mode: required, secretName: ours}", create)
		without.wantRefusal(t, "encryption: {mode: optional, secretName: ours}", create)
		harness.Mentions(t, without.render(t, "encryption: {secretName: ours}").notes(), "Encryption is off.", create)
		harness.Mentions(t, with.render(t, "").notes(), "Encryption is required.", "UDP 6784", "UDP 6783")
		harness.Omits(t, with.render(t, "encryption: {mode: optional}").notes(), "create secret")
	})
}
