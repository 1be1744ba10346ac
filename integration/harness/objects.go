//go:build e2e

package harness

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// Labels are an object's labels, or any other JSON object of strings.
type Labels = map[string]string

// A KubePod is a Pod, and once it has started its namespace.
type KubePod struct {
	*Pod
	Namespace, Name, NodeName, UID string
	Labels, Annotations            Labels
	Ports                          []ContainerPort
}

// ContainerPort is a port in a Pod's spec.
type ContainerPort struct {
	Name     string `json:"name,omitempty"`
	Number   int    `json:"containerPort"`
	HostPort int    `json:"hostPort,omitempty"`
	Protocol string `json:"protocol,omitempty"`
}

func (p KubePod) String() string { return p.Namespace + "/" + p.Name }

// PodsPath is the API's path for a namespace's Pods.
func PodsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

// PoliciesPath is the API's path for a namespace's NetworkPolicies.
func PoliciesPath(namespace string) string {
	return "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
}

// SetNamespace makes or relabels one. With no controllers, none can be deleted.
func (c *Cluster) SetNamespace(name string, l Labels) {
	if _, err := c.API.try("POST", "/api/v1/namespaces",
		fmt.Sprintf(`{"metadata": {"name": %q, "labels": %s}}`, name, ToJSON(l))); err != nil {
		c.Relabel("/api/v1/namespaces/"+name, l)
	}
}

// Relabel replaces the labels of the object at path.
func (c *Cluster) Relabel(path string, l Labels) {
	c.Do("PATCH", path, `[{"op": "add", "path": "/metadata/labels", "value": %s}]`, ToJSON(l))
}

func (p KubePod) manifest() string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod",
		"metadata": {"namespace": %q, "name": %q, "labels": %s, "annotations": %s}, "spec": {
		"nodeName": %q, "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
		"containers": [{"name": "main", "image": "localhost/busybox:lab", "command": ["sleep", "inf"], "ports": %s}]}}`,
		p.Namespace, p.Name, ToJSON(p.Labels), ToJSON(p.Annotations), p.NodeName, ToJSON(p.Ports))
}

// CreatePod creates the Pod object alone, and returns it with its UID.
func (c *Cluster) CreatePod(p KubePod) KubePod {
	var created struct{ Metadata struct{ UID string } }
	if err := json.Unmarshal(c.Do("POST", PodsPath(p.Namespace), "%s", p.manifest()), &created); err != nil {
		c.T.Fatal(err)
	}
	p.UID = created.Metadata.UID
	return p
}

// SetPodIPs writes a Pod's addresses to its status, as a kubelet does.
func (c *Cluster) SetPodIPs(namespace, name string, addrs []netip.Addr) {
	var ips []Labels
	for _, addr := range addrs {
		ips = append(ips, Labels{"ip": addr.String()})
	}
	c.Do("PATCH", PodsPath(namespace)+"/"+name+"/status",
		`[{"op": "add", "path": "/status/podIP", "value": %q}, {"op": "add", "path": "/status/podIPs", "value": %s}]`,
		addrs[0], ToJSON(ips))
}

// DeletePod deletes the Pod object alone, at once.
func (c *Cluster) DeletePod(p KubePod) {
	c.Do("DELETE", PodsPath(p.Namespace)+"/"+p.Name, `{"gracePeriodSeconds": 0}`)
}

// Args is the CNI_ARGS variable that a runtime sets for the Pod, with more appended.
func (p KubePod) Args(more string) string {
	return fmt.Sprintf("CNI_ARGS=K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_UID=%s;%s", p.Namespace, p.Name, p.UID, more)
}

// RunPod does what a scheduler and a kubelet would.
func (m *Member) RunPod(p KubePod) KubePod {
	p.NodeName = m.Name
	p = m.Cluster.CreatePod(p)
	p.Pod = m.AddPod(p.Args(""))
	m.Cluster.SetPodIPs(p.Namespace, p.Name, p.Addrs)
	m.Self().AwaitReach(p.Pod)
	return p
}

// PolicyManifest wraps a spec in a NetworkPolicy object.
func PolicyManifest(namespace, name, spec string) string {
	return fmt.Sprintf(
		`{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": %q, "name": %q}, "spec": %s}`,
		namespace, name, spec)
}

// ApplyPolicy creates or replaces a NetworkPolicy.
func (c *Cluster) ApplyPolicy(namespace, name, spec string) {
	c.T.Helper()
	if _, err := c.API.try("PUT", PoliciesPath(namespace)+"/"+name, PolicyManifest(namespace, name, spec)); err != nil {
		c.Do("POST", PoliciesPath(namespace), "%s", PolicyManifest(namespace, name, spec))
	}
}

// AwaitPolicies waits until the agent enforces so many policies and holds no pod back.
func (n *Node) AwaitPolicies(count int) {
	n.T.Helper()
	n.Eventually(fmt.Sprint(count, " policies are in force"), func() bool {
		r := n.Report()
		return r.Ready && r.Policy.Cluster == count && len(r.Policy.Held) == 0
	})
}

// OldPod is one that Weave Net attached.
func (m *Member) OldPod(name, addr string) *Pod {
	p := m.NewPod()
	p.Addrs = []netip.Addr{netip.MustParseAddr(addr)}
	m.Sh(`ip link add vethwepl%s master weave up type veth peer name eth0 netns %s
		ip -n %[2]s address add %[3]s/12 dev eth0; ip -n %[2]s link set eth0 up`, name, p.Name, addr)
	m.Cluster.CreatePod(KubePod{Namespace: "default", Name: name, NodeName: m.Name})
	m.Cluster.SetPodIPs("default", name, p.Addrs)
	return p
}

// OnNode returns a copy of the Pod that is bound to the node.
func OnNode(nodeName string, p KubePod) *KubePod {
	p.NodeName = nodeName
	return &p
}

// CreateBlock claims a block of the default range for a node.
func (c *Cluster) CreateBlock(node string, block netip.Prefix) {
	c.Do("POST", BlocksPath, `{"apiVersion": "weave-cni.internal/v1", "kind": "AddressBlock", "metadata": {"name": %q},
		"spec": {"cidr": %q, "node": %q, "range": "10.32.0.0/12"}}`, strings.NewReplacer(".", "-", "/", "-").
		Replace(block.String()), block, node)
}

// Two policy specs, and how long to listen before concluding that a packet was dropped.
const (
	DenyAll     = `{"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}`
	FromFriends = `{"podSelector": {"matchLabels": {"role": "server"}},
		"ingress": [{"from": [{"podSelector": {"matchLabels": {"role": "friend"}}}]}]}`
	QuietPeriod = 300 * time.Millisecond
)

// PodWithRole describes a Pod in the default namespace with the label "role".
func PodWithRole(name, value string) KubePod {
	return KubePod{Namespace: "default", Name: name, Labels: Labels{"role": value}}
}
