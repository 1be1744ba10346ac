//go:build e2e

package integration

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A lab is a real Kubernetes of three nodes, from lab/kube-lab, with the image loaded.
type lab struct {
	t       *testing.T
	command string
	nodes   map[string]*node
	outside *pod
}

func newLab(t *testing.T, env string) *lab {
	kubernetesProgram(t, "kubelet")
	if _, err := trySwitch("", "test -d /sys/fs/cgroup/memory && test -f %s/dist/weave-cni.tar", checkout); err != nil {
		lacks(t, "cgroup v1 or the hybrid layout, or the image that make e2e builds")
	}
	l := &lab{t: t, nodes: map[string]*node{}, command: fmt.Sprintf("%s KUBE_LAB_STATE=%s/lab %s/integration/lab/kube-lab", env, scratch, checkout)}
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := trySwitch("", "%[1]s kubectl get nodes,pods,events -A -o wide; %[1]s kubectl logs -n kube-system -l name=weave-net --prefix --tail 40", l.command)
			t.Log(output)
		}
		l.run("down")
	})
	l.run("up 3")
	l.run("load %s/dist/weave-cni.tar", checkout)
	for _, name := range []string{"node1", "node2", "node3"} {
		l.nodes[name] = l.enter(name)
	}
	l.outside = l.enter("outside").self()
	return l
}

func (l *lab) run(format string, args ...any) string {
	l.t.Helper()
	return switchSh(l.t, "%s %s", l.command, fmt.Sprintf(format, args...))
}

func (l *lab) kubectl(format string, args ...any) string {
	l.t.Helper()
	return l.run("kubectl "+format, args...)
}

func (l *lab) apply(manifests ...string) {
	l.t.Helper()
	if output, err := trySwitch(strings.Join(manifests, "\n"), "%s kubectl apply -f -", l.command); err != nil {
		l.t.Fatalf("%v: %s", err, output)
	}
}

// enter gives a lab's node the methods of a bare one.
func (l *lab) enter(name string) *node {
	n, pid := &node{t: l.t, env: []string{"PATH=/usr/sbin:/usr/bin"}}, l.run("pid %s", name)
	onSwitch(func() { n.net, n.mnt = n.open("/proc/"+pid+"/ns/net"), n.open("/proc/"+pid+"/ns/mnt") })
	l.t.Cleanup(func() { _, _ = unix.Close(n.net), unix.Close(n.mnt) })
	return n
}

func (l *lab) eventually(what string, holds func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(2 * patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// deploy applies the shipped manifest. Variables go in by a kustomization, as a user would add them.
func (l *lab) deploy(env labels) {
	if len(env) == 0 {
		l.kubectl("apply -f %s/deploy/weave-net.yaml", checkout)
	} else {
		var patch []any
		for name, value := range env {
			patch = append(patch, setting(containerPath+"/env/-", labels{"name": name, "value": value}))
		}
		l.applyPatched(checkout, patch...)
	}
	l.awaitNodes()
}

// containerPath leads to the agent's container in the DaemonSet.
const containerPath = "/spec/template/spec/containers/0"

// setting is one step of a JSON patch.
func setting(path string, value any) any {
	return map[string]any{"op": "add", "path": path, "value": value}
}

// applyPatched applies a source tree's manifest, with a patch to its DaemonSet.
func (l *lab) applyPatched(tree string, patch ...any) {
	dir := switchSh(l.t, "d=$(mktemp -d -p %s); cp -R %s/deploy $d; echo $d", scratch, tree)
	overlay := map[string]any{
		"resources": []string{"deploy"},
		"patches":   []any{map[string]any{"target": labels{"kind": "DaemonSet"}, "patch": toJSON(patch)}},
	}
	onSwitch(func() { _ = os.WriteFile(dir+"/kustomization.yaml", []byte(toJSON(overlay)), 0o600) }) // kubectl says if it is missing
	l.kubectl("apply -k %s", dir)
}

func (l *lab) awaitNodes() {
	l.kubectl("wait node --all --for condition=Ready --timeout 2m")
	l.kubectl("wait node --all --for condition=NetworkUnavailable=False --timeout 2m")
}

// weave runs the operator's tool as Weave Net's users do.
func (l *lab) weave(nodeName, args string) (string, error) {
	agent := l.kubectl("get pod -n kube-system -l name=weave-net --field-selector spec.nodeName=%s -o name", nodeName)
	return trySwitch("", "%s kubectl exec -n kube-system %s -c weave -- /home/weave/weave --local %s", l.command, agent, args)
}

func (l *lab) awaitWeave(nodeName, args string, words ...string) {
	l.t.Helper()
	var output string
	defer func() {
		if l.t.Failed() {
			l.t.Log(output)
		}
	}()
	l.eventually(fmt.Sprintf("weave %s on %s says %q", args, nodeName, words), func() bool {
		output, _ = l.weave(nodeName, args)
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(output, word) })
	})
}

// start has the kubelets run the pods. The tests then open their sockets in the pods' namespaces.
func (l *lab) start(pods ...*kubePod) {
	var manifests []string
	for _, p := range pods {
		manifests = append(manifests, p.manifest())
	}
	l.apply(manifests...)
	for _, p := range pods {
		l.find(p)
	}
}

func (l *lab) find(p *kubePod) {
	n := l.nodes[p.Node]
	l.eventually(p.String()+" runs", func() bool {
		var addrs []netip.Addr
		for text := range strings.FieldsSeq(l.kubectl("get pod -n %s %s -o 'jsonpath={.status.podIPs[*].ip}'", p.Namespace, p.Name)) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		if len(addrs) == 0 {
			return false
		}
		sandbox := n.sh(`for ns in $(ls /run/netns); do nsenter --net=/run/netns/$ns ip -o address | grep -q ' %s/' && echo $ns; done; true`, addrs[0])
		p.pod = &pod{n: n, name: sandbox, addrs: addrs}
		return sandbox != ""
	})
}

// expose makes a UDP Service for port 53 of the pods with a role, and returns its addresses.
func (l *lab) expose(namespace, name, role, more string) []string {
	l.apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": %q, "name": %q},
		"spec": {"selector": {"role": %q}, "ipFamilyPolicy": "PreferDualStack", %s}}`, namespace, name, role, more))
	return strings.Fields(l.kubectl("get service -n %s %s -o 'jsonpath={.spec.clusterIPs[*]}'", namespace, name))
}

// awaitPort waits for kube-proxy, and returns the source that the server sees.
func (p *pod) awaitPort(server *pod, dst string) (source string) {
	p.n.t.Helper()
	p.n.eventually("a packet reaches "+dst, func() bool {
		addr, err := p.send(server, 53, dst, 100*time.Millisecond)
		source = addr.String()
		return err == nil
	})
	return source
}
