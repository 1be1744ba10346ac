//go:build e2e

package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// oldManifest has the shape of Weave Net's, where it matters to an apply over it.
const oldManifest = `{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"namespace": "kube-system", "name": "weave-net"},
	"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]}
	{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": "kube-system", "name": "weave-net"}, "spec": {
	"selector": {"matchLabels": {"name": "weave-net"}}, "template": {"metadata": {"labels": {"name": "weave-net"}}, "spec": {
		"hostNetwork": true, "tolerations": [{"effect": "NoSchedule", "operator": "Exists"}], "terminationGracePeriodSeconds": 1,
		"initContainers": [{"name": "weave-init", "image": "localhost/busybox:lab", "command": ["true"], "volumeMounts": [{"name": "cni-bin", "mountPath": "/host/opt"}]}],
		"containers": [
			{"name": "weave", "image": "localhost/busybox:lab", "command": ["sleep", "inf"], "env": [{"name": "INIT_CONTAINER", "value": "true"}],
				"volumeMounts": [{"name": "weavedb", "mountPath": "/weavedb"}, {"name": "xtables-lock", "mountPath": "/run/xtables.lock"}]},
			{"name": "weave-npc", "image": "localhost/busybox:lab", "command": ["sleep", "inf"]}],
		"volumes": [{"name": "cni-bin", "hostPath": {"path": "/opt"}}, {"name": "weavedb", "hostPath": {"path": "/var/lib/weave"}},
			{"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}}]}}}}`

func on(nodeName string, p kubePod) *kubePod {
	p.Node = nodeName
	return &p
}

func TestKubernetesFromOneApply(t *testing.T) {
	l := newLab(t, "KUBE_LAB_IPTABLES=nft KUBE_LAB_PROXY_MODE=iptables")
	l.apply(oldManifest)
	l.kubectl("rollout status -n kube-system daemonset/weave-net --timeout 2m")
	// It waits for the network, and starts as soon as the scheduler takes a node to be ready.
	l.kubectl(`run early --image localhost/busybox:lab --overrides '{"spec": {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false}}' --command -- sleep inf`)
	l.deploy(nil)
	l.kubectl("wait pod/early --for condition=Ready --timeout 2m")
	equal(t, "the containers", l.kubectl("get -n kube-system daemonset/weave-net -o 'jsonpath={..initContainers[*].name}{..containers[*].name}'"), "weave")
	omits(t, l.kubectl("get role -n kube-system weave-net -o yaml"), "configmaps")
	events := l.kubectl("get events --field-selector involvedObject.name=early")
	mentions(t, events, "Started")
	omits(t, events, "FailedCreatePodSandBox")
	mentions(t, l.kubectl("exec early -- ip -o address"), "eth0    inet 10.")
	l.kubectl("delete pod early")

	pods := l.checkServices()
	l.checkTheTool()
	l.checkPolicyGrid()
	l.checkRollout(pods[0], pods[1])
	l.checkReboot(pods[0], pods[1])
}

func TestKubernetesWithEachProxyAndBackEnd(t *testing.T) {
	for _, pair := range [][2]string{{"legacy", "iptables"}, {"legacy", "nftables"}, {"nft", "nftables"}} {
		t.Run(pair[0]+" "+pair[1], func(t *testing.T) {
			l := newLab(t, "KUBE_LAB_IPTABLES="+pair[0]+" KUBE_LAB_PROXY_MODE="+pair[1])
			if pair[1] == "nftables" {
				// The plugins that a distribution ships may need its libraries, which the image lacks.
				l.nodes["node2"].script(binDir+"/portmap", "exec /opt/portmap")
				l.run("exec node2 cp /dev/stdin /opt/portmap <%s/portmap", pluginDir())
				l.nodes["node2"].sh("chmod +x /opt/portmap")
			}
			l.deploy(labels{"IPALLOC_RANGE": "10.32.0.0/12,fd00:32::/64"})
			if pair[0] == "nft" {
				l.checkOtherDirectories()
			}
			equal(t, "a pod's addresses", len(l.checkServices()[0].addrs), 2)
			l.awaitWeave("node2", "doctor", "the host's iptables uses "+pair[0], "Pods can start and reach")
		})
	}
}

// checkOtherDirectories gives the agent volumes that the runtime does not read, and follows the doctor's advice.
func (l *lab) checkOtherDirectories() {
	restart := func() {
		l.kubectl("delete pod -n kube-system -l name=weave-net")
		l.kubectl("rollout status -n kube-system daemonset/weave-net --timeout 2m")
	}
	l.kubectl(`patch -n kube-system daemonset weave-net -p '{"spec": {"template": {"spec": {"volumes": [{"name": "cni-bin", "hostPath": {"path": "/opt/other"}}]}}}}'`)
	restart()
	output, _ := l.weave("node1", "install --bin-dir /opt/other")
	mentions(l.t, output, "change the hostPath")
	output, _ = l.weave("node1", "doctor")
	mentions(l.t, output, "which are not the DaemonSet's volumes", "remedy:  kubectl patch")
	l.run("%s", regexp.MustCompile("kubectl patch.*").FindString(output))
	restart()
}

// checkServices returns a client on node3, and a server on node2.
func (l *lab) checkServices() []*kubePod {
	t := l.t
	far, server, near, master := on("node3", role("far", "client")), on("node2", role("server", "server")), on("node2", role("near", "client")), on("node1", role("master", "client"))
	server.Ports = []containerPort{{Number: 53, HostPort: 5353, Protocol: "UDP"}}
	l.start(far, server, near, master)
	inCluster := l.expose("default", "any", "server", `"type": "NodePort", "ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}]`)
	l.expose("default", "local", "server", `"type": "NodePort", "externalTrafficPolicy": "Local", "ports": [{"port": 53, "nodePort": 30054, "protocol": "UDP"}]`)
	for i, addr := range server.addrs {
		nodeAddr, gateway := []string{"172.30.0.", "fd00:30::"}[i], []string{switch4, switch6}[i]
		for _, client := range []*kubePod{far, near, master} {
			equal(t, "the source between pods", client.awaitPort(server.pod, addr.String()+"#53"), client.addrs[i].String())
			// The client's socket is connected, so the answer must come from the Service's address.
			equal(t, "the source through a Service", client.awaitPort(server.pod, inCluster[i]+"#53"), client.addrs[i].String())
			client.awaitPort(server.pod, nodeAddr+"2#5353")
			client.awaitPort(server.pod, nodeAddr+"1#30053")
		}
		server.awaitPort(server.pod, inCluster[i]+"#53")
		server.awaitPort(server.pod, nodeAddr+"2#5353")
		for _, n := range l.nodes {
			n.self().reach(server.pod, addr)
			n.self().awaitPort(server.pod, inCluster[i]+"#53")
		}
		l.outside.awaitPort(server.pod, nodeAddr+"2#30053")
		l.outside.awaitPort(server.pod, nodeAddr+"3#30053")
		equal(t, "the client with externalTrafficPolicy: Local", l.outside.awaitPort(server.pod, nodeAddr+"2#30054"), gateway)
		equal(t, "the client of a hostPort", l.outside.awaitPort(server.pod, nodeAddr+"2#5353"), gateway)
		equal(t, "the source that the outside sees", far.reach(l.outside, []string{outsideAddr, switch6}[i]), nodeAddr+"3")
	}
	api, err := far.dial("tcp", "10.96.0.1", 443, patience)
	far.n.must(err)
	far.n.must(api.Close())
	listener := server.joinGroup()
	far.shout(groupPort, group)
	equal(t, "the multicast that arrived", len(drain(listener, time.Second)), 1)
	return []*kubePod{far, server}
}

func (l *lab) checkTheTool() {
	l.awaitWeave("node1", "status", "Connections: 2 (2 established)", "Status: ready", "Range: 10.32.0.0/12")
	l.awaitWeave("node1", "status peers", "(node1)", "-> 172.30.0.3:6784")
	l.awaitWeave("node1", "status connections", "172.30.0.2:6784       established fastdp", "mtu=1450")
	l.awaitWeave("node2", "status ipam", "(node2)", "128 IPs", "(2 active)")
	l.awaitWeave("node2", "ps", "default/server", "attached")
	output, err := l.weave("node2", "doctor")
	mentions(l.t, fmt.Sprint(output, err), "containerd (pid", "Pods can start and reach the network.<nil>")
	omits(l.t, output, "warning")
	mentions(l.t, l.nodes["node2"].metrics(), `weave_ips{state="local-used"}`, "weave_max_ips 1.048576e+06")
	equal(l.t, "the blocks of node3", strings.Count(l.kubectl("get addressblocks"), "node3"), 2)
}

// checkPolicyGrid has a pod in each of three namespaces on each of three nodes. Rows are
// clients and columns servers, in the order x/a x/b x/c y/a ... z/c.
func (l *lab) checkPolicyGrid() {
	var grid []*kubePod
	for i, namespace := range []string{"x", "y", "z"} {
		l.apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q, "labels": {"team": %[1]q}}}`, namespace))
		for j, name := range []string{"a", "b", "c"} {
			grid = append(grid, &kubePod{Namespace: namespace, Name: name, Node: fmt.Sprint("node", 1+(i+j)%3), Labels: labels{"role": name}})
		}
	}
	grid[1].Ports = []containerPort{{Number: 53, HostPort: 5354, Protocol: "UDP"}} // x/b, on node2
	l.start(grid...)
	service := l.expose("x", "b", "b", `"ports": [{"port": 53, "protocol": "UDP"}]`)[0] + "#53"
	for _, p := range grid {
		p.listenTCP(80)
	}
	// want takes which clients reach x, and which servers x reaches.
	want := func(step, toX, fromX string) {
		var wrong []string
		defer func() {
			if l.t.Failed() {
				l.t.Logf("%s: wrong are %v", step, wrong)
			}
		}()
		l.eventually(step+" holds", func() bool {
			results := make([]string, len(grid)*len(grid))
			parallel(len(results), len(results), func(i int) {
				from, to := grid[i/len(grid)], grid[i%len(grid)]
				allowed := from == to || ((to.Namespace != "x" || toX == "all" || strings.Contains(toX, from.String())) &&
					(from.Namespace != "x" || fromX == "all" || strings.Contains(fromX, to.String())))
				conn, err := from.dial("tcp", to.addrs[0], 80, 500*time.Millisecond)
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
	policy := func(spec string, args ...any) { l.apply(policyManifest("x", "rule", fmt.Sprintf(spec, args...))) }
	cannot := func(client *pod, dst string) {
		if _, err := client.send(grid[1].pod, 53, dst, silence); err == nil {
			l.t.Fatalf("a client that is denied reaches x/b at %s", dst)
		}
	}
	want("no policy", "all", "all")
	grid[3].awaitPort(grid[1].pod, service)
	l.outside.awaitPort(grid[1].pod, "172.30.0.2#5354")

	l.apply(policyManifest("x", "deny", denyAll))
	want("default-deny", "", "")
	cannot(l.outside, "172.30.0.2#5354")
	grid[0].cannotReach(l.outside, outsideAddr)
	l.nodes["node2"].self().reachPod(grid[1].pod)
	grid[1].awaitPort(grid[1].pod, service)

	policy(`{"podSelector": {}, "ingress": [{"from": [{"podSelector": {"matchLabels": {"role": "a"}}}]}], "egress": [{}]}`)
	want("a pod selector", "x/a", "all")
	grid[0].reach(l.outside, outsideAddr)
	policy(`{"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"team": "y"}}}]}]}`)
	want("a namespace selector", "y/a y/b y/c", "")
	for _, client := range []int{3, 4} { // y/a shares x/b's node
		grid[client].awaitPort(grid[1].pod, service)
		cannot(grid[client+3].pod, service)
	}
	grid[3].awaitPort(grid[1].pod, "172.30.0.2#5354")
	cannot(grid[8].pod, "172.30.0.2#5354")
	l.kubectl("label namespace z team=y --overwrite")
	want("a namespace's new label", "y/a y/b y/c z/a z/b z/c", "")

	policy(`{"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"role": "c"}}}]}]}`)
	want("both selectors, for egress", "", "y/c z/c")
	l.kubectl("label pod -n y a role=c --overwrite")
	want("a pod's new label", "", "y/a y/c z/c")

	policy(`{"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["%s/32"]}}]}]}`, grid[8].addrs[0])
	want("an ipBlock", "y/a y/b y/c z/a z/b", "")
	l.outside.awaitPort(grid[1].pod, "172.30.0.2#5354")
	l.awaitWeave("node1", "explain z/c x/a 80", "denied", "x/deny, x/rule")
	mentions(l.t, l.kubectl("logs -n kube-system -l name=weave-net --tail -1"), "blocked by Weave NPC")

	l.kubectl("delete networkpolicy -n x --all")
	want("deletion", "all", "all")
	l.kubectl("delete namespace x y z --wait=false")
}

// checkRollout leaves a policy in force, so that the reboot has one too.
func (l *lab) checkRollout(client, server *kubePod) {
	l.apply(policyManifest("default", "clients", `{"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}`))
	devices := func() (text string) {
		for _, n := range []*node{client.n, server.n} {
			text += n.sh("ip -o link | grep -Eo '^[0-9]+: weave[^:]*'")
		}
		return text
	}
	before, wantNoLoss := devices(), client.watchTraffic(server.pod)
	old := l.kubectl("get pod -n kube-system -l name=weave-net -o name")
	l.kubectl("rollout restart -n kube-system daemonset/weave-net")
	l.kubectl("rollout status -n kube-system daemonset/weave-net --timeout 3m")
	wantNoLoss()
	equal(l.t, "the devices", devices(), before)
	for name := range strings.FieldsSeq(l.kubectl("get pod -n kube-system -l name=weave-net -o name")) {
		omits(l.t, old, name)
	}
}

func (l *lab) checkReboot(client, server *kubePod) {
	blocks := func() string { return l.kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'") }
	before := blocks()
	l.run("stop-node node2")
	l.run("start-node node2")
	l.nodes["node2"] = l.enter("node2")
	l.eventually("the server is back", func() bool {
		l.find(server)
		_, err := client.send(server.pod, 0, server.addrs[0].String(), time.Second)
		return err == nil
	})
	l.awaitWeave("node2", "doctor", "Pods can start and reach the network.")
	equal(l.t, "the blocks", blocks(), before)

	l.kubectl("delete pod --all --timeout 2m")
	l.awaitNoAttachments()
}

func (l *lab) awaitNoAttachments() {
	for name, n := range l.nodes {
		l.eventually(name+" has no port and no lease", func() bool {
			return n.sh("ip -o link | grep vethwepl || true; find /run/weave -path '*/leases/*' -type f") == ""
		})
	}
}
