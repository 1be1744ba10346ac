//go:build e2e

package migration

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestFlannelWithVXLANIsLeftForANewRange(t *testing.T) {
	moveFromFlannel(startLoad(newLab(t, "", flannel("vxlan")), false), "vxlan", "10.64.0.0/16")
}

func TestFlannelWithHostGWIsLeftInItsOwnRange(t *testing.T) {
	moveFromFlannel(startLoad(newLab(t, "", flannel("host-gw")), false), "host-gw", "10.244.0.0/16")
}

func moveFromFlannel(w *load, backend, whole string) {
	migrate, before := "migrate --yes --range "+whole, traces(w.Lab, nodes...)
	w.KubectlWeave(migrate+" --dry-run", 0, "flannel", backend, "10.244.0.0/16", "flannel enforces none: default/locked")
	interrupt(w.Lab, migrate, "node1 has switched")
	w.wantTrueSources(w.third, w.client, w.server)
	interrupt(w.Lab, "migrate --rollback --yes", "Deleting our objects")
	w.KubectlWeave("migrate --rollback --yes", 0, "All is as it was")
	w.check("up to the first node and back")
	harness.Equal(w.T, "the nodes", traces(w.Lab, nodes...), before)

	interrupt(w.Lab, migrate, "Starting the agents")
	w.KubectlWeave(migrate, 0, "All traffic")
	w.deny()
	restartAgent(w, "node2")
	replace(w, "node3")
	w.AwaitKubectlWeave("status", 0, "from flannel: switched\n")
	w.wantTrueSources(w.third, w.client, w.server)
	w.check("during the switch, and while a node joined")

	started := w.timeStarts()
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the nodes")
	interrupt(w.Lab, "migrate --finish --yes", "Waiting for the agents")
	w.KubectlWeave("migrate --finish --yes", 0, "The cluster runs weave-cni")
	w.check("during the finish")
	started()
	w.Outside.AwaitPort(w.third.Pod, "172.30.0.3#5353")
	w.wantPlainInstall(whole, 1450)
}

// replace has a node leave the cluster, and one of its name join that knows of no network.
func replace(w *load, name string) {
	w.Kubectl("delete pod third")
	w.Run("stop-node %s", name)
	w.Kubectl("delete node %s", name)
	w.Kubectl("delete pod -A --force --field-selector spec.nodeName=%s", name)
	harness.SwitchSh(w.T, "cd %s; rm -rf etc/cni/net.d/* var/lib/cni/* var/lib/weave/*", w.Run("root %s", name))
	boot(w, name)
	w.Kubectl(`patch node %s -p '{"spec": {"podCIDR": "10.244.3.0/24"}}'`, name)
	w.StartPods(w.third)
}
