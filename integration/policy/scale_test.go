//go:build e2e

package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// portRules opens UDP 10000 and so many more ports of the server. Every other one is for the outsider, and each has an ipBlock of its own.
func portRules(count int) string {
	rules := make([]string, count)
	for i := range rules {
		rules[i] = fmt.Sprintf(`{"from": [{"ipBlock": {"cidr": "11.0.%d.%d/32"}}, {"podSelector": {"matchLabels": {"role": %q}}}],
			"ports": [{"protocol": "UDP", "port": %d}]}`, i/256, i%256, []string{"none", "nobody"}[i%2], 10000+i)
	}
	return `{"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [` + strings.Join(rules, ",") + `]}`
}

func (s scene) outsiderReaches(port int) bool {
	_, err := s.outsider.Exchange(s.server.Pod, port, fmt.Sprintf("%s#%d", s.server.Addrs[0], port), harness.QuietPeriod)
	return err == nil
}

func TestAPolicyOverALimitAllowsNothingAndHarmsNoOther(t *testing.T) {
	s := newScene(t, harness.DualRange)
	s.Cluster.ApplyPolicy("default", "ports", portRules(20))
	s.Eventually("the policy is in force", func() bool { return s.outsiderReaches(10018) })
	harness.Equal(t, "whether the next port is open", s.outsiderReaches(10019), false)

	s.Cluster.ApplyPolicy("default", "ports", portRules(3000))
	s.Eventually("the policy has an Event", func() bool {
		events := s.Cluster.Do("GET", "/api/v1/namespaces/default/events?fieldSelector=involvedObject.kind=NetworkPolicy", "")
		return strings.Contains(string(events), "PolicyTooLarge") && strings.Contains(string(events), "over 10000 sets and rules")
	})
	harness.Equal(t, "whether a refused policy allows anything", s.outsiderReaches(10018), false)
	s.friend.ReachPod(s.server.Pod)
	s.Weave("explain", "default/outsider", "default/server", "10018/UDP").Exits(1, "default/ports is refused on node1")
	s.Weave("status").Exits(0, "default/ports is too large")

	s.Cluster.ApplyPolicy("default", "ports", portRules(30))
	s.Eventually("the policy is back", func() bool { return s.outsiderReaches(10028) })
	harness.Equal(t, "how many policies are refused", len(s.Report().Policy.Refused), 0)
}

func TestLargeSetsAndMapsOutliveARestartAndAreRepaired(t *testing.T) {
	s := newScene(t)
	ports := make([]string, 5000)
	for i := range ports {
		ports[i] = fmt.Sprintf(`{"protocol": "UDP", "port": %d}`, 20000+2*i)
	}
	s.Cluster.ApplyPolicy("default", "few", portRules(20))
	s.Cluster.ApplyPolicy("default", "many", `{"podSelector": {"matchLabels": {"role": "server"}}, "ingress": [{"ports": [`+
		strings.Join(ports, ",")+`]}]}`)
	s.Eventually("the policies are in force", func() bool { return s.outsiderReaches(29998) && s.outsiderReaches(10018) })
	listing := s.Sh("nft -a list table inet weave-policy")

	s.StopAgent()
	s.StartAgent().AwaitPolicies(3)
	harness.Mentions(t, s.Sh("nft -a list table inet weave-policy"), strings.SplitN(listing, "\n", 2)[0]) // with the table's handle
	s.Sh("nft list table inet weave-policy >/run/saved; unshare --net nft -f /run/saved")

	s.Sh("nft flush set inet weave-policy %s", regexp.MustCompile(`set (ports-\w+)`).FindStringSubmatch(listing)[1])
	s.Eventually("the set is repaired", func() bool { return s.outsiderReaches(29996) })
}

// podWatches asks the API server. It has one itself.
func podWatches(c *harness.Cluster) (count int) {
	series := regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="pods".*verb="WATCH".*\} (\d+)$`)
	for _, match := range series.FindAllSubmatch(c.Do("GET", "/metrics", ""), -1) {
		some, _ := strconv.Atoi(string(match[1]))
		count += some
	}
	return count
}

func TestOtherNodesPodsAreWatchedOnlyWhenSomethingNeedsThem(t *testing.T) {
	c := harness.NewCluster(t)
	const ofServer = 1
	nodes := c.Join(2)
	m, other := nodes[0], nodes[1]
	far := other.RunPod(harness.PodWithRole("far", "none"))
	m.Eventually("the other node has summed up its Pods", func() bool {
		return strings.Contains(string(c.Do("GET", "/api/v1/nodes/"+other.Name, "")), "weave-cni.internal/pods")
	})
	other.StopAgent()
	wantWatches := func(cause string, change func()) {
		t.Helper()
		m.StopAgent()
		m.StartAgent().AwaitReady()
		m.Self().AwaitReach(far.Pod)
		m.Eventually("only the node's own Pods are watched", func() bool { return podWatches(c) == ofServer+1 })
		change()
		m.Eventually("others' Pods are watched for "+cause, func() bool { return podWatches(c) == ofServer+2 })
	}
	wantWatches("a question", func() { m.Weave("explain", "default/far", m.Addr, "80").Exits(0, "default/far (") })
	wantWatches("a policy", func() { c.ApplyPolicy("default", "friends", harness.FromFriends) })
	c.Do("DELETE", harness.PoliciesPath("default")+"/friends", "")
	wantWatches("a node that has been rolled back", func() {
		c.Do("PATCH", "/api/v1/nodes/"+other.Name+"/status", `[{"op": "add", "path": "/status/conditions", "value": [
			{"type": "NetworkUnavailable", "status": "False", "message": "weave-cni has joined this node to the pod network"}]}]`)
	})
}
