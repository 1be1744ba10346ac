//go:build e2e

package harness

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"weave-cni/internal/agent/datapath/vxlan"
)

// StartKubeProxy runs the real one on the member until the test ends.
func (m *Member) StartKubeProxy(flags ...string) {
	m.Write("/run/kube-proxy.conf", kubeconfig(m.APIAddress, "admin"))
	cmd := m.Command(kubernetesProgram(m.T, "kube-proxy"), append([]string{
		"--kubeconfig=/run/kube-proxy.conf", "--hostname-override=" + m.Name,
		"--conntrack-max-per-core=0", "--oom-score-adj=0", // it may change nothing that is machine-wide
	}, flags...)...)
	log, err := os.Create("/run/kube-proxy.log")
	m.Must(err)
	defer log.Close()
	cmd.Stderr = log
	m.Must(cmd.Start())
	m.T.Cleanup(func() {
		_ = cmd.Wait() // the test's context has killed it
		if m.T.Failed() {
			m.Enter()
			text, _ := os.ReadFile("/run/kube-proxy.log")
			m.T.Logf("kube-proxy on %s:\n%s", m.Name, text)
		}
	})
}

// A Service leads TCP and UDP port 53 of its addresses, and its NodePort, to one endpoint.
type Service struct {
	Addrs    []string
	NodePort int
}

// CreateService does what the controllers would for a Service whose endpoint is on the named node.
func (c *Cluster) CreateService(name, nodeName string, endpoint []netip.Addr, port int) Service {
	const services = "/api/v1/namespaces/default/services"
	const endpoints = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
	const ports = `[{"name": "udp", "protocol": "UDP", "port": %[1]d}, {"name": "tcp", "protocol": "TCP", "port": %[1]d}]`
	var created struct {
		Spec struct {
			ClusterIPs []string
			Ports      []struct{ NodePort int }
		}
	}
	answer := c.Do("POST", services, `{"metadata": {"name": %q}, "spec": {"type": "NodePort", "externalTrafficPolicy": "Local",
		"ipFamilyPolicy": "RequireDualStack", "ports": %s}}`, name, fmt.Sprintf(ports, 53))
	if err := json.Unmarshal(answer, &created); err != nil {
		c.T.Fatal(err)
	}
	c.T.Cleanup(func() {
		c.Do("DELETE", services+"/"+name, "")
		c.Do("DELETE", endpoints, "")
	})
	for _, addr := range endpoint {
		family := map[bool]string{true: "4", false: "6"}[addr.Is4()]
		c.Do("POST", endpoints, `{"metadata": {"name": "%s%s", "labels": {"kubernetes.io/service-name": %[1]q}}, "addressType": "IPv%[2]s",
			"endpoints": [{"addresses": [%q], "nodeName": %q}], "ports": %s}`, name, family, addr, nodeName, fmt.Sprintf(ports, port))
	}
	return Service{created.Spec.ClusterIPs, created.Spec.Ports[0].NodePort}
}

// SendIntoTunnel wraps an IPv4 packet as a node would for the named node's tunnel, and sends it to any address and port.
func (p *Pod) SendIntoTunnel(host any, port int, nodeName string, packet []byte) {
	conn, err := p.Dial("udp", host, port, Timeout)
	p.Node.Must(err)
	defer conn.Close()
	_, err = conn.Write(inVXLAN(nodeName, packet))
	p.Node.Must(err)
}

// VXLANPacket returns the IPv4 packet in which the member would send one to another's tunnel.
func (m *Member) VXLANPacket(to *Member, packet []byte) []byte {
	return udpPacket(netip.MustParseAddr(m.Addr), netip.MustParseAddr(to.Addr), VXLANPort, string(inVXLAN(to.Name, packet)))
}

// VXLANPort is the default one.
const VXLANPort = 6784

func inVXLAN(nodeName string, packet []byte) []byte {
	header := []byte{8, 0, 0, 0, 0, 6784 >> 8, 6784 & 0xff, 0}
	return slices.Concat(header, vxlan.MAC(nodeName), vxlan.MAC("another"), []byte{8, 0}, packet)
}
