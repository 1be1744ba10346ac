//go:build e2e

// Package migration moves a whole Kubernetes under load from the stand-ins for Weave Net and flannel.
package migration

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var nodes = []string{"node1", "node2", "node3"}

// standIn is a DaemonSet's text, with the name, label, image tag and CPU request that the real one has.
// Without the request, a busy node starves the process, and with it the traffic that Weave Net's sleeve carries.
func standIn(namespace, name, label, image, arguments, env, volumes, ready string) string {
	return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": %q, "name": %q}, "spec": {
		"selector": {"matchLabels": {%[3]s}}, "template": {"metadata": {"labels": {%[3]s}}, "spec": {
			"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": false,
			"containers": [{"name": %[4]q, "image": "localhost/busybox:lab", "command": ["chroot", "/host", "/lab/bin/standin", %[5]s],
				"env": [{"name": "HOSTNAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}} %[6]s],
				"readinessProbe": {%[8]s, "periodSeconds": 1}, "securityContext": {"privileged": true},
				"resources": {"requests": {"cpu": "100m"}},
				"volumeMounts": [{"name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer"}]}],
			"volumes": [{"name": "host", "hostPath": {"path": "/"}} %[7]s]}}}}`,
		namespace, name, label, image, arguments, env, volumes, ready)
}

func weaveNet(env string) []string {
	return []string{
		`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "weave-net"}}`,
		standIn("kube-system", "weave-net", `"name": "weave-net"`, "weave", `"weave-net"`, env, "",
			`"httpGet": {"host": "127.0.0.1", "port": 6784, "path": "/status"}`),
	}
}

func flannel(backend string) []string {
	return []string{
		`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-flannel"}}`,
		fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-flannel", "name": "kube-flannel-cfg"},
			"data": {"net-conf.json": "{\"Network\": \"10.244.0.0/16\", \"Backend\": {\"Type\": \"%s\"}}"}}`, backend),
		standIn("kube-flannel", "kube-flannel-ds", `"app": "flannel"`, "kube-flannel",
			fmt.Sprintf(`"flannel", "--ip-masq", %q`, backend), "",
			`, {"name": "flannel-cfg", "configMap": {"name": "kube-flannel-cfg"}}`,
			`"exec": {"command": ["test", "-e", "/host/run/flannel/subnet.env"]}`),
	}
}

// newLab returns a cluster that runs an old network.
func newLab(t *testing.T, env string, manifests []string) *harness.Lab {
	l := harness.NewLab(t, env)
	for _, name := range nodes {
		enableForwarding(l, name)
		harness.SwitchSh(t, "cd %s; cp standin bridge host-local portmap loopback %s/lab/bin", harness.PluginDir(), l.Run("root %s", name))
	}
	l.Apply(manifests...)
	awaitOldNetwork(l)
	return l
}

// enableForwarding does what kubeadm asks for, and neither old network sees to.
func enableForwarding(l *harness.Lab, name string) {
	l.Nodes[name].Sh("sysctl -qw net.ipv4.ip_forward=1")
}

func awaitOldNetwork(l *harness.Lab) {
	l.Kubectl("wait node --all --for condition=Ready --timeout 2m")
	l.Eventually("the old network's pods are ready", func() bool {
		return strings.Count(l.Kubectl("get daemonset -A -o 'jsonpath={.items[*].status.numberReady}'"), "3") > 0
	})
}

// interrupt starts kubectl weave, and kills it as soon as it has printed the words.
func interrupt(l *harness.Lab, args, words string) {
	l.T.Helper()
	output, _ := l.Admin(`sh -c 'log=$(mktemp); kubectl-weave %s >$log 2>&1 & pid=$!
		until grep -q "%s" $log || ! kill -0 $pid; do sleep 0.02; done; kill -KILL $pid; cat $log'`, args, words)
	harness.Mentions(l.T, output, words)
}

// traces lists what a move could leave on a node, but for the pods' links.
func traces(l *harness.Lab, names ...string) (text string) {
	for _, name := range names {
		text += l.Run(`exec %s sh -c 'ip -br link | cut -d" " -f1 | cut -d@ -f1 | grep -v "^veth[0-9a-f]\|^vethwepl"
			ip -4 route show table all | sed "s/ linkdown//"; ip rule; nft list tables | grep -Ev " (filter|nat|mangle|kube-proxy)$"
			iptables-save | grep -i "weave\|flannel" | grep -v "^-A WEAVE-NPC-DEFAULT" | sed "s/ \[.*//" | sort
			cd /proc/sys/net/ipv4; grep . conf/[efw]*/rp_filter conf/[efw]*/proxy_arp ../bridge/bridge-nf-call-iptables
			ls /opt/cni/bin /etc/cni/net.d /var/lib/weave'`, name)
		text += l.Kubectl("get node %s -o 'jsonpath={.metadata.annotations} {.status.conditions[*].reason}'", name)
	}
	return text
}

func objects(l *harness.Lab) string {
	return l.Kubectl("get -A -o name crd,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,daemonsets," +
		"configmaps,secrets,validatingadmissionpolicies,validatingadmissionpolicybindings")
}
