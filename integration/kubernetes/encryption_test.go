//go:build e2e

package kubernetes

import (
	"fmt"
	"slices"
	"testing"

	"weave-cni/integration/harness"
	"weave-cni/internal/api"
)

// It follows docs/encryption.md, under the admission policy.
func TestEncryptionGoesOnByRollingUpdateUnderKubeProxy(t *testing.T) {
	l := harness.NewLab(t, "")
	l.Kubectl("apply -f %s/deploy/admission-policy.yaml", harness.Checkout)
	l.Deploy(nil)
	client := harness.OnNode("node3", harness.PodWithRole("client", "none"))
	server := harness.OnNode("node2", harness.PodWithRole("server", "server"))
	l.StartPods(client, server)
	service := l.Expose("default", "web", "server",
		fmt.Sprintf(`"type": "NodePort", "ports": [{"port": %d, "targetPort": 8080, "nodePort": %[1]d}]`, harness.NodePort))
	client.AwaitReach(server.Pod)
	wire := l.Outside.Capture()
	flows := client.Node.NewFlows().AddEveryKind(client.Pod, server.Pod)
	flows.AddNodePort(l.Outside, server.Pod, "172.30.0.1").AddNodePort(client.Pod, server.Pod, service[0])
	flows.Await("before encryption")
	harness.Mentions(t, wire.Clear(), "vxlan")

	roll := func(change string) {
		l.Kubectl("set env -n kube-system daemonset/weave-net %s", change)
		l.Kubectl("rollout status -n kube-system daemonset/weave-net --timeout 3m")
		for name, n := range l.Nodes {
			l.Eventually(name+" has encrypted connections", func() bool {
				peers := n.Report().Peers
				return len(peers) == 2 && !slices.ContainsFunc(peers, func(p api.Peer) bool {
					return p.State != api.Established || p.Describe() != harness.Encrypted
				})
			})
		}
		flows.Await("after " + change)
	}
	l.Kubectl(`create secret generic -n kube-system weave-passwd --from-literal 'weave-passwd=correct horse
'`)
	roll(harness.Optional)
	wire.Clear()
	roll("WEAVE_ENCRYPTION=required")
	wire.WantSecret("while encryption became required")
	l.AwaitWeave("node1", "status", "Encryption: enabled")
	output, err := l.Weave("node1", "doctor")
	harness.Mentions(t, fmt.Sprint(output, err), "wireguard-go", "Pods can start and reach the network.<nil>")
	harness.Omits(t, output, "admission-policy")
	report, _ := l.Weave("node1", "report")
	logs, objects := l.Kubectl("logs -n kube-system -l name=weave-net --tail -1"), l.Kubectl("get nodes,events,daemonsets -A -o json")
	harness.Omits(t, report+logs+objects, "correct horse")
}
