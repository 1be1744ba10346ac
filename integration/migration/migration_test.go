//go:build e2e

package migration

import (
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

const namedPort = `{"podSelector": {"matchLabels": {"role": "nobody"}}, "ingress": [{"ports": [{"port": "http"}]}]}`

func TestWeaveNetIsLeftByAMoveThatIsInterruptedAtEveryStep(t *testing.T) {
	moveFromWeaveNet(startLoad(newLab(t, "", weaveNet("")), true), 1376)
}

func moveFromWeaveNet(w *load, mtu int) {
	t := w.T
	w.Apply(harness.PolicyManifest("default", "named", namedPort))
	before, objectsBefore := traces(w.Lab, nodes...), objects(w.Lab)
	w.KubectlWeave("migrate --finish --yes", 1, "no move is under way")
	holder := w.Nodes["node3"].Self().ListenUDP(6786)
	w.KubectlWeave("migrate --yes", 1, "node3", "something holds UDP 6786", "Nothing was changed")
	w.Nodes["node3"].Must(holder.Close())
	w.KubectlWeave("migrate --dry-run", 0, "Weave Net 2.9", "10.32.0.0/12", "named port: default/named", "Nothing was changed")
	w.KubectlWeave("migrate </dev/null", 1, "[y/N]", "nothing was changed")
	harness.Equal(t, "the objects", objects(w.Lab), objectsBefore)

	// A firewall on node3 drops what is forwarded from the tunnel, which no probe of the tunnel itself would show.
	w.Nodes["node3"].Sh(`nft 'add table inet wall { chain forward { type filter hook forward priority 0; iifname "weave-*" drop; }; }'`)
	interrupt(w.Lab, "migrate --yes", "Starting the agents")
	w.KubectlWeave("migrate --yes", 1, "node1", "on node3 answers through Weave Net, and not through our tunnel", "The move has stopped")
	w.wantTrueSources(w.third, w.client)
	w.Nodes["node3"].Sh("nft delete table inet wall")
	w.Eventually("node1 switches by itself", func() bool {
		return strings.Contains(w.Kubectl("get node node1 -o jsonpath={.metadata.annotations}"), "switched")
	})
	w.check("up to the first node")
	w.churn("node3")
	w.KubectlWeave("migrate --finish --yes", 1, "node3", "has not switched")
	w.KubectlWeave("migrate --finish --yes --range 10.64.0.0/16", 2, "leave out --range")
	interrupt(w.Lab, "migrate --yes", "node2 has switched")
	w.KubectlWeave("migrate --yes", 0, "All traffic")
	w.KubectlWeave("status", 0, "from Weave Net: switched")
	w.KubectlWeave("doctor", 0)
	w.KubectlWeave("install", 1, "a move is under way")
	w.churn("node1")
	w.check("up to the last node")

	interrupt(w.Lab, "migrate --rollback --yes", "Deleting our objects")
	w.KubectlWeave("migrate --rollback --yes", 0, "All is as it was")
	w.check("during the rollback")
	harness.Equal(t, "the nodes", traces(w.Lab, nodes...), before)
	w.Eventually("the objects are as they were", func() bool { return objects(w.Lab) == objectsBefore })

	w.KubectlWeave("migrate --yes", 0, "All traffic")
	w.check("during the second move")
	w.Run("stop-node node3")
	boot(w, "node3")
	awaitThird(w)
	w.AwaitKubectlWeave("migrate --yes", 0, "All traffic")
	w.wantTrueSources(w.third, w.client, w.server)
	w.check("while a node rebooted")

	started := w.timeStarts()
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the nodes")
	w.KubectlWeave("migrate --rollback --yes", 1, "no way back")
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the agents")
	w.KubectlWeave("migrate --finish --yes", 0, "The cluster runs weave-cni")
	w.check("during the finish")
	started()
	w.KubectlWeave("migrate --finish --yes", 0, "no move is under way")
	w.Kubectl("apply -f %s/deploy/weave-net.yaml", harness.Checkout)
	w.wantPlainInstall("10.32.0.0/12", mtu)
}

func boot(w *load, name string) {
	w.Run("start-node %s", name)
	w.Nodes[name] = w.Enter(name)
	enableForwarding(w.Lab, name)
}

func awaitThird(w *load) {
	w.Eventually("the pod on node3 runs again", func() bool {
		return strings.HasSuffix(w.Kubectl("get pod third -o 'jsonpath={..restartCount} {..containerStatuses..ready}'"), "1 true")
	})
	w.Find(w.third)
}

func TestEncryptedWeaveNetIsLeftByChartValuesWithNothingInTheClear(t *testing.T) {
	secret := `{"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "kube-system", "name": "old"},
		"stringData": {"weave-passwd": "s3cret"}}`
	password := `, {"name": "WEAVE_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "old", "key": "weave-passwd"}}}`
	l := newLab(t, "KUBE_LAB_IPTABLES=legacy KUBE_LAB_PROXY_MODE=nftables", append([]string{secret}, weaveNet(password)...))
	moveByChart(startLoad(l, true))
}

func moveByChart(w *load) {
	wire := w.Outside.Capture()
	const move, encrypted = "upgrade --install CHART --set migration.from=weave-net,migration.step=", " --set encryption.secretName=old"
	w.KubectlWeave("migrate --dry-run", 0, "Encrypted:   yes", "WEAVE_ENCRYPTION=required")
	w.KubectlWeave("migrate --yes", 0, "All traffic")
	copied := w.Kubectl("get secret -n kube-system weave-passwd -o 'go-template={{index .data \"weave-passwd\" | base64decode}}'")
	harness.Equal(w.T, "the password's copy", copied, "s3cret")
	w.KubectlWeave("migrate --yes --env WEAVE_ENCRYPTION=optional", 2, "keeps encryption as it is")
	w.KubectlWeave("migrate --rollback --yes", 0, "All is as it was")
	harness.Omits(w.T, objects(w.Lab), "weave-passwd")
	w.check("to WireGuard and back, by the command")

	helm(w.Lab, 0, move+"switch")
	w.AwaitKubectlWeave("status", 1, "Weave Net encrypts, and this agent does not require that")
	helm(w.Lab, 0, move+"rollback")
	w.AwaitKubectlWeave("status", 0, "from Weave Net: undone\n")
	w.KubectlWeave("doctor", 0)
	helm(w.Lab, 0, move+"switch --wait"+encrypted)
	w.AwaitKubectlWeave("status", 0, "from Weave Net: switched\n", "encrypted wireguard: 6 established")
	w.KubectlWeave("migrate --finish --yes", 1, "belongs to the Helm release")
	helm(w.Lab, 1, "upgrade CHART"+encrypted, "a move is under way")
	w.churn("node3")
	w.check("during the switch")

	helm(w.Lab, 0, move+"finish"+encrypted)
	w.AwaitKubectlWeave("status", 0, "from Weave Net: finishing\n")
	w.Kubectl("delete -n kube-system daemonset/weave-net configmap/weave-net")
	w.Kubectl("delete -n kube-system --ignore-not-found serviceaccount,role,rolebinding,clusterrole,clusterrolebinding weave-net")
	w.AwaitKubectlWeave("status", 0, "from Weave Net: done\n")
	restartAgent(w, "node3")
	w.AwaitKubectlWeave("status", 0, "from Weave Net: done\n")
	w.check("during the finish")
	helm(w.Lab, 0, "upgrade CHART --wait"+encrypted)
	w.check("while the agents were replaced")
	wire.WantSecret("during the move")
	w.wantPlainInstall("10.32.0.0/12", 1440)
}

func restartAgent(w *load, name string) {
	w.Kubectl("delete pod -n kube-system -l name=weave-net-migration --field-selector spec.nodeName=%s", name)
}
