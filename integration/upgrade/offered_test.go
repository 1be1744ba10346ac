//go:build e2e

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// releasedRoutes reads the HTTP routes from the released agent's source, since it cannot be asked for them.
func releasedRoutes(t *testing.T, topics []string) (routes []string) {
	source := harness.SwitchSh(t, "grep -rhE --include '*.go' 'Handle(Func)?[(]' %s/internal/agent", harness.ReleasedTree())
	for _, route := range harness.Matches(`Handle(?:Func)?\("(?:GET )?(/[^"]*)"`, source) {
		for _, topic := range topics {
			routes = append(routes, strings.Replace(route, "{topic}", topic, 1))
		}
	}
	return routes
}

// agentFacts asks an agent for every route on every listener, and runs the tool in the node's build against it.
func agentFacts(m *harness.Member, routes, topics []string) harness.Facts {
	const question = "?from=default/outsider&to=default/server&port=9/UDP"
	f := harness.Facts{}
	for _, listener := range [][2]string{{"tcp", "127.0.0.1:6784"}, {"tcp", "127.0.0.1:6782"}, {"tcp", "127.0.0.1:7001"},
		{"unix", harness.AgentSocket}} {
		for _, route := range routes {
			for _, target := range []string{route, route + question} {
				response, err := m.Request(listener[0], listener[1], "GET "+target)
				m.Must(err)
				addResponse(f, m.T, listener[1]+" "+target, response)
			}
		}
	}
	commands := [][]string{{"status"}, {"report"}, {"explain", "default/outsider", "default/server", "9/UDP"}}
	for _, topic := range topics {
		commands = append(commands, []string{"status", topic})
	}
	for _, command := range commands {
		r := m.Weave(append(command, "--json")...)
		f.AddJSON(m.T, fmt.Sprint("weave ", command, ", status ", r.Status), r.Stdout)
	}
	f.Add("a question about no pod: status %d", m.Weave("explain", "default/nobody", "default/server", "9").Status)
	return f
}

var (
	sampleValue = regexp.MustCompile(` \S+$`)
	// addedLabel is one that the release lacks. Its selectors still match, and sum up to the same.
	addedLabel = regexp.MustCompile(`path="vxlan",`)
)

func addResponse(f harness.Facts, t testing.TB, source, response string) {
	head, body, _ := strings.Cut(response, "\r\n\r\n")
	status, _, _ := strings.Cut(head, "\r\n")
	if strings.Contains(status, " 404 ") {
		return
	}
	f.Add("%s: %s %s", source, status, harness.Matches(`Content-Type: ([^;\r]+)`, head))
	switch {
	case strings.Contains(head, "application/json"):
		f.AddJSON(t, source, body)
	case strings.Contains(body, "# TYPE"):
		for line := range strings.SplitSeq(body, "\n") {
			if strings.HasPrefix(line, "# TYPE") {
				f.Add("%s: %s", source, line)
			} else if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "go_info") { // its label is the compiler's version
				f.Add("%s: %s", source, addedLabel.ReplaceAllString(sampleValue.ReplaceAllString(line, ""), ""))
			}
		}
	case strings.Contains(status, " 200 "):
		for _, label := range harness.Matches(`(?m)^ *([A-Z][\w ]*): `, body) {
			f.Add("%s: has a line for %s", source, label)
		}
	}
}

func TestAgentOffersEveryReleasedRouteKeyAndMetric(t *testing.T) {
	c := harness.NewCluster(t, harness.DualRange, "WEAVE_STATUS_ADDR=127.0.0.1:7001")
	released, current := c.PlugIn().Register(), c.PlugIn().Register()
	released.Programs = harness.ReleasedDir()
	if _, err := os.Stat(filepath.Join(harness.ReleasedDir(), "weave-kube")); err != nil {
		harness.Lacks(t, "the released agent, which make e2e builds")
	}
	c.AwaitMesh(released.StartAgent(), current.StartAgent())
	server := released.RunPod(harness.PodWithRole("server", "server"))
	outsider := current.RunPod(harness.PodWithRole("outsider", "none"))
	c.ApplyPolicy("default", "deny", `{"podSelector": {}, "policyTypes": ["Ingress"]}`)
	c.CreateNode("absent", "172.30.0.99")
	for i, m := range []*harness.Member{released, current} {
		// Something for every list and counter: a denial, a pod that the API lacks, one from Weave Net, a pending peer.
		m.AwaitPolicies(1)
		from, to := []harness.KubePod{outsider, server}[i], []harness.KubePod{server, outsider}[i]
		m.Eventually(m.Name+" counts a denial", func() bool {
			from.SendOnce(9, to.Addrs[0].String())
			return strings.Contains(m.Metrics(), "weavenpc_blocked_connections_total{")
		})
		m.AddPod(harness.KubePod{Namespace: "default", Name: "unknown", UID: "unknown"}.Args(""))
		m.OldPod(fmt.Sprint("old", i), fmt.Sprint("10.47.0.", i+1))
	}
	for _, m := range []*harness.Member{released, current} {
		m.Eventually(m.Name+" has all of that to report", func() bool {
			r := m.Report()
			return len(r.Policy.Held) > 0 && len(r.StalePods) > 0 && r.Count("pending") == 1 && r.Count("established") == 1
		})
	}

	topics := strings.Split(harness.Matches(`status \[([\w|]+)\]`, released.Weave("help", "status").Stdout)[0], "|")
	routes := releasedRoutes(t, topics)
	want := agentFacts(released, routes, topics)
	sample := []string{
		"6784 /status/ipam: HTTP/1.0 200", "7001 /healthz", `6782 /metrics: weave_ips{state="local-used"}`,
		"agent.sock /explain: HTTP/1.0 400",
		"agent.sock /report: .stalePods[].cause", ".peers[].cause", ".ingress.policies[]", ".cluster.policy.held[]",
	}
	harness.WantSuperset(t, want, agentFacts(current, routes, topics), sample...)
	t.Log("with each tool against the other's agent")
	current.Programs, released.Programs = released.Programs, current.Programs
	harness.WantSuperset(t, want, agentFacts(current, routes, topics), sample...)
	if status := released.Weave("status").Stdout; !strings.Contains(status, "Agent: the agent is of an earlier release") {
		t.Errorf("the new tool does not say why it cannot query the released agent:\n%s", status)
	}
}
