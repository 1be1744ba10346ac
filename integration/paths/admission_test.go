//go:build e2e

package paths

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestTheAdmissionPolicyHoldsEachAgentToItsOwnNode(t *testing.T) {
	c := harness.NewCluster(t, "WEAVE_BLOCK_GRACE=1s", harness.DualRange)
	c.ApplyPolicy("default", "friends", harness.FromFriends)
	first := plugIn(c).UsePodToken().StartAgent(harness.Password, harness.Optional).AwaitReady()
	const advice = "kubectl apply -f deploy/admission-policy.yaml"
	first.Weave("doctor").Exits(0, advice)
	manifest := harness.Checkout + "/deploy/admission-policy.yaml"
	c.API.Kubectl(t, "apply -f "+manifest)
	t.Cleanup(func() { c.API.Kubectl(t, "delete -f "+manifest) })
	first.Eventually("the doctor sees the policy", func() bool { return !strings.Contains(first.Weave("doctor").Stdout, advice) })

	current, released := plugIn(c).UsePodToken(), plugIn(c).UsePodToken()
	released.Programs = harness.ReleasedDir()
	c.AwaitMesh(first, current.StartAgent(harness.Password, harness.Optional), released.StartAgent())
	for _, m := range c.Members {
		m.AwaitCondition("False WeaveIsUp")
	}
	first.AwaitPath(current, harness.Encrypted)
	pod := c.CreatePod(*harness.OnNode(current.Name, harness.PodWithRole("young", "none")))
	current.AddPod(pod.Args(""))
	current.Eventually("it has reported the pod", func() bool {
		return strings.Contains(c.API.Kubectl(t, "get addressreports -o json"), pod.UID)
	})
	c.CreateNode("gone", "172.30.0.99")
	c.CreateBlock("gone", netip.MustParsePrefix("10.33.0.0/26"))
	blockOf := func(node string) string {
		return harness.BlocksPath + "/" + strings.NewReplacer(".", "-", "/", "-").Replace(firstIPv4(c.Blocks()[node]).String())
	}

	const own, theirs = "/api/v1/nodes/node1/status", "/api/v1/nodes/node2/status"
	const reports, events = "/apis/weave-cni.internal/v1/addressreports", "/api/v1/namespaces/kube-system/events"
	add := func(path, value string) string {
		return fmt.Sprintf(`[{"op": "add", "path": %q, "value": %s}]`, path, value)
	}
	object := func(kind, name, more string) string {
		return fmt.Sprintf(`{"apiVersion": "weave-cni.internal/v1", "kind": %q, "metadata": {"name": %q}%s}`, kind, name, more)
	}
	claim := func(node string) string {
		return object("AddressBlock", "10-34-0-0-26", `, "spec": {"cidr": "10.34.0.0/26", "range": "10.32.0.0/12", "node": "`+node+`"}`)
	}
	refusal := func(node string) string {
		return fmt.Sprintf(`{"metadata": {"name": "e"}, "reason": "PolicyTooLarge", "reportingInstance": %q,
			"involvedObject": {"kind": "NetworkPolicy", "name": "p", "namespace": "kube-system"}}`, node)
	}
	event := func(kind, name string) string {
		return fmt.Sprintf(`{"metadata": {"name": "e"}, "involvedObject": {"kind": %q, "name": %q, "namespace": "kube-system"}}`,
			kind, name)
	}
	key := add("/metadata/annotations/weave-cni.internal~1encryption", `"{}"`)
	for _, r := range []struct{ method, path, body, refusal string }{
		{"PATCH", own, key, ""},
		{"PATCH", theirs, key, "may write only its own objects"},
		{"PATCH", own, add("/metadata/labels", `{"weave-cni.internal/relay": "true"}`), "labels"},
		{"PATCH", own, add("/metadata/finalizers", `["example.com/keep"]`), "finalizers"},
		{"PATCH", own, add("/metadata/annotations/other", `"x"`), "only the annotations under"},
		{"PATCH", own, add("/status/addresses/0/address", `"172.30.0.2"`), "nothing in its Node's status"},
		{"PATCH", own, `[{"op": "remove", "path": "/status/addresses"}]`, "nothing in its Node's status"},
		{"PATCH", own, add("/status/conditions/-", `{"type": "Ready", "status": "True"}`), "nothing in its Node's status"},
		{"POST", harness.BlocksPath, claim("node1"), ""},
		{"POST", harness.BlocksPath, claim("node2"), "may write only its own objects"},
		{"DELETE", blockOf("node1"), "", ""},
		{"DELETE", blockOf("node2"), "", "only the weave-net agent of node2"},
		{"DELETE", blockOf("gone"), "", "only the weave-net agent of gone"},
		{"POST", reports, object("AddressReport", "gone", ""), "may write only its own objects"},
		{"PATCH", reports + "/node2", add("/spec", "{}"), "may write only its own objects"},
		{"POST", harness.MulticastReportsPath, object("MulticastReport", "gone", ""), "may write only its own objects"},
		{"POST", events, event("Node", "node1"), ""},
		{"POST", events, event("Node", "node2"), "may write only its own objects"},
		{"POST", events, refusal("node1"), ""},
		{"POST", events, refusal("node2"), "may write only its own objects"},
		{"POST", events, event("Pod", "node1"), "may write only its own objects"},
	} {
		_, err := c.API.TryAs(first.Token, r.method, r.path+"?dryRun=All", r.body)
		if got := fmt.Sprint(err); (err == nil) != (r.refusal == "") || !strings.Contains(got, r.refusal) {
			t.Errorf("%s %s %s: got %s, want %q", r.method, r.path, r.body, got, r.refusal)
		}
	}
	unbound := c.API.Kubectl(t, "create token -n kube-system weave-net")
	_, err := c.API.TryAs(unbound, "PATCH", own+"?dryRun=All", key)
	harness.Mentions(t, fmt.Sprint(err), "token must be that of a pod")

	c.Do("DELETE", "/api/v1/nodes/gone", "")
	first.Eventually("a deleted Node's block is freed", func() bool { return len(c.Blocks()["gone"]) == 0 })
	for _, m := range c.Members {
		harness.Omits(t, m.Log(), "ValidatingAdmissionPolicy")
	}
}

func firstIPv4(blocks []netip.Prefix) netip.Prefix {
	return blocks[slices.IndexFunc(blocks, func(b netip.Prefix) bool { return b.Addr().Is4() })]
}
