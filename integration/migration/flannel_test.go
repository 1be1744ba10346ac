//go:build e2e

package migration

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
	"weave-cni/internal/api"
)

func TestFlannelWithVXLANIsLeftForANewRange(t *testing.T) {
	moveFromFlannel(startLoad(newLab(t, "", flannel("vxlan")), false), "vxlan", "10.64.0.0/16", true)
}

func TestFlannelWithHostGWIsLeftInItsOwnRange(t *testing.T) {
	moveFromFlannel(startLoad(newLab(t, "", flannel("host-gw")), false), "host-gw", "10.244.0.0/16", false)
}

func moveFromFlannel(w *load, backend, whole string, reboots bool) {
	migrate, before := "migrate --yes --range "+whole, traces(w.Lab, nodes...)
	w.KubectlWeave(migrate+" --dry-run", 0, "flannel", backend, "10.244.0.0/16", "flannel enforces none: default/locked")
	interrupt(w.Lab, migrate, "node1 has switched")
	w.wantTrueSources(w.third, w.client, w.server)
	interrupt(w.Lab, "migrate --rollback --yes", "Deleting our objects")
	w.KubectlWeave("migrate --rollback --yes", 0, "All is as it was")
	w.check("up to the first node and back")
	harness.Equal(w.T, "the nodes", traces(w.Lab, nodes...), before)
	harness.Omits(w.T, objects(w.Lab), "migration")

	interrupt(w.Lab, migrate, "Starting the agents")
	w.KubectlWeave(migrate, 0, "All traffic")
	w.deny()
	restartAgent(w, "node2")
	replace(w)
	if reboots {
		rebootWithALateAgent(w)
	}
	w.AwaitKubectlWeave("status", 0, "from flannel: switched\n")
	w.Kubectl("delete event --all") // or status would warn of the pods that waited, for two minutes
	w.wantTrueSources(w.third, w.client, w.server)
	w.check("during the switch, and while a node came and went")

	started := w.timeStarts()
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the nodes")
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the agents")
	w.KubectlWeave("migrate --finish --yes", 0, "The cluster runs weave-cni")
	w.check("during the finish")
	started()
	w.Outside.AwaitPort(w.third.Pod, "172.30.0.3#5353")
	w.wantPlainInstall(whole, 1450)
}

// replace has node3 leave the cluster, and one of its name join that knows of no network, and that gets our image late.
func replace(w *load) {
	w.Kubectl("delete pod third")
	release := withholdImage(w, "node3")
	w.Run("stop-node node3")
	w.Kubectl("delete node node3")
	w.Kubectl("delete pod -A --force --field-selector spec.nodeName=node3")
	harness.SwitchSh(w.T, "cd %s; rm -rf etc/cni/net.d/* var/lib/cni/* var/lib/weave/*", w.Run("root node3"))
	boot(w, "node3")
	w.Kubectl(`patch node node3 -p '{"spec": {"podCIDR": "10.244.3.0/24"}}'`)
	w.Kubectl("wait node node3 --for condition=Ready --timeout 2m")
	unguarded := fmt.Sprintf("'%s=%s'", api.MoveAnnotation, harness.ToJSON(api.Move{State: api.MoveStarting, Unguarded: true}))
	for _, ours := range []string{"", unguarded} {
		refusal, _ := w.Admin("kubectl annotate node node3 --dry-run=server flannel.alpha.coreos.com/kube-subnet-manager=true %s", ours)
		harness.Mentions(w.T, refusal, "flannel must wait for the pod of weave-net-migration")
	}
	w.CreatePods(w.third)
	wantPolicyFromTheStart(w, "joined", "/run/flannel/subnet.env", release)
	w.Find(w.third)
}

func rebootWithALateAgent(w *load) {
	release := withholdImage(w, "node3")
	w.Run("stop-node node3")
	boot(w, "node3")
	w.Eventually("flannel is up", func() bool { return w.Nodes["node3"].Sh("ls /run/flannel 2>/dev/null || true") == "subnet.env" })
	wantPolicyFromTheStart(w, "rebooted", "weave-net-migration", release)
	awaitThird(w)
}

// withholdImage keeps our agent from starting again on a node, until its result is called.
func withholdImage(w *load, name string) (release func()) {
	w.Run("exec %s ctr -n k8s.io images rm weave-cni.internal/weave-kube:local", name)
	return func() {
		w.Run("load %s/dist/weave-cni.tar", harness.Checkout)
		restartAgent(w, name)
	}
}

// wantPolicyFromTheStart sends an isolated pod to node3, where flannel runs and our agent does not yet.
func wantPolicyFromTheStart(w *load, name, refusal string, startAgent func()) {
	isolated := pod("node3", name, "locked")
	w.CreatePods(isolated)
	w.Eventually(name+" is refused a network", func() bool {
		if w.Kubectl("get pod %s -o jsonpath={.status.podIP}", name) != "" {
			w.T.Fatalf("%s has a network, and no agent to enforce its policy", name)
		}
		return strings.Contains(w.Kubectl("get event --field-selector involvedObject.name=%s", name), refusal)
	})
	startAgent()
	w.Find(isolated)
	isolated.AwaitReach(w.client.Pod)
	w.client.CannotReachPod(isolated.Pod)
	w.Kubectl("delete pod %s --wait=false", name)
}
