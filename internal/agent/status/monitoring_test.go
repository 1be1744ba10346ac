package status

import (
	"errors"
	"maps"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/denials"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/snooper"
	"weave-cni/internal/api"
	"weave-cni/internal/node/calls"
)

// targetLabels are Prometheus's own, and the PodMonitor's.
var targetLabels = []string{"job", "instance", "node"}

var (
	sampleLine  = regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? `)
	matcher     = regexp.MustCompile(`(\w+) *(=~|!~|!=|=) *"([^"]*)"`)
	selector    = regexp.MustCompile(`\b([a-zA-Z_][\w:]*)(?:\{([^}]*)\}|( *\())?`)
	labelList   = regexp.MustCompile(`\b(?:by|without|on|ignoring) *\(([^)]*)\)`)
	replacement = regexp.MustCompile(`, "(\w+)", "[^"]*", "(\w+)", "[^"]*"\)`) // the end of a label_replace
	labelInText = regexp.MustCompile(`\$labels\.(\w+)|\{\{(\w+)\}\}`)
	timeRange   = regexp.MustCompile(`\[[^]]*\]`)
	keywords    = []string{"and", "or", "unless", "offset", "bool"}
)

// served has the values of each label of each metric.
type served map[string]map[string][]string

// scrapeEverything scrapes an agent in which every metric has a series.
func scrapeEverything() served {
	r := newRig()
	plan := &planner.Plan{Ranges: []blocks.Plan{{Range: r.Config.Ranges[0], Total: 16}}}
	peer := paths.Peer{Node: &cluster.Node{Name: "there"}}
	r.plan.Publish(plan)
	routed := &datapath.Status{Plan: plan, Userspace: true}
	routed.Paths = []paths.Path{
		{Peer: peer, Result: paths.Result{State: api.Pending}},
		{Peer: peer, Way: paths.Way{Kind: paths.WireGuard, Via: "relay"}, Result: paths.Result{State: api.Failed}},
	}
	r.routed.Publish(routed)
	r.policy.Publish(&enforcer.Status{})
	r.multicast.Publish(&datapath.Multicast{})
	r.members.Publish(&snooper.Status{})
	r.Loops = []*reconcile.Loop{{Name: enforcer.Name}}
	r.Calls = func() *calls.Counts { return &calls.Counts{} }
	r.Denied.AddSubject(denials.Subject{Namespace: "shop", Direction: "ingress"}, 1)

	w := httptest.NewRecorder()
	r.metricsHandler().ServeHTTP(w, httptest.NewRequest("GET", "/metrics", nil))
	metrics := served{"up": {}}
	for _, sample := range sampleLine.FindAllStringSubmatch(w.Body.String(), -1) {
		if metrics[sample[1]] == nil {
			metrics[sample[1]] = map[string][]string{}
		}
		for _, label := range matcher.FindAllStringSubmatch(sample[2], -1) {
			metrics[sample[1]][label[1]] = append(metrics[sample[1]][label[1]], label[3])
		}
	}
	return metrics
}

// A query is PromQL, with the text that shows its labels.
type query struct{ expr, text string }

func readQueries(t *testing.T) (queries []query) {
	t.Helper()
	var files struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations map[string]string
			}
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		content, err := os.ReadFile("../../../deploy/chart/monitoring/" + name)
		if err := errors.Join(err, yaml.Unmarshal(content, &files)); err != nil {
			t.Fatal(err)
		}
	}
	for _, group := range files.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Expr, strings.Join(slices.Collect(maps.Values(rule.Annotations)), " ")})
		}
	}
	for _, panel := range files.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	for _, variable := range files.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{expr: variable.Query})
		}
	}
	return queries
}

// check fails for each metric, label or label's value in q that is not served. It returns the metrics.
func (s served) check(t *testing.T, q query) (names []string) {
	t.Helper()
	have, used := slices.Clone(targetLabels), []string{}
	for _, match := range replacement.FindAllStringSubmatch(q.expr, -1) {
		have, used = append(have, match[1]), append(used, match[2])
	}
	for _, match := range labelList.FindAllStringSubmatch(q.expr, -1) {
		used = append(used, strings.Fields(strings.ReplaceAll(match[1], ",", " "))...)
	}
	for _, match := range labelInText.FindAllStringSubmatch(q.text, -1) {
		used = append(used, match[1]+match[2])
	}
	rest := q.expr
	for _, part := range []*regexp.Regexp{replacement, labelList, timeRange} {
		rest = part.ReplaceAllString(rest, "")
	}
	for _, match := range selector.FindAllStringSubmatch(rest, -1) {
		if name, isFunction := match[1], match[3] != ""; !isFunction && !slices.Contains(keywords, name) {
			s.checkSelector(t, name, match[2])
			names, have = append(names, name), slices.AppendSeq(have, maps.Keys(s[name]))
		}
	}
	if len(names) == 0 {
		t.Errorf("%q names no metric", q.expr)
	}
	for _, label := range used {
		if !slices.Contains(have, label) {
			t.Errorf("no metric in %q has the label %s", q.expr, label)
		}
	}
	return names
}

func (s served) checkSelector(t *testing.T, name, matchers string) {
	t.Helper()
	if s[name] == nil {
		t.Errorf("the agent does not serve %s", name)
	}
	for _, match := range matcher.FindAllStringSubmatch(matchers, -1) {
		label, pattern := match[1], match[3]
		if !strings.Contains(match[2], "~") {
			pattern = regexp.QuoteMeta(pattern)
		}
		matches := regexp.MustCompile("^(?:" + pattern + ")$").MatchString
		if !slices.Contains(targetLabels, label) && !slices.ContainsFunc(s[name][label], matches) {
			t.Errorf("%s has no series with a %s like %q", name, label, match[3])
		}
	}
}

func TestTheAlertsAndTheDashboardUseWhatTheAgentServes(t *testing.T) {
	metrics := scrapeEverything()
	var used []string
	for _, q := range readQueries(t) {
		used = append(used, metrics.check(t, q)...)
	}
	for name := range metrics {
		if strings.HasPrefix(name, "weave") && !strings.HasSuffix(name, "_sum") && !slices.Contains(used, name) {
			t.Errorf("%s is in no alert and no panel under deploy/chart/monitoring", name)
		}
	}
}
