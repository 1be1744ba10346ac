//go:build e2e

package chart

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"weave-cni/integration/harness"
	"weave-cni/internal/agent/config"
)

const everything = "--set podMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true,admissionPolicy=true " +
	"--kube-version 1.30.0"

func TestTheManifestsAreMadeFromTheChart(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		dir := t.TempDir()
		_, err := run("env", "HELM="+h.program, checkout+"/scripts/render-manifests", dir)
		must(t, err)
		for _, name := range []string{"weave-net.yaml", "admission-policy.yaml"} {
			if _, err := run("diff", "-u", checkout+"/deploy/"+name, dir+"/"+name); err != nil {
				t.Errorf("deploy/%s is not what the chart gives; edit the chart, and run make manifests: %v", name, err)
			}
		}
	})
}

func TestAReleaseHasTheManifestsObjectsAndKeepsItsDefinitions(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		manifest := read(t, checkout+"/deploy/weave-net.yaml")
		harness.Equal(t, "lines from which the Makefile would take the image", strings.Count(manifest, " image: "), 1)
		harness.Omits(t, manifest, "helm.sh")
		want := parse(t, manifest)
		for name, object := range want {
			if strings.HasPrefix(name, "CustomResourceDefinition/") {
				object["metadata"].(map[string]any)["annotations"] = map[string]any{"helm.sh/resource-policy": "keep"}
			}
		}
		output, err := run(h.program, "template", "another-name", h.chart, "--namespace", "elsewhere")
		must(t, err)
		wantSame(t, "the objects", parse(t, output), want)
		wantSame(t, "the variables", variables(want.pod(t)), []string(nil))
	})
}

func TestTheChartPassesLint(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		for _, flags := range []string{"--kube-version 1.25.0", everything} {
			_, err := run(h.program, append([]string{"lint", "--strict", h.chart}, strings.Fields(flags)...)...)
			must(t, err)
		}
	})
}

func TestTheAgentReadsWhatTheValuesSay(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		pod := h.render(t, `
range: 10.50.0.0/16,fd00:50::/64
mtu: 1400
directRouting: true
multicast: {mode: " Off", floodLimit: 2000000}
networkPolicy: false
encryption: {mode: optional, secretName: ours, trustedSubnets: [10.0.2.0/24, 192.168.48.0/24]}
env: {WEAVE_PORT: 7000, HAIRPIN_MODE: false, WEAVE_HTTP_ADDR: "[::]:7100", WEAVE_METRICS_ADDR: ":7200"}`).pod(t)
		got, err := config.Load(variables(pod))
		must(t, err)
		want, err := config.Load(nil)
		must(t, err)
		want.Ranges = []netip.Prefix{netip.MustParsePrefix("10.50.0.0/16"), netip.MustParsePrefix("fd00:50::/64")}
		want.Encryption.Trusted = []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24"), netip.MustParsePrefix("192.168.48.0/24")}
		want.Multicast = config.Multicast{Mode: config.MulticastOff, FloodLimit: 2000000}
		want.MTU, want.DirectRouting, want.EnforcePolicy, want.Encryption.Mode = 1400, true, false, "optional"
		want.Port, want.Hairpin, want.HTTPAddr, want.MetricsAddr = 7000, false, "[::]:7100", ":7200"
		wantSame(t, "the agent's settings", got, want)

		agent := pod.Containers[0]
		for _, password := range agent.Env[1:3] {
			harness.Equal(t, "the Secret of "+password.Name, password.ValueFrom.SecretKeyRef.Name, "ours")
		}
		for _, probe := range []*corev1.Probe{agent.ReadinessProbe, agent.LivenessProbe} {
			harness.Equal(t, "a probe's address", probe.HTTPGet.Host+":"+probe.HTTPGet.Port.String(), "127.0.0.1:7100")
		}
		harness.Equal(t, "the port for metrics", agent.Ports[0].ContainerPort, 7200)
	})
}

func TestValuesReachThePodAsText(t *testing.T) {
	const awkward = "a: b # \"c\" 'd' {{ .e }} \\n é\n- f\n"
	eachHelm(t, func(t *testing.T, h helm) {
		pod := h.render(t, `
image: {repository: "registry.example.com:5000/net/weave-kube", tag: "1.10", pullPolicy: Always}
imagePullSecrets: ["123"]
cni: {binDir: "/opt/a b, {c}: #d", confDir: /etc/other}
resources: {limits: {memory: 1Gi, cpu: 0.5}}
tolerations: [{key: role, operator: Equal, value: true, effect: NoExecute, tolerationSeconds: 3000000}]
nodeSelector: {network: true, rack: 7}
env: {NOTE: `+toJSON(t, awkward)+`, "NO": "", BIG: 30000000}`).pod(t)
		agent := pod.Containers[0]
		harness.Equal(t, "the image", agent.Image, "registry.example.com:5000/net/weave-kube:1.10")
		harness.Equal(t, "the pull policy", agent.ImagePullPolicy, "Always")
		wantSame(t, "the variables", variables(pod), []string{"BIG=30000000", "NO=", "NOTE=" + awkward})
		wantSame(t, "the directories", directories(pod), []string{"/opt/a b, {c}: #d", "/etc/other"})
		harness.Equal(t, "the rest", toJSON(t, []any{pod.ImagePullSecrets, agent.Resources, pod.Tolerations, pod.NodeSelector}),
			`[[{"name":"123"}],{"limits":{"cpu":"500m","memory":"1Gi"},"requests":{"cpu":"50m","memory":"64Mi"}},`+
				`[{"key":"role","operator":"Equal","value":"true","effect":"NoExecute","tolerationSeconds":3000000}],`+
				`{"kubernetes.io/os":"linux","network":"true","rack":"7"}]`)
	})
}

func directories(pod corev1.PodSpec) []string {
	return []string{pod.Volumes[0].HostPath.Path, pod.Volumes[1].HostPath.Path}
}

func TestAPresetGivesDirectoriesAndARangeUnlessValuesDo(t *testing.T) {
	var presets map[string]struct{ BinDir, ConfDir, Range string }
	must(t, yaml.UnmarshalStrict([]byte(read(t, chartDir+"/presets.yaml")), &presets))
	eachHelm(t, func(t *testing.T, h helm) {
		for name, preset := range presets {
			pod := h.render(t, "preset: "+name).pod(t)
			wantSame(t, name+"'s directories", directories(pod), []string{preset.BinDir, preset.ConfDir})
			harness.Equal(t, name+"'s range", strings.TrimPrefix(strings.Join(variables(pod), " "), "IPALLOC_RANGE="), preset.Range)
			harness.Mentions(t, read(t, checkout+"/docs/helm.md"), "| `"+name+"` |", preset.BinDir, preset.ConfDir, preset.Range)
		}
		pod := h.render(t, "--set preset=microk8s,cni.binDir=/bin,range=10.9.0.0/16").pod(t)
		wantSame(t, "the directories", directories(pod), []string{"/bin", presets["microk8s"].ConfDir})
		wantSame(t, "the variables", variables(pod), []string{"IPALLOC_RANGE=10.9.0.0/16"})
	})
}

func TestValuesAsUsersTypeThemEqualCleanOnes(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		for clean, typed := range map[string][]string{
			"": {
				"--set preset=,mtu=0,directRouting=0,networkPolicy=null,env.GONE=null,cni.binDir=/opt/cni/bin/",
				"{range: , mtu: , preset: , env: , cni: {binDir: }, encryption: {mode: , trustedSubnets: }, resources: {limits: }}",
			},
			`{preset: k3s, mtu: 1400, directRouting: true, networkPolicy: false, image: {pullPolicy: Always}}`: {
				"--set preset=K3s,mtu=1400,directRouting=1,networkPolicy=0,image.pullPolicy=always",
				`{preset: " K3S ", mtu: "1400", directRouting: "true", networkPolicy: "false", image: {pullPolicy: "Always "}}`,
			},
			`range: "10.50.0.0/16,fd00:50::/64"`: {
				`range: " FD00:50::/64 , 10.50.0.0/16, "`, `range: [10.50.0.0/16, " fd00:50::/64"]`,
				"--set range={10.50.0.0/16,fd00:50::/64}",
			},
			`encryption: {mode: "off", trustedSubnets: [10.0.2.0/24, 10.0.3.0/24]}`: {
				"encryption: {mode: off, trustedSubnets: 10.0.3.0/24 10.0.2.0/24}",
				`encryption: {mode: "Off ", trustedSubnets: "10.0.2.0/24, 10.0.3.0/24"}`,
			},
			`{image: {tag: "20270102"}, env: {WEAVE_PORT: "7000", HAIRPIN_MODE: "false"}, imagePullSecrets: [{name: one}, {name: two}]}`: {
				"--set image.tag=20270102,env.WEAVE_PORT=7000,env.HAIRPIN_MODE=false,imagePullSecrets={one,two}",
				`{image: {tag: 20270102}, env: {WEAVE_PORT: 7000, HAIRPIN_MODE: false}, imagePullSecrets: "one, two"}`,
			},
			`image: {tag: "7"}`: {"--set image.tag=7"}, `image: {tag: "1.10"}`: {"--set image.tag=1.10"},
			`image: {tag: "true"}`: {"--set image.tag=true"},
		} {
			want := h.render(t, clean).pod(t)
			for _, values := range typed {
				wantSame(t, "the pod with "+values, h.render(t, values).pod(t), want)
			}
		}
	})
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		for values, message := range map[string]string{
			"rnage: 10.0.0.0/8":                           "rnage",
			"cni: {bindir: /opt}":                         "bindir",
			"cni: {binDir: opt/cni}":                      "binDir",
			"encryption: {password: hunter2}":             "password",
			"encryption: {mode: requierd}":                "required|optional|off",
			"encryption: {mode: on}":                      "encryption.mode must be required, optional or off",
			"encryption: {secretName: My_Secret}":         "secretName",
			"encryption: {trustedSubnets: [10.0.2.0]}":    `encryption.trustedSubnets has "10.0.2.0", which is no subnet`,
			"preset: k8s":                                 "must be one of default, gke, k0s, k3s, microk8s, rke2",
			"range: 10.256.0.0/16":                        "range has",
			"range: 10.32.0.0/33":                         "range has",
			"range: fd00::32::/64":                        "range has",
			"range: [10.1.0.0/16, 10.2.0.0/16]":           "one subnet of each family",
			"mtu: 500":                                    "from 576",
			"{mtu: 1000, range: 'fd00::/64'}":             "from 1280",
			"multicast: {mode: some}":                     "must be on, off or all",
			"multicast: {floodLimit: 10k}":                "floodLimit",
			"mtu: jumbo":                                  "mtu",
			"networkPolicy: disabled":                     "networkPolicy",
			"admissionPolicy: maybe":                      "auto|true|false",
			"image: {repository: example.com/weave:1.0}":  "repository",
			"image: {tag: 1.10}":                          "put it in quotes",
			"image: {tag: 1.0}":                           "put it in quotes",
			"image: {pullPolicy: Sometimes}":              "IfNotPresent",
			"resources: {requests: {memory: 64MB}}":       "memory",
			"tolerations: [{efect: NoSchedule}]":          "efect",
			"podMonitor: {interval: 30}":                  "interval",
			"dashboard: {labels: {folder: two words}}":    "folder",
			"env: {A B: c}":                               "A B",
			"env: {IPALLOC_RANGE: 10.1.0.0/16}":           "set range instead",
			"env: {expect_npc: 0}":                        "set networkPolicy instead",
			"env: {HOSTNAME: node1}":                      "env.HOSTNAME",
			"env: {WEAVE_PASSWORD: hunter2}":              "kubectl create secret generic -n kube-system weave-passwd --from-literal",
			"env: {weave_previous_passwd: hunter2}":       "looks like a password",
			"env: {EXTRA_ARGS: --port 7 --password=abcd}": "looks like a password",
			"env: {WEAVE_HTTP_ADDR: 6784}":                "an address and a port",
			"{env: {EXTRA_ARGS: --trusted-subnets=10.0.0.0/8}, encryption: {trustedSubnets: 10.0.0.0/8}}": "remove the flag",
			"--kube-version v1.24.17":                           "kubeVersion",
			"--kube-version v1.29.9 --set admissionPolicy=true": "needs Kubernetes 1.30",
		} {
			h.wantRefusal(t, values, message)
		}
	})
}

func TestTheAdmissionPolicyGoesWhereTheClusterCanTakeIt(t *testing.T) {
	const served = " --api-versions admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
	eachHelm(t, func(t *testing.T, h helm) {
		for flags, want := range map[string]bool{
			"v1.25.0-eks-4f4795d":                                false,
			"v1.29.9+k3s1" + served:                              false,
			"v1.30.0-eks-036c24b" + served:                       true,
			"v1.33.1+k3s1" + served:                              true,
			"v1.33.1":                                            false,
			"v1.33.1 --set admissionPolicy=false" + served:       false,
			"v1.30.5-gke.1014001 --set admissionPolicy=true":     true,
			"v1.33.1 --set-string admissionPolicy=Auto" + served: true,
		} {
			rendered := h.render(t, "--kube-version "+flags)
			for name, object := range parse(t, read(t, checkout+"/deploy/admission-policy.yaml")) {
				if !want {
					object = nil
				}
				wantSame(t, name+" with "+flags, rendered[name], object)
			}
		}
	})
}

func TestEveryValueIsInTheSchemaAndTheManual(t *testing.T) {
	var values, schema map[string]any
	must(t, yaml.Unmarshal([]byte(read(t, chartDir+"/values.yaml")), &values))
	must(t, yaml.Unmarshal([]byte(read(t, chartDir+"/values.schema.json")), &schema))
	properties := schema["properties"].(map[string]any)
	delete(properties, "global")
	wantSame(t, "the schema's values", slices.Sorted(maps.Keys(properties)), slices.Sorted(maps.Keys(values)))
	for name := range values {
		harness.Mentions(t, read(t, checkout+"/docs/helm.md"), "`"+name)
	}
}
