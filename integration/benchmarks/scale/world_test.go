//go:build e2e

package scale

import (
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/integration/benchmarks/scale/fakeapi"
	"weave-cni/integration/harness"
	"weave-cni/internal/api/crd"
)

const (
	maxNodes          = 5000 // Kubernetes' own limit, as are the 150,000 Pods that they run
	podsPerNode       = 30
	appsPerNamespace  = 5
	namespacesPerTeam = 10
	blockSize         = 64
	realNode          = "self"
)

// A world is the contents of a cluster. Node 0 is the real one; the others have two blocks each, and no machine.
type world struct {
	nodes, namespaces int
	policies          bool // two for each namespace
	firstRelease      bool // the other Nodes run it
}

// sized has 1,000 namespaces for 5,000 Nodes.
func sized(nodes int) world { return world{nodes: nodes, namespaces: nodes / 5} }

func (w world) withPolicies() world {
	w.policies = true
	return w
}

func (w world) String() string {
	policies := 0
	if w.policies {
		policies = 2 * w.namespaces
	}
	return fmt.Sprintf("nodes=%d/policies=%d", w.nodes, policies)
}

func namespace(i int) string { return fmt.Sprintf("ns-%03d", i) }

func team(namespace int) string { return fmt.Sprint("team-", namespace/namespacesPerTeam) }

// The namespaces have these uses, in this order. Local pods' policies select none of those that churn.

func (w world) localNamespace(pod int) int { return pod * w.namespaces / 100 }
func (w world) clientNamespace() int       { return w.namespaces * 31 / 100 }
func (w world) serverNamespace() int       { return w.clientNamespace() + 1 }
func (w world) monitoringNamespace() int   { return w.namespaces * 40 / 100 }
func (w world) dnsNamespace() int          { return w.monitoringNamespace() + 1 }
func (w world) ingressNamespace() int      { return w.monitoringNamespace() + 2 }

func (w world) churnNamespace(pod int) int {
	first := max(w.namespaces/2, w.ingressNamespace()+1)
	return first + pod%(w.namespaces-first)
}

func nodeAddr(node int) string { return fmt.Sprintf("172.20.%d.%d", node/250, node%250+1) }

func nodeName(node int) string {
	return fmt.Sprintf("ip-172-20-%d-%d.ec2.internal", node/250, node%250+1)
}

// podAddr returns a place in a node's two blocks. Real blocks are scattered over the range, so these are.
func podAddr(node, place int) netip.Addr {
	const blocks, prime = 1 << 14, 7919
	offset := (2*node+place/blockSize)*prime%blocks*blockSize + place%blockSize
	return netip.AddrFrom4([4]byte{10, byte(32 + offset>>16), byte(offset >> 8), byte(offset)})
}

// farNode deals Pods out to the other Nodes, and says how many that Node has had before.
func (w world) farNode(pod int) (node, earlier int) { return 1 + pod%(w.nodes-1), pod / (w.nodes - 1) }

func (w world) populate(server *fakeapi.Server) {
	server.Put("nodes", newNode(realNode, harness.Node4))
	for i := 1; i < w.nodes; i++ {
		n := newNode(nodeName(i), nodeAddr(i))
		blocks := []netip.Prefix{netip.PrefixFrom(podAddr(i, 0), 26), netip.PrefixFrom(podAddr(i, blockSize), 26)}
		publish(n, blocks, w.firstRelease)
		server.Put("nodes", n)
		for _, block := range blocks {
			server.Put(crd.AddressBlocks, newBlock(block, n.Name))
		}
		if !w.firstRelease {
			server.Put(crd.MulticastReports, newMulticastReport(n.Name))
		}
	}
	for i := range w.namespaces {
		server.Put("namespaces", newNamespace(namespace(i), team(i)))
		if w.policies {
			w.putPolicies(server, i)
		}
	}
	for i := range w.nodes * podsPerNode {
		node, earlier := w.farNode(i)
		p := newPod(namespace(i%w.namespaces), i/w.namespaces%appsPerNamespace, i, nodeName(node))
		setRunning(p, podAddr(node, 2+earlier))
		server.Put("pods", p)
	}
}

// putPolicies has a namespace allow itself, its team, DNS, monitoring, an ingress controller and the internet.
func (w world) putPolicies(server *fakeapi.Server, i int) {
	ownTeam := fmt.Sprintf(`"namespaceSelector": {"matchLabels": {"team": %q}}`, team(i))
	server.Put("networkpolicies", newPolicy(namespace(i), "baseline", `{"policyTypes": ["Ingress", "Egress"],
		"ingress": [{"from": [{"podSelector": {}}]}, {"from": [%s], "ports": [{"port": "metrics"}]}],
		"egress": [{"to": [{"podSelector": {}}, {%s}]}, {"to": [%s], "ports": [{"protocol": "UDP", "port": 53}, {"port": 53}]},
			{"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]}}],
			"ports": [{"port": 443}]}]}`,
		inNamespace(namespace(w.monitoringNamespace())), ownTeam, inNamespace(namespace(w.dnsNamespace()))))
	server.Put("networkpolicies", newPolicy(namespace(i), "app", `{"podSelector": {"matchLabels": {"app": "app-0"}},
		"policyTypes": ["Ingress"],
		"ingress": [{"from": [{%s, "podSelector": {"matchLabels": {"app": "app-1"}}}, %s], "ports": [{"port": 8080}]}]}`,
		ownTeam, inNamespace(namespace(w.ingressNamespace()))))
}

// churn makes 50 changes a second to other nodes' Pods: ten are created, bound, given an address and ready, and ten older ones deleted.
func (w world) churn(server *fakeapi.Server) (stop func()) {
	const firstSerial, alive = 1_000_000, 10
	quit := make(chan struct{})
	go func() {
		ticker := time.NewTicker(time.Second / 50)
		defer ticker.Stop()
		var pods []*corev1.Pod
		for step := 0; ; step++ {
			select {
			case <-quit:
				return
			case <-ticker.C:
			}
			serial := firstSerial + step/5
			node, earlier := w.farNode(serial)
			if step%5 == 0 {
				pods = append(pods, newPod(namespace(w.churnNamespace(serial)), serial/w.namespaces%appsPerNamespace, serial, ""))
			}
			newest := pods[len(pods)-1]
			switch step % 5 {
			case 1:
				newest.Spec.NodeName = nodeName(node)
			case 2:
				setRunning(newest, podAddr(node, blockSize+2+earlier%60))
			case 4:
				if len(pods) > alive {
					server.Delete("pods", pods[0])
					pods = pods[1:]
				}
				continue
			}
			server.Put("pods", newest)
		}
	}()
	return func() { quit <- struct{}{} }
}
