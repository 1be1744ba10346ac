//go:build e2e

package kubernetes

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
)

// oldManifest has the shape of Weave Net's, where it matters to an apply over it.
const oldManifest = `{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
	"metadata": {"namespace": "kube-system", "name": "weave-net"},
	"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]}
	{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": "kube-system", "name": "weave-net"}, "spec": {
	"selector": {"matchLabels": {"name": "weave-net"}}, "template": {"metadata": {"labels": {"name": "weave-net"}}, "spec": {
		"hostNetwork": true, "tolerations": [{"effect": "NoSchedule", "operator": "Exists"}], "terminationGracePeriodSeconds": 1,
		"initContainers": [{"name": "weave-init", "image": "localhost/busybox:lab", "command": ["true"],
			"volumeMounts": [{"name": "cni-bin", "mountPath": "/host/opt"}]}],
		"containers": [
			{"name": "weave", "image": "localhost/busybox:lab", "command": ["sleep", "inf"],
				"env": [{"name": "INIT_CONTAINER", "value": "true"}],
				"volumeMounts": [{"name": "weavedb", "mountPath": "/weavedb"}, {"name": "xtables-lock", "mountPath": "/run/xtables.lock"}]},
			{"name": "weave-npc", "image": "localhost/busybox:lab", "command": ["sleep", "inf"]}],
		"volumes": [{"name": "cni-bin", "hostPath": {"path": "/opt"}}, {"name": "weavedb", "hostPath": {"path": "/var/lib/weave"}},
			{"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}}]}}}}`

func TestOneApplyGivesAWorkingCluster(t *testing.T) {
	l := harness.NewLab(t, "KUBE_LAB_IPTABLES=nft KUBE_LAB_PROXY_MODE=iptables")
	l.Apply(oldManifest)
	l.Kubectl("rollout status -n kube-system daemonset/weave-net --timeout 2m")
	// It waits for the network, and starts as soon as the scheduler takes a node to be ready.
	l.Kubectl(`run early --image localhost/busybox:lab --overrides '{"spec":
		{"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false}}' --command -- sleep inf`)
	l.KubectlWeave("why early", 1, "the DaemonSet weave-net is that of Weave Net")
	l.KubectlWeave("install --force", 1, "the cluster runs Weave Net")
	l.KubectlWeave("uninstall --yes", 1, "that of Weave Net, and not ours")
	l.Deploy(nil)
	l.Kubectl("wait pod/early --for condition=Ready --timeout 2m")
	harness.Equal(t, "the containers",
		l.Kubectl("get -n kube-system daemonset/weave-net -o 'jsonpath={..initContainers[*].name}{..containers[*].name}'"), "weave")
	harness.Omits(t, l.Kubectl("get role -n kube-system weave-net -o yaml"), "configmaps")
	events := l.Kubectl("get events --field-selector involvedObject.name=early")
	harness.Mentions(t, events, "Started")
	harness.Omits(t, events, "FailedCreatePodSandBox")
	harness.Mentions(t, l.Kubectl("exec early -- ip -o address"), "eth0    inet 10.")
	l.Kubectl("delete pod early")

	pods := checkServices(l)
	checkTheTool(l)
	checkHostFirewall(l, pods[1])
	checkPolicyGrid(l)
	checkRollout(l, pods[0], pods[1])
	checkPostStartHook(l, pods[1])
	checkDeletedState(l, pods[0], pods[1])
	checkReboot(l, pods[0], pods[1])
	checkPrivateRoot(l)
}

func TestServicesWorkWithEachProxyAndBackEnd(t *testing.T) {
	for _, pair := range [][2]string{{"legacy", "iptables"}, {"legacy", "nftables"}, {"nft", "nftables"}} {
		t.Run(pair[0]+" "+pair[1], func(t *testing.T) {
			l := harness.NewLab(t, "KUBE_LAB_IPTABLES="+pair[0]+" KUBE_LAB_PROXY_MODE="+pair[1])
			if pair[1] == "nftables" {
				// The plugins that a distribution ships may need its libraries, which the image lacks.
				l.Nodes["node2"].WriteScript(harness.BinDir+"/portmap", "exec /opt/portmap")
				l.Run("exec node2 cp /dev/stdin /opt/portmap <%s/portmap", harness.PluginDir())
				l.Nodes["node2"].Sh("chmod +x /opt/portmap")
			}
			l.Deploy(harness.Labels{"IPALLOC_RANGE": "10.32.0.0/12,fd00:32::/64"})
			if pair[0] == "nft" {
				checkOtherDirectories(l)
			}
			harness.Equal(t, "a pod's addresses", len(checkServices(l)[0].Addrs), 2)
			l.AwaitWeave("node2", "doctor", "the host's iptables uses "+pair[0], "Pods can start and reach")
		})
	}
}

// checkOtherDirectories gives the agent volumes that the runtime does not read, and follows the doctor's advice.
func checkOtherDirectories(l *harness.Lab) {
	restart := func() {
		l.Kubectl("delete pod -n kube-system -l name=weave-net")
		l.Kubectl("rollout status -n kube-system daemonset/weave-net --timeout 2m")
	}
	l.Kubectl(`patch -n kube-system daemonset weave-net -p '{"spec": {"template":
		{"spec": {"volumes": [{"name": "cni-bin", "hostPath": {"path": "/opt/other"}}]}}}}'`)
	restart()
	output, _ := l.Weave("node1", "install --bin-dir /opt/other")
	harness.Mentions(l.T, output, "change the hostPath")
	output = l.KubectlWeave("doctor", 1, "runtime        node1, node2, node3", "which are not the DaemonSet's volumes",
		"remedy:  kubectl patch")
	l.Run("%s", harness.Harmless(l.T, regexp.MustCompile("kubectl patch.*").FindString(output)))
	restart()
}

// checkServices returns a client on node3, and a server on node2.
func checkServices(l *harness.Lab) []*harness.KubePod {
	t := l.T
	far := harness.OnNode("node3", harness.PodWithRole("far", "client"))
	server := harness.OnNode("node2", harness.PodWithRole("server", "server"))
	near := harness.OnNode("node2", harness.PodWithRole("near", "client"))
	master := harness.OnNode("node1", harness.PodWithRole("master", "client"))
	server.Ports = []harness.ContainerPort{{Number: 53, HostPort: 5353, Protocol: "UDP"}}
	l.StartPods(far, server, near, master)
	inCluster := l.Expose("default", "any", "server", `"type": "NodePort", "ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}]`)
	l.Expose("default", "local", "server",
		`"type": "NodePort", "externalTrafficPolicy": "Local", "ports": [{"port": 53, "nodePort": 30054, "protocol": "UDP"}]`)
	for i, addr := range server.Addrs {
		nodeAddr, gateway := []string{"172.30.0.", "fd00:30::"}[i], []string{harness.Switch4, harness.Switch6}[i]
		for _, client := range []*harness.KubePod{far, near, master} {
			harness.Equal(t, "the source between pods", client.AwaitPort(server.Pod, addr.String()+"#53"), client.Addrs[i].String())
			// The client's socket is connected, so the answer must come from the Service's address.
			harness.Equal(t, "the source through a Service", client.AwaitPort(server.Pod, inCluster[i]+"#53"), client.Addrs[i].String())
			client.AwaitPort(server.Pod, nodeAddr+"2#5353")
			client.AwaitPort(server.Pod, nodeAddr+"1#30053")
		}
		server.AwaitPort(server.Pod, inCluster[i]+"#53")
		server.AwaitPort(server.Pod, nodeAddr+"2#5353")
		for _, n := range l.Nodes {
			n.Self().Reach(server.Pod, addr)
			n.Self().AwaitPort(server.Pod, inCluster[i]+"#53")
		}
		l.Outside.AwaitPort(server.Pod, nodeAddr+"2#30053")
		l.Outside.AwaitPort(server.Pod, nodeAddr+"3#30053")
		harness.Equal(t, "the client with externalTrafficPolicy: Local", l.Outside.AwaitPort(server.Pod, nodeAddr+"2#30054"), gateway)
		harness.Equal(t, "the client of a hostPort", l.Outside.AwaitPort(server.Pod, nodeAddr+"2#5353"), gateway)
		harness.Equal(t, "the source that the outside sees", far.Reach(l.Outside, []string{harness.OutsideAddr, harness.Switch6}[i]),
			nodeAddr+"3")
	}
	api, err := far.Dial("tcp", "10.96.0.1", 443, harness.Timeout)
	far.Node.Must(err)
	far.Node.Must(api.Close())
	listener := server.JoinGroupOf(far.Pod)
	far.SendOnce(harness.MulticastPort, harness.MulticastGroup)
	harness.Equal(t, "the multicast that arrived", len(harness.Drain(listener, time.Second)), 1)
	return []*harness.KubePod{far, server}
}

func checkTheTool(l *harness.Lab) {
	l.AwaitWeave("node1", "status", "Connections: 2 (2 established)", "Status: ready", "Range: 10.32.0.0/12")
	l.AwaitWeave("node1", "status peers", "(node1)", "-> 172.30.0.3:6784")
	l.AwaitWeave("node1", "status connections", "172.30.0.2:6784       established fastdp", "mtu=1450")
	l.AwaitWeave("node2", "status ipam", "(node2)", "128 IPs", "(2 active)")
	l.AwaitWeave("node2", "ps", "default/server", "attached")
	output, err := l.Weave("node2", "doctor")
	harness.Mentions(l.T, fmt.Sprint(output, err), "containerd (pid", "Pods can start and reach the network.<nil>")
	harness.Omits(l.T, output, "warning")
	harness.Mentions(l.T, l.Nodes["node2"].Metrics(), `weave_ips{state="local-used"}`, "weave_max_ips 1.048576e+06")
	harness.Equal(l.T, "the blocks of node3", strings.Count(l.Kubectl("get addressblocks"), "node3"), 2)
}

// checkPolicyGrid has a pod in each of three namespaces on each of three nodes. Rows are
// clients and columns servers, in the order x/a x/b x/c y/a ... z/c.
func checkPolicyGrid(l *harness.Lab) {
	var grid []*harness.KubePod
	for i, namespace := range []string{"x", "y", "z"} {
		l.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q, "labels": {"team": %[1]q}}}`, namespace))
		for j, name := range []string{"a", "b", "c"} {
			grid = append(grid, &harness.KubePod{
				Namespace: namespace, Name: name, NodeName: fmt.Sprint("node", 1+(i+j)%3), Labels: harness.Labels{"role": name},
			})
		}
	}
	grid[1].Ports = []harness.ContainerPort{{Number: 53, HostPort: 5354, Protocol: "UDP"}} // x/b, on node2
	l.StartPods(grid...)
	service := l.Expose("x", "b", "b", `"type": "NodePort", "ports": [{"port": 53, "nodePort": 30055, "protocol": "UDP"}]`)[0] + "#53"
	for _, p := range grid {
		p.ListenTCP(80)
	}
	// want takes which clients reach x, and which servers x reaches.
	want := func(step, toX, fromX string) {
		var wrong []string
		defer func() {
			if l.T.Failed() {
				l.T.Logf("%s: wrong are %v", step, wrong)
			}
		}()
		l.Eventually(step+" holds", func() bool {
			results := make([]string, len(grid)*len(grid))
			harness.Parallel(len(results), len(results), func(i int) {
				from, to := grid[i/len(grid)], grid[i%len(grid)]
				allowed := from == to || ((to.Namespace != "x" || toX == "all" || strings.Contains(toX, from.String())) &&
					(from.Namespace != "x" || fromX == "all" || strings.Contains(fromX, to.String())))
				conn, err := from.Dial("tcp", to.Addrs[0], 80, 500*time.Millisecond)
				if err == nil {
					_ = conn.Close()
				}
				if allowed != (err == nil) {
					results[i] = fmt.Sprint(from, ">", to)
				}
			})
			wrong = strings.Fields(strings.Join(results, " "))
			return len(wrong) == 0
		})
	}
	policy := func(spec string, args ...any) {
		l.Apply(harness.PolicyManifest("x", "rule", fmt.Sprintf(spec, args...)))
	}
	cannot := func(client *harness.Pod, dst string) {
		if _, err := client.Exchange(grid[1].Pod, 53, dst, harness.QuietPeriod); err == nil {
			l.T.Fatalf("a client that is denied reaches x/b at %s", dst)
		}
	}
	want("no policy", "all", "all")
	grid[3].AwaitPort(grid[1].Pod, service)
	l.Outside.AwaitPort(grid[1].Pod, "172.30.0.2#5354")

	l.Apply(harness.PolicyManifest("x", "deny", harness.DenyAll))
	want("default-deny", "", "")
	cannot(l.Outside, "172.30.0.2#5354")
	grid[0].CannotReach(l.Outside, harness.OutsideAddr)
	l.Nodes["node2"].Self().ReachPod(grid[1].Pod)
	grid[1].AwaitPort(grid[1].Pod, service)

	policy(`{"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"role": "a"}}}]}], "egress": [{}]}`)
	want("a pod selector", "x/a", "all")
	grid[0].Reach(l.Outside, harness.OutsideAddr)
	policy(`{"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"team": "y"}}}]}]}`)
	want("a namespace selector", "y/a y/b y/c", "")
	for _, client := range []int{3, 4} { // y/a shares x/b's node
		grid[client].AwaitPort(grid[1].Pod, service)
		cannot(grid[client+3].Pod, service)
	}
	grid[3].AwaitPort(grid[1].Pod, "172.30.0.2#5354")
	cannot(grid[8].Pod, "172.30.0.2#5354")
	checkExplain(l, grid, service)
	l.Kubectl("label namespace z team=y --overwrite")
	want("a namespace's new label", "y/a y/b y/c z/a z/b z/c", "")

	policy(`{"podSelector": {}, "policyTypes": ["Egress"],
		"egress": [{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"role": "c"}}}]}]}`)
	want("both selectors, for egress", "", "y/c z/c")
	l.Kubectl("label pod -n y a role=c --overwrite")
	want("a pod's new label", "", "y/a y/c z/c")

	policy(`{"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["%s/32"]}}]}]}`, grid[8].Addrs[0])
	want("an ipBlock", "y/a y/b y/c z/a z/b", "")
	l.Outside.AwaitPort(grid[1].Pod, "172.30.0.2#5354")
	l.AwaitWeave("node1", "explain z/c x/a 80", "denied", "x/deny, x/rule")
	harness.Mentions(l.T, l.Kubectl("logs -n kube-system -l name=weave-net --tail -1"), "blocked by Weave NPC")

	l.Kubectl("delete networkpolicy -n x --all")
	want("deletion", "all", "all")
	l.Kubectl("delete namespace x y z --wait=false")
}

// checkRollout leaves a policy in force, so that the reboot has one too.
func checkRollout(l *harness.Lab, client, server *harness.KubePod) {
	l.Apply(harness.PolicyManifest("default", "clients", `{"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}`))
	devices := func() (text string) {
		for _, n := range []*harness.Node{client.Node, server.Node} {
			text += n.Sh("ip -o link | grep -Eo '^[0-9]+: weave[^:]*'")
		}
		return text
	}
	before, wantNoLoss := devices(), client.WatchTraffic(server.Pod)
	old := l.Kubectl("get pod -n kube-system -l name=weave-net -o name")
	l.Kubectl("rollout restart -n kube-system daemonset/weave-net")
	l.Kubectl("rollout status -n kube-system daemonset/weave-net --timeout 3m")
	wantNoLoss()
	harness.Equal(l.T, "the devices", devices(), before)
	for name := range strings.FieldsSeq(l.Kubectl("get pod -n kube-system -l name=weave-net -o name")) {
		harness.Omits(l.T, old, name)
	}
}

func checkReboot(l *harness.Lab, client, server *harness.KubePod) {
	blocks := func() string { return l.Kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'") }
	before := blocks()
	l.Run("stop-node node2")
	l.Run("start-node node2")
	l.Nodes["node2"] = l.Enter("node2")
	l.Eventually("the server is back", func() bool {
		l.Find(server)
		_, err := client.Exchange(server.Pod, 0, server.Addrs[0].String(), time.Second)
		return err == nil
	})
	l.AwaitWeave("node2", "doctor", "Pods can start and reach the network.")
	harness.Equal(l.T, "the blocks", blocks(), before)

	l.Kubectl("delete pod --all --timeout 2m")
	l.AwaitNoAttachments()
}
