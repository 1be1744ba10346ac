//go:build e2e

package chart

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"weave-cni/integration/harness"
)

const alertsFile = chartDir + "/monitoring/alerts.yaml"

type alert struct {
	Alert               string
	Labels, Annotations map[string]string
}

func readAlerts(t *testing.T) (alerts []alert) {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	must(t, yaml.Unmarshal([]byte(read(t, alertsFile)), &file))
	for _, group := range file.Groups {
		alerts = append(alerts, group.Rules...)
	}
	return alerts
}

// series maps "NODES METRIC{LABELS}" to promtool's notation for a sample each minute. NODES has a letter for each node.
// A plain number lasts for the whole test.
type series map[string]string

const (
	established = `weave_connections{state="established",path="vxlan",type="fastdp",encryption=""}`
	pending     = `weave_connections{state="pending",path="vxlan",type="fastdp",encryption=""}`
	encrypted   = `weave_connections{state="established",path="encrypted wireguard",type="fastdp",encryption="yes"}`
	relayed     = `weave_connections{state="established",path="encrypted wireguard via c",type="fastdp",encryption="yes"}`
	userSpace   = `weave_connections{state="established",path="encrypted wireguard",type="sleeve",encryption="yes"}`
	oldVersion  = `weave_build_info{version="1"}`
	newVersion  = `weave_build_info{version="2"}`
	inRange     = `{range="10.32.0.0/12"}`
	failedADDs  = `weave_cni_duration_seconds_count{command="ADD",result="try_again"}`
	quickADDs   = `weave_cni_duration_seconds_bucket{command="ADD",result="ok",le="0.25"}`
	denials     = `weave_policy_denials_total{policy_namespace="shop",direction="ingress"}`
	floodDrops  = "weave_multicast_flood_dropped_total"
	claims      = `weave_task_failing{task="claims"}`
)

// healthy is what each node serves, unless a scenario says otherwise.
var healthy = map[string]string{
	"up": "1", oldVersion: "1", "weave_ready": "1", claims: "0", "weave_api_behind_seconds": "0",
	"process_start_time_seconds": "1000", "process_resident_memory_bytes": "30000000", "process_open_fds": "40", "process_max_fds": "1024",
	established: "2", pending: "0", "weave_node_cut_off": "0", "weave_connection_terminations_total": "3",
	"weave_ipam_blocks" + inRange: "16", "weave_ipam_unclaimed_blocks" + inRange: "10", "weave_ipam_free_ips" + inRange: "100",
	"weave_ipam_exhausted" + inRange: "0", "weave_ipam_unreachable_percentage": "0", "weave_stale_pods": "0",
	"weave_policy_applied": "1", "weavenpc_policy_enforcement_errors": "2", "weave_held_pods": "0", denials: "0+1x130",
	"weave_refused_policies": "0", floodDrops: "7",
	`weave_cni_duration_seconds_count{command="ADD",result="ok"}`: "0+10x130", failedADDs: "5", quickADDs: "0+10x130",
	`weave_cni_duration_seconds_bucket{command="ADD",result="ok",le="5"}`:    "0+10x130",
	`weave_cni_duration_seconds_bucket{command="ADD",result="ok",le="+Inf"}`: "0+10x130",
}

// A scenario is a cluster of the nodes a, b and c, and all the alerts that fire in it.
type scenario struct {
	name    string
	silent  string // the nodes that serve only what series has
	series  series
	minutes int  // how long it runs, if not 20
	bare    bool // targets have no label node, and the job has the name that an operator would give it
	fires   []string
}

func fires(alerts ...string) []string { return alerts }

var scenarios = []scenario{
	{name: "healthy", minutes: 65},
	{name: "healthy and encrypted", minutes: 65, series: series{"abc " + established: "0", "abc " + encrypted: "2"}},
	{name: "a restart and other brief faults", series: series{
		"a up": "1x5 0x1 1x20", "a weave_ready": "1x7 0x1 1x20", "a process_start_time_seconds": "1000x7 2000x20",
		"b weave_held_pods": "0 1 0 1 1 0x20", "b " + failedADDs: "0x3 4x20", `bc weave_peer_unreachable{peer="a"}`: "_x5 1 1 stale",
		"c weave_policy_applied": "1 0 0 1x20", "c weavenpc_policy_enforcement_errors": "0 20 40x20",
	}},
	{name: "no targets", silent: "abc", fires: fires("WeaveNotScraped")},
	{
		name: "a dead node", silent: "c", series: series{"c up": "0", `ab weave_peer_unreachable{peer="c"}`: "1"},
		fires: fires(`WeaveAgentDown{node="c"}`),
	},
	{
		name: "a dead node, with no label node", silent: "c", bare: true,
		series: series{"c up": "0", `ab weave_peer_unreachable{peer="c"}`: "1"},
		fires:  fires(`WeaveAgentDown{instance="c:6782"}`, `WeaveNodeUnreachable{peer="c"}`),
	},
	{name: "a crash loop", series: series{"a process_start_time_seconds": "0+60x30"}, fires: fires(`WeaveAgentRestarting{node="a"}`)},
	{
		name: "leaks", minutes: 35, series: series{"a process_resident_memory_bytes": "600000000", "b process_open_fds": "1000"},
		fires: fires(`WeaveAgentMemoryHigh{node="a"}`, `WeaveAgentOutOfFiles{node="b"}`),
	},
	{
		name: "a halted update", minutes: 75, series: series{"a " + oldVersion: "1x9 stale", "a " + newVersion: "_x10 1x70"},
		fires: fires("WeaveVersionsMixed"),
	},
	{name: "a slow update", minutes: 75, series: series{
		"a " + oldVersion: "1x9 stale", "a " + newVersion: "_x10 1x70", "b " + oldVersion: "1x49 stale", "b " + newVersion: "_x50 1x30",
	}},
	{
		name: "every ADD fails", series: series{"a weave_ready": "0", `a weave_task_failing{task="selftest"}`: "1"},
		fires: fires(`WeaveNodeNotReady{node="a"}`),
	},
	{name: "claims are refused", series: series{"a " + claims: "1"}, fires: fires(`WeaveTaskFailing{node="a",task="claims"}`)},
	{
		name: "one agent loses the API", series: series{"a weave_api_behind_seconds": "0+60x30", "a " + claims: "1"},
		fires: fires(`WeaveAgentBehindAPI{node="a"}`),
	},
	{
		name: "the API is down", series: series{"abc weave_api_behind_seconds": "0+60x30", "abc " + claims: "1"},
		fires: fires("WeaveClusterBehindAPI"),
	},
	{name: "a node is cut off", minutes: 35, fires: fires(`WeaveNodeCutOff{node="c"}`), series: series{
		"c weave_node_cut_off": "1", "c weave_ready": "0", "c weave_ipam_unreachable_percentage": "25",
		`c weave_peer_unreachable{peer="a"}`: "1", `c weave_peer_unreachable{peer="b"}`: "1", `ab weave_peer_unreachable{peer="c"}`: "1",
	}},
	{
		name: "a node drops large packets", series: series{`ab weave_peer_unreachable{peer="c"}`: "1"},
		fires: fires(`WeaveNodeUnreachable{peer="c"}`),
	},
	{
		name: "one pair is blocked", series: series{`a weave_peer_unreachable{peer="b"}`: "1", `b weave_peer_unreachable{peer="a"}`: "1"},
		fires: fires("WeaveConnectionsFailing"),
	},
	{name: "a Node has no agent", minutes: 35, series: series{"abc " + pending: "1"}, fires: fires("WeaveConnectionsPending")},
	{name: "agents start in turn", minutes: 35, series: series{"a " + pending: "1x14 0x30", "b " + pending: "_x15 1x30"}},
	{
		name: "a peer flaps", minutes: 35, series: series{"ab weave_connection_terminations_total": "0+1x40"},
		fires: fires("WeaveConnectionsFlapping"),
	},
	{
		name: "a relay, and wireguard-go", minutes: 35,
		series: series{"abc " + established: "0", "ab " + relayed: "1", "c " + userSpace: "2"},
		fires:  fires("WeaveTrafficRelayed", "WeaveEncryptionInUserSpace"),
	},
	{name: "one node has no key", minutes: 65, series: series{"ab " + encrypted: "1"}, fires: fires("WeaveEncryptionPartial")},
	{name: "few blocks", series: series{"abc weave_ipam_unclaimed_blocks" + inRange: "3"}, fires: fires("WeaveRangeLow" + inRange)},
	{name: "no blocks", fires: fires("WeaveRangeExhausted" + inRange), series: series{
		"abc weave_ipam_unclaimed_blocks" + inRange: "0", "ab weave_ipam_free_ips" + inRange: "0", "ab weave_ipam_exhausted" + inRange: "1",
	}},
	{
		name: "a full node", series: series{"a weave_ipam_free_ips" + inRange: "0"},
		fires: fires(`WeaveNodeOutOfAddresses{node="a",range="10.32.0.0/12"}`),
	},
	{
		name: "dead nodes' blocks, and old pods", minutes: 35,
		series: series{"abc weave_ipam_unreachable_percentage": "25", "ab weave_stale_pods": "4"},
		fires:  fires("WeaveAddressesStranded", "WeavePodsNeedRestart"),
	},
	{
		name: "failed and slow calls", series: series{"a " + failedADDs: "0+2x30", "b " + quickADDs: "0+5x30"},
		fires: fires(`WeaveCNICallsFailing{node="a",command="ADD"}`, `WeaveCNICallsSlow{node="b",command="ADD"}`),
	},
	{name: "the kernel refuses policy", minutes: 25, fires: fires(`WeavePolicyNotApplied{node="a"}`), series: series{
		"a weave_policy_applied": "0", "a weave_ready": "0", "a weavenpc_policy_enforcement_errors": "0+20x30",
	}},
	{
		name: "policy fails now and then", minutes: 25, series: series{"a weavenpc_policy_enforcement_errors": "0+1x30"},
		fires: fires(`WeavePolicyErrors{node="a"}`),
	},
	{
		name: "held pods, and denials", series: series{"a weave_held_pods": "1", "bc " + denials: "0+60x30"},
		fires: fires(`WeavePodsHeld{node="a"}`, `WeavePolicyDenialsHigh{policy_namespace="shop",direction="ingress"}`),
	},
	{name: "a policy over a limit", series: series{"ab weave_refused_policies": "1"}, fires: fires("WeavePolicyRefused")},
	{name: "a pod floods", series: series{"a " + floodDrops: "0+600x30"}, fires: fires(`WeaveFloodLimited{node="a"}`)},
	{name: "a pod has flooded once", series: series{"a " + floodDrops: "0 600x30"}},
}

func (s scenario) input() (input []map[string]string) {
	for _, node := range []string{"a", "b", "c"} {
		served := map[string]string{}
		if !strings.Contains(s.silent, node) {
			served = maps.Clone(healthy)
		}
		for key, values := range s.series {
			if nodes, metric, _ := strings.Cut(key, " "); strings.Contains(nodes, node) {
				served[metric] = values
			}
		}
		target := fmt.Sprintf(`job="weave-net",instance="%s:6782",node=%[1]q`, node)
		if s.bare {
			target = fmt.Sprintf(`job="kube-system/weave-net",instance="%s:6782"`, node)
		}
		for metric, values := range served {
			if !strings.ContainsAny(values, "x ") {
				values += "x130"
			}
			name, labels := splitSelector(metric)
			input = append(input, map[string]string{"series": name + "{" + target + "," + labels + "}", "values": values})
		}
	}
	return input
}

func splitSelector(selector string) (name, labels string) {
	name, labels, _ = strings.Cut(strings.TrimSuffix(selector, "}"), "{")
	return name, labels
}

// test wants one of each of the scenario's alerts at its end, and no other at any time.
func (s scenario) test() map[string]any {
	end := fmt.Sprint(cmp.Or(s.minutes, 20), "m")
	var checks []any
	want := func(query string, value int) {
		samples := []any{map[string]any{"labels": "{}", "value": value}}
		checks = append(checks, map[string]any{"expr": query, "eval_time": end, "exp_samples": samples})
	}
	others := `max_over_time(ALERTS{alertstate="firing"}[1d])`
	for _, selector := range s.fires {
		name, labels := splitSelector(selector)
		firing := fmt.Sprintf(`ALERTS{alertstate="firing",alertname=%q,%s}`, name, labels)
		want("count("+firing+")", 1)
		others += " unless " + firing
	}
	checks = append(checks, map[string]any{"expr": others, "eval_time": end})
	return map[string]any{"name": s.name, "interval": "1m", "input_series": s.input(), "promql_expr_test": checks}
}

func runRuleTest(t *testing.T, test map[string]any) {
	t.Helper()
	rules, err := filepath.Abs(alertsFile)
	must(t, err)
	file := tempFile(t, toJSON(t, map[string]any{"rule_files": []string{rules}, "evaluation_interval": "1m", "tests": []any{test}}))
	_, err = run(tool(t, "promtool"), "test", "rules", file)
	must(t, err)
}

func TestEachFaultRaisesItsAlertsAndNoOthers(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			runRuleTest(t, s.test())
		})
	}
}

func TestAnAlertNamesTheNodeOrElseTheInstance(t *testing.T) {
	t.Parallel()
	for bare, want := range map[bool]struct{ name, argument string }{false: {"a", "a"}, true: {"a:6782", "NODE"}} {
		labels := map[string]string{"severity": "critical", "instance": "a:6782", "job": "weave-net", "node": "a"}
		if bare {
			labels["job"] = "kube-system/weave-net"
			delete(labels, "node")
		}
		annotations := map[string]string{
			"summary":     "A new pod on " + want.name + " would have no network.",
			"description": "The agent has not finished starting, or something that pods need is failing.",
			"remedy":      `Run "kubectl weave doctor ` + want.argument + `". The Node's condition NetworkUnavailable has the cause too.`,
		}
		runRuleTest(t, map[string]any{
			"interval": "1m", "input_series": scenario{bare: bare, series: series{"a weave_ready": "0"}}.input(),
			"alert_rule_test": []any{map[string]any{
				"alertname": "WeaveNodeNotReady", "eval_time": "6m",
				"exp_alerts": []any{map[string]any{"exp_labels": labels, "exp_annotations": annotations}},
			}},
		})
	}
}

func TestEveryAlertHasARemedyAScenarioAndALineInTheManual(t *testing.T) {
	t.Parallel()
	testedWith := map[string]string{}
	for _, s := range scenarios {
		for _, selector := range s.fires {
			name, labels := splitSelector(selector)
			testedWith[name] += "," + labels
		}
	}
	manual := read(t, checkout+"/docs/monitoring.md")
	for _, a := range readAlerts(t) {
		if testedWith[a.Alert] == "" {
			t.Errorf("%s fires in no scenario", a.Alert)
		}
		if !slices.Contains([]string{"critical", "warning", "info"}, a.Labels["severity"]) {
			t.Errorf("%s has the severity %q", a.Alert, a.Labels["severity"])
		}
		harness.Mentions(t, manual, "| `"+a.Alert+"` | "+a.Labels["severity"]+" |")
		for _, key := range []string{"summary", "description", "remedy"} {
			text := a.Annotations[key]
			if text == "" || strings.Count(text, "$labels.node") != strings.Count(text, "or $labels.node") {
				t.Errorf("the %s of %s is missing, or needs the label node: %q", key, a.Alert, text)
			}
			for _, match := range regexp.MustCompile(`\{\{ (?:or )?\$labels\.(\w+)`).FindAllStringSubmatch(text, -1) {
				if !strings.Contains(testedWith[a.Alert], ","+match[1]+"=") {
					t.Errorf("the %s of %s uses the label %s, which no scenario shows it to have", key, a.Alert, match[1])
				}
			}
		}
	}
	_, err := run(tool(t, "promtool"), "check", "rules", "--lint-fatal", alertsFile)
	must(t, err)
}
