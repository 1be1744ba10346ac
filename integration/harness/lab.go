//go:build e2e

package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Lab is a real Kubernetes of three nodes, from lab/kube-lab, with the image loaded.
type Lab struct {
	T       *testing.T
	command string
	Nodes   map[string]*Node
	Outside *Pod
}

// NewLab starts a lab with no network plugin, and takes it down when the test ends. env is variables for kube-lab.
func NewLab(t *testing.T, env string) *Lab {
	kubernetesProgram(t, "kubelet")
	if _, err := trySwitch("", "test -f %s/dist/weave-cni.tar", Checkout); err != nil {
		Lacks(t, "the image that make e2e builds")
	}
	l := &Lab{
		T: t, Nodes: map[string]*Node{}, command: fmt.Sprintf("%s KUBE_LAB_STATE=%s/lab %s/integration/lab/kube-lab",
			env, Scratch, Checkout),
	}
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := trySwitch("",
				`%[1]s kubectl get nodes,pods,events -A -o wide
				%[1]s kubectl logs -n kube-system -l 'name in (weave-net,weave-net-migration)' --prefix --tail -1 |
					awk '!/blocked by Weave NPC/ || ++denials <= 20'`,
				l.command)
			t.Log(output)
		}
		l.Run("down")
	})
	l.Run("up 3")
	l.Run("load %s/dist/weave-cni.tar", Checkout)
	for _, name := range []string{"node1", "node2", "node3"} {
		l.Nodes[name] = l.Enter(name)
	}
	l.Outside = l.Enter("outside").Self()
	return l
}

// Run runs a kube-lab command that must succeed.
func (l *Lab) Run(format string, args ...any) string {
	l.T.Helper()
	return SwitchSh(l.T, "%s %s", l.command, fmt.Sprintf(format, args...))
}

// Try runs a kube-lab command that may fail.
func (l *Lab) Try(format string, args ...any) (string, error) {
	return trySwitch("", "%s %s", l.command, fmt.Sprintf(format, args...))
}

// Kubectl runs a kubectl command that must succeed.
func (l *Lab) Kubectl(format string, args ...any) string {
	l.T.Helper()
	return l.Run("kubectl "+format, args...)
}

// Apply gives the manifests to kubectl apply.
func (l *Lab) Apply(manifests ...string) {
	l.T.Helper()
	if output, err := trySwitch(strings.Join(manifests, "\n"), "%s kubectl apply -f -", l.command); err != nil {
		l.T.Fatalf("%v: %s", err, output)
	}
}

// Enter gives a lab's node the methods of a bare one.
func (l *Lab) Enter(name string) *Node {
	n, pid := &Node{T: l.T, Env: []string{"PATH=/usr/sbin:/usr/bin"}}, l.Run("pid %s", name)
	onSwitch(func() { n.Net, n.mnt = n.open("/proc/"+pid+"/ns/net"), n.open("/proc/"+pid+"/ns/mnt") })
	l.T.Cleanup(func() { _, _ = unix.Close(n.Net), unix.Close(n.mnt) })
	return n
}

// Eventually is Node.Eventually with a longer timeout and a slower poll.
func (l *Lab) Eventually(what string, holds func() bool) {
	l.T.Helper()
	for deadline := time.Now().Add(2 * Timeout); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Deploy applies the shipped manifest. Variables go in by a kustomization, as a user would add them.
func (l *Lab) Deploy(env Labels) {
	if len(env) == 0 {
		l.Kubectl("apply -f %s/deploy/weave-net.yaml", Checkout)
	} else {
		var patch []any
		for name, value := range env {
			patch = append(patch, JSONPatch(ContainerPath+"/env/-", Labels{"name": name, "value": value}))
		}
		l.ApplyPatched(Checkout, patch...)
	}
	l.AwaitNodes()
}

// ContainerPath leads to the agent's container in the DaemonSet.
const ContainerPath = "/spec/template/spec/containers/0"

// JSONPatch is one step of a JSON patch.
func JSONPatch(path string, value any) any {
	return map[string]any{"op": "add", "path": path, "value": value}
}

// ApplyPatched applies a source tree's manifest, with a patch to its DaemonSet.
func (l *Lab) ApplyPatched(tree string, patch ...any) {
	dir := SwitchSh(l.T, "d=$(mktemp -d -p %s); cp -R %s/deploy $d; echo $d", Scratch, tree)
	overlay := map[string]any{
		"resources": []string{"deploy"},
		"patches":   []any{map[string]any{"target": Labels{"kind": "DaemonSet"}, "patch": ToJSON(patch)}},
	}
	onSwitch(func() { _ = os.WriteFile(dir+"/kustomization.yaml", []byte(ToJSON(overlay)), 0o600) }) // kubectl says if it is missing
	l.Kubectl("apply -k %s", dir)
}

// AwaitNodes waits until every Node is Ready and has its network.
func (l *Lab) AwaitNodes() {
	l.Kubectl("wait node --all --for condition=Ready --timeout 2m")
	l.Kubectl("wait node --all --for condition=NetworkUnavailable=False --timeout 2m")
}

// Weave runs the operator's tool as Weave Net's users do.
func (l *Lab) Weave(nodeName, args string) (string, error) {
	agent := l.Kubectl("get %s -o name", AgentOn(nodeName))
	return trySwitch("", "%s kubectl exec -n kube-system %s -c weave -- /home/weave/weave --local %s", l.command, agent, args)
}

// AwaitWeave runs the tool until its output has all the words.
func (l *Lab) AwaitWeave(nodeName, args string, words ...string) {
	l.T.Helper()
	var output string
	defer func() {
		if l.T.Failed() {
			l.T.Log(output)
		}
	}()
	l.Eventually(fmt.Sprintf("weave %s on %s says %q", args, nodeName, words), func() bool {
		output, _ = l.Weave(nodeName, args)
		return hasAll(output, words)
	})
}

// Admin runs a program as the cluster's administrator, and returns its output and its exit status.
func (l *Lab) Admin(format string, args ...any) (output string, status int) {
	l.T.Helper()
	output, err := l.Try("admin "+format, args...)
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return output, exit.ExitCode()
	} else if err != nil {
		l.T.Fatal(err)
	}
	return output, 0
}

// KubectlWeave runs the plugin through kubectl. It must exit with the status, and print all the words.
func (l *Lab) KubectlWeave(args string, status int, words ...string) string {
	l.T.Helper()
	output, got := l.Admin("kubectl weave %s", args)
	if got != status {
		l.T.Fatalf("kubectl weave %s: got the exit status %d, want %d:\n%s", args, got, status, output)
	}
	Mentions(l.T, output, words...)
	return output
}

// AwaitKubectlWeave runs the plugin until it exits with the status, and prints all the words.
func (l *Lab) AwaitKubectlWeave(args string, status int, words ...string) (output string) {
	l.T.Helper()
	defer func() {
		if l.T.Failed() {
			l.T.Log(output)
		}
	}()
	l.Eventually(fmt.Sprintf("kubectl weave %s exits with %d, and says %q", args, status, words), func() bool {
		var got int
		output, got = l.Admin("kubectl weave %s", args)
		return got == status && hasAll(output, words)
	})
	return output
}

func hasAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// AgentOn returns kubectl's arguments for the agent's pod on a node.
func AgentOn(node string) string {
	return "pod -n kube-system -l name=weave-net --field-selector spec.nodeName=" + node
}

// StartPods has the kubelets run the pods. The tests then open their sockets in the pods' namespaces.
func (l *Lab) StartPods(pods ...*KubePod) {
	l.CreatePods(pods...)
	for _, p := range pods {
		l.Find(p)
	}
}

// CreatePods is StartPods with no wait.
func (l *Lab) CreatePods(pods ...*KubePod) {
	var manifests []string
	for _, p := range pods {
		manifests = append(manifests, p.manifest())
	}
	l.Apply(manifests...)
}

// Find waits until the Pod runs, and sets its namespace and addresses.
func (l *Lab) Find(p *KubePod) {
	n := l.Nodes[p.NodeName]
	l.Eventually(p.String()+" runs", func() bool {
		var addrs []netip.Addr
		for text := range strings.FieldsSeq(l.Kubectl("get pod -n %s %s -o 'jsonpath={.status.podIPs[*].ip}'", p.Namespace, p.Name)) {
			addrs = append(addrs, netip.MustParseAddr(text))
		}
		if len(addrs) == 0 {
			return false
		}
		sandbox := n.Sh(
			`for ns in $(ls /run/netns); do nsenter --net=/run/netns/$ns ip -o address | grep -q ' %s/' && echo $ns; done; true`, addrs[0])
		p.Pod = &Pod{Node: n, Name: sandbox, Addrs: addrs}
		return sandbox != ""
	})
}

// Expose makes a UDP Service for port 53 of the pods with a role, and returns its addresses.
func (l *Lab) Expose(namespace, name, role, more string) []string {
	l.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": %q, "name": %q},
		"spec": {"selector": {"role": %q}, "ipFamilyPolicy": "PreferDualStack", %s}}`, namespace, name, role, more))
	return strings.Fields(l.Kubectl("get service -n %s %s -o 'jsonpath={.spec.clusterIPs[*]}'", namespace, name))
}

// AwaitPort waits for kube-proxy, and returns the source that the server sees.
func (p *Pod) AwaitPort(server *Pod, dst string) (source string) {
	p.Node.T.Helper()
	p.Node.Eventually("a packet reaches "+dst, func() bool {
		addr, err := p.Exchange(server, 53, dst, 100*time.Millisecond)
		source = addr.String()
		return err == nil
	})
	return source
}

// AwaitNoAttachments waits until no node has a host veth or a lease.
func (l *Lab) AwaitNoAttachments() {
	for name, n := range l.Nodes {
		l.Eventually(name+" has no host veth and no lease", func() bool {
			return n.Sh("ip -o link | grep vethwepl || true; find /run/weave -path '*/leases/*' -type f") == ""
		})
	}
}
