//go:build e2e

package integration

import (
	"encoding/json"
	"fmt"
	"net/netip"
)

type labels = map[string]string

// A kubePod is a Pod, and once it has started its namespace.
type kubePod struct {
	*pod
	Namespace, Name, Node, UID string
	Labels                     labels
	Ports                      []containerPort
}

type containerPort struct {
	Name     string `json:"name,omitempty"`
	Number   int    `json:"containerPort"`
	HostPort int    `json:"hostPort,omitempty"`
	Protocol string `json:"protocol,omitempty"`
}

func (p kubePod) String() string { return p.Namespace + "/" + p.Name }

func podsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

func policiesPath(namespace string) string {
	return "/apis/networking.k8s.io/v1/namespaces/" + namespace + "/networkpolicies"
}

// setNamespace makes or relabels one. With no controllers, none can be deleted.
func (c *cluster) setNamespace(name string, l labels) {
	if _, err := c.api.try("POST", "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q, "labels": %s}}`, name, toJSON(l))); err != nil {
		c.relabel("/api/v1/namespaces/"+name, l)
	}
}

func (c *cluster) relabel(path string, l labels) {
	c.do("PATCH", path, `[{"op": "add", "path": "/metadata/labels", "value": %s}]`, toJSON(l))
}

func (p kubePod) manifest() string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": %q, "name": %q, "labels": %s}, "spec": {
		"nodeName": %q, "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
		"containers": [{"name": "main", "image": "localhost/busybox:lab", "command": ["sleep", "inf"], "ports": %s}]}}`,
		p.Namespace, p.Name, toJSON(p.Labels), p.Node, toJSON(p.Ports))
}

func (c *cluster) createPod(p kubePod) kubePod {
	var created struct{ Metadata struct{ UID string } }
	if err := json.Unmarshal(c.do("POST", podsPath(p.Namespace), "%s", p.manifest()), &created); err != nil {
		c.t.Fatal(err)
	}
	p.UID = created.Metadata.UID
	return p
}

func (c *cluster) setPodIPs(namespace, name string, addrs []netip.Addr) {
	var ips []labels
	for _, addr := range addrs {
		ips = append(ips, labels{"ip": addr.String()})
	}
	c.do("PATCH", podsPath(namespace)+"/"+name+"/status",
		`[{"op": "add", "path": "/status/podIP", "value": %q}, {"op": "add", "path": "/status/podIPs", "value": %s}]`, addrs[0], toJSON(ips))
}

func (c *cluster) deletePod(p kubePod) {
	c.do("DELETE", podsPath(p.Namespace)+"/"+p.Name, `{"gracePeriodSeconds": 0}`)
}

func (p kubePod) args(more string) string {
	return fmt.Sprintf("CNI_ARGS=K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_UID=%s;%s", p.Namespace, p.Name, p.UID, more)
}

// run does what a scheduler and a kubelet would.
func (m *member) run(p kubePod) kubePod {
	p.Node = m.name
	p = m.c.createPod(p)
	p.pod = m.add(p.args(""))
	m.c.setPodIPs(p.Namespace, p.Name, p.addrs)
	m.self().awaitReach(p.pod)
	return p
}

func policyManifest(namespace, name, spec string) string {
	return fmt.Sprintf(`{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": %q, "name": %q}, "spec": %s}`, namespace, name, spec)
}

func (c *cluster) applyPolicy(namespace, name, spec string) {
	c.t.Helper()
	if _, err := c.api.try("PUT", policiesPath(namespace)+"/"+name, policyManifest(namespace, name, spec)); err != nil {
		c.do("POST", policiesPath(namespace), "%s", policyManifest(namespace, name, spec))
	}
}

func (n *node) awaitPolicies(count int) {
	n.t.Helper()
	n.eventually(fmt.Sprint(count, " policies are in force"), func() bool {
		r := n.report()
		return r.Ready && r.Policy.Cluster == count && len(r.Policy.Held) == 0
	})
}
