//go:build e2e

package kubernetes

import (
	"fmt"

	"weave-cni/integration/harness"
)

// checkPostStartHook starts a pod on node3 whose hook waits for the server, which a policy isolates on node2.
// The kubelet publishes the pod's address only once the hook has returned.
func checkPostStartHook(l *harness.Lab, server *harness.KubePod) {
	server.ListenTCP(15010)
	l.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hooked"}, "spec": {
		"nodeName": "node3", "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
		"containers": [{"name": "main", "image": "localhost/busybox:lab", "command": ["sleep", "inf"], "lifecycle": {"postStart": {
			"exec": {"command": ["sh", "-c", "until nc -w 1 %s 15010 -e true; do sleep 1; done"]}}}}]}}`, server.Addrs[0]))
	l.Kubectl("wait pod/hooked --for condition=Ready --timeout 1m")
}

// checkDeletedState deletes the host's directory behind the agent's volume.
func checkDeletedState(l *harness.Lab, client, server *harness.KubePod) {
	l.Eventually("it is deleted", func() bool {
		_, err := client.Node.Try("rm -r /run/weave")
		return err == nil
	})
	later := harness.OnNode(client.NodeName, harness.PodWithRole("later", "client"))
	l.StartPods(later)
	later.AwaitReach(server.Pod)
	client.AwaitReach(server.Pod)
	later.AwaitReach(client.Pod)
}
