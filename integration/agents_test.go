//go:build e2e

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// releasedRoutes reads the HTTP routes from the released agent's source, since it cannot be asked for them.
func releasedRoutes(t *testing.T, topics []string) (routes []string) {
	source := switchSh(t, "grep -rhE --include '*.go' 'Handle(Func)?[(]' %s/internal/agent", releasedTree())
	for _, route := range matches(`Handle(?:Func)?\("(?:GET )?(/[^"]*)"`, source) {
		for _, topic := range topics {
			routes = append(routes, strings.Replace(route, "{topic}", topic, 1))
		}
	}
	return routes
}

// agentFacts asks an agent for every route on every listener, and runs the tool in the node's build against it.
func agentFacts(m *member, routes, topics []string) facts {
	const question = "?from=default/stranger&to=default/server&port=9/UDP"
	f := facts{}
	for _, listener := range [][2]string{{"tcp", "127.0.0.1:6784"}, {"tcp", "127.0.0.1:6782"}, {"tcp", "127.0.0.1:7001"}, {"unix", agentSocket}} {
		for _, route := range routes {
			for _, target := range []string{route, route + question} {
				response, err := m.request(listener[0], listener[1], "GET "+target)
				m.must(err)
				f.addResponse(m.t, listener[1]+" "+target, response)
			}
		}
	}
	commands := [][]string{{"status"}, {"report"}, {"explain", "default/stranger", "default/server", "9/UDP"}}
	for _, topic := range topics {
		commands = append(commands, []string{"status", topic})
	}
	for _, command := range commands {
		r := m.weave(append(command, "--json")...)
		f.addJSON(m.t, fmt.Sprint("weave ", command, ", status ", r.status), r.stdout)
	}
	f.add("a question about no pod: status %d", m.weave("explain", "default/nobody", "default/server", "9").status)
	return f
}

var sampleValue = regexp.MustCompile(` \S+$`)

func (f facts) addResponse(t testing.TB, source, response string) {
	head, body, _ := strings.Cut(response, "\r\n\r\n")
	status, _, _ := strings.Cut(head, "\r\n")
	if strings.Contains(status, " 404 ") {
		return
	}
	f.add("%s: %s %s", source, status, matches(`Content-Type: ([^;\r]+)`, head))
	switch {
	case strings.Contains(head, "application/json"):
		f.addJSON(t, source, body)
	case strings.Contains(body, "# TYPE"):
		for line := range strings.SplitSeq(body, "\n") {
			if strings.HasPrefix(line, "# TYPE") {
				f.add("%s: %s", source, line)
			} else if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "go_info") { // its label is the compiler's version
				f.add("%s: %s", source, sampleValue.ReplaceAllString(line, ""))
			}
		}
	case strings.Contains(status, " 200 "):
		for _, label := range matches(`(?m)^ *([A-Z][\w ]*): `, body) {
			f.add("%s: has a line for %s", source, label)
		}
	}
}

func TestClusterAgentOffersEveryReleasedRouteKeyAndMetric(t *testing.T) {
	c := newCluster(t, dualRange, "WEAVE_STATUS_ADDR=127.0.0.1:7001")
	released, current := c.plugIn().register(), c.plugIn().register()
	released.programs = releasedDir()
	if _, err := os.Stat(filepath.Join(releasedDir(), "weave-kube")); err != nil {
		lacks(t, "the released agent, which make e2e builds")
	}
	c.awaitMesh(released.startAgent(), current.startAgent())
	server := released.run(role("server", "server"))
	stranger := current.run(role("stranger", "none"))
	c.applyPolicy("default", "deny", `{"podSelector": {}, "policyTypes": ["Ingress"]}`)
	c.createNode("absent", "172.30.0.99")
	for i, m := range []*member{released, current} {
		// Something for every list and counter: a denial, a pod that the API lacks, one from Weave Net, a pending peer.
		m.awaitPolicies(1)
		from, to := []kubePod{stranger, server}[i], []kubePod{server, stranger}[i]
		m.eventually(m.name+" counts a denial", func() bool {
			from.shout(9, to.addrs[0].String())
			return strings.Contains(m.metrics(), "weavenpc_blocked_connections_total{")
		})
		m.add(kubePod{Namespace: "default", Name: "unknown", UID: "unknown"}.args(""))
		m.oldPod(fmt.Sprint("old", i), fmt.Sprint("10.47.0.", i+1))
	}
	for _, m := range []*member{released, current} {
		m.eventually(m.name+" has all of that to report", func() bool {
			r := m.report()
			return len(r.Policy.Held) > 0 && len(r.StalePods) > 0 && r.Count("pending") == 1 && r.Count("established") == 1
		})
	}

	topics := strings.Split(matches(`status \[([\w|]+)\]`, released.weave("help", "status").stdout)[0], "|")
	routes := releasedRoutes(t, topics)
	want := agentFacts(released, routes, topics)
	sample := []string{
		"6784 /status/ipam: HTTP/1.0 200", "7001 /healthz", `6782 /metrics: weave_ips{state="local-used"}`, "agent.sock /explain: HTTP/1.0 400",
		"agent.sock /report: .stalePods[].cause", ".peers[].cause", ".ingress.policies[]", ".cluster.policy.held[]",
	}
	wantSuperset(t, want, agentFacts(current, routes, topics), sample...)
	t.Log("with the released tool against the new agent")
	current.programs = releasedDir()
	wantSuperset(t, want, agentFacts(current, routes, topics), sample...)
}

func TestKubernetesRollsFromTheReleaseAndLosesNothing(t *testing.T) {
	l := newLab(t, "")
	l.run("load %s/dist/weave-cni.tar", releasedTree())
	l.applyPatched(releasedTree(), setting(containerPath+"/image", "weave-cni.internal/weave-kube:released"))
	l.awaitNodes()
	wantReleased := func(want string) {
		t.Helper()
		var got []string
		for _, name := range []string{"node1", "node2", "node3"} {
			n := l.nodes[name]
			l.eventually(name+" is ready, and connected to the others", func() bool {
				r := n.report()
				return r.Ready && r.Count("established") == 2
			})
			released := n.report().Version == "released"
			equal(t, "whether the plugin is the released one", n.sh("readlink %s/weave-net", binDir) == "weave-plugin-released", released)
			if released {
				got = append(got, name)
			}
		}
		equal(t, "the nodes with the released agent", strings.Join(got, " "), want)
	}
	// A cast is a server, its friend and a stranger on each of two nodes.
	type cast struct{ server, friend, stranger *kubePod }
	start := func(generation string) (casts []cast) {
		var all []*kubePod
		for _, name := range []string{"node2", "node3"} {
			pod := func(value string) *kubePod { return on(name, role(generation+"-"+value+"-"+name, value)) }
			c := cast{pod("server"), pod("friend"), pod("stranger")}
			casts, all = append(casts, c), append(all, c.server, c.friend, c.stranger)
		}
		l.start(all...)
		return casts
	}
	wantPolicy := func(casts []cast) {
		t.Helper()
		for _, from := range casts {
			for _, to := range casts {
				from.friend.awaitReach(to.server.pod)
				from.stranger.awaitReach(to.friend.pod)
				from.stranger.cannotReachPod(to.server.pod)
			}
		}
	}

	l.apply(policyManifest("default", "friends", fromFriends))
	casts := start("first")
	wantReleased("node1 node2 node3")
	wantPolicy(casts)
	blocks := strings.Fields(l.kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'"))
	var watches []func()
	for i, c := range casts {
		server := casts[1-i].server
		listener := server.listenUDP(9)
		conn, err := c.stranger.dial("udp", server.addrs[0], 9, patience)
		c.stranger.n.must(err)
		stop := c.stranger.repeat(func() error {
			_, err := conn.Write([]byte("denied"))
			return err
		})
		watches = append(watches, c.friend.watchTraffic(server.pod), func() {
			equal(t, "the stranger's packets that were not sent", stop(), 0)
			equal(t, "the stranger's packets that arrived", len(drain(listener, silence)), 0)
			c.stranger.n.must(conn.Close())
		})
	}

	// OnDelete holds the update after one node.
	l.applyPatched(checkout, setting("/spec/updateStrategy/type", "OnDelete"))
	l.kubectl("delete pod -n kube-system -l name=weave-net --field-selector spec.nodeName=node2")
	wantReleased("node1 node3")
	casts = append(casts, start("second")...)
	wantPolicy(casts)
	for _, name := range []string{"node2", "node3"} {
		l.awaitWeave(name, "status", "Connections: 2 (2 established)")
	}

	l.deploy(nil)
	l.kubectl("rollout status -n kube-system daemonset/weave-net --timeout 3m")
	wantReleased("")
	wantPolicy(casts)
	for _, wantNoLoss := range watches {
		wantNoLoss()
	}
	mentions(t, l.kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'"), blocks...)
	l.awaitWeave("node3", "doctor", "Pods can start and reach the network.")
	l.kubectl("delete pod --all --timeout 2m")
	l.awaitNoAttachments()
}
