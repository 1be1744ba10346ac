//go:build e2e

package kubernetes

import (
	"fmt"
	"strings"

	"weave-cni/integration/harness"
	"weave-cni/internal/api"
)

// checkExplain holds explain's answers to real packets for x/b, which is on node2 and admits only the namespace y.
func checkExplain(l *harness.Lab, grid []*harness.KubePod, clusterIP string) {
	const hostPort, nodePort = "172.30.0.2#5354", "172.30.0.%d#30055"
	clients := map[string]*harness.Pod{harness.Switch4: l.Outside, "172.30.0.3": l.Nodes["node3"].Self()}
	for _, p := range grid {
		clients[p.String()] = p.Pod
	}
	// agree sends to dst, and asks about that and about each of its other names.
	agree := func(allowed bool, from, dst string, names ...string) {
		l.T.Helper()
		if allowed {
			clients[from].AwaitPort(grid[1].Pod, dst)
		} else if _, err := clients[from].Exchange(grid[1].Pod, 53, dst, harness.QuietPeriod); err == nil {
			l.T.Fatalf("%s reaches x/b at %s", from, dst)
		}
		addr, port, _ := strings.Cut(dst, "#")
		for _, to := range append(names, addr) {
			l.Nodes["node1"].Enter()
			e, err := api.Explain(from, to, port+"/UDP")
			l.Nodes["node1"].Must(err)
			answer := strings.Join(e.Lines(), "\n")
			if e.Allowed != allowed {
				l.T.Fatalf("whether %s reaches %s is %t, but explain says\n%s", from, dst, allowed, answer)
			}
			harness.Mentions(l.T, answer, fmt.Sprintf("endpoint x/b (%s), port 53\n", grid[1].Addrs[0]))
		}
	}
	// On node1 are x/a, y/c and z/b; on node2 y/a and z/c; on node3 y/b and z/a.
	agree(true, "y/b", clusterIP, "svc/x/b", "b.x.svc.cluster.local")
	agree(false, "z/a", clusterIP, "svc/x/b", "b.x.svc.cluster.local")
	agree(true, "y/a", fmt.Sprintf(nodePort, 2))
	agree(false, "z/c", fmt.Sprintf(nodePort, 2))
	agree(true, "y/a", hostPort)
	agree(false, "z/c", hostPort)
	// Masquerading hides a client that the selector would match.
	agree(false, "y/b", fmt.Sprintf(nodePort, 3))
	agree(false, "y/c", hostPort)
	output, err := l.Weave("node3", "explain z/a svc/x/b 53/udp")
	harness.Mentions(l.T, fmt.Sprint(output, err), "denied: z/a", "endpoint x/b", "no rule matches in x/deny, x/rule", "exit status 1")

	// Admit node1, and of node3 only the gateway. Let z/b send only to pods.
	const nodes = `{"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "172.30.0.1/32"}}, {"ipBlock": {"cidr": "%s/32"}}]}]}`
	const toPods = `{"podSelector": {"matchLabels": {"role": "b"}}, "egress": [{"to": [{"namespaceSelector": {}}]}], "ingress": [{}]}`
	l.Apply(harness.PolicyManifest("x", "extra", fmt.Sprintf(nodes, l.Nodes["node3"].Report().Ranges[0].Gateway)),
		harness.PolicyManifest("z", "extra", toPods))
	for _, n := range l.Nodes {
		n.AwaitPolicies(4)
	}
	agree(true, "z/a", fmt.Sprintf(nodePort, 3))
	agree(false, "z/a", fmt.Sprintf(nodePort, 2)) // from node3's own address
	agree(true, harness.Switch4, fmt.Sprintf(nodePort, 3))
	agree(false, harness.Switch4, fmt.Sprintf(nodePort, 2))
	agree(true, "172.30.0.3", clusterIP)
	agree(false, "172.30.0.3", hostPort)
	agree(true, "y/c", hostPort)
	agree(false, "z/b", hostPort) // its node sees a node as the destination
	agree(true, "z/b", fmt.Sprintf(nodePort, 1))
	l.Kubectl("delete networkpolicy -A --field-selector metadata.name=extra")
}
