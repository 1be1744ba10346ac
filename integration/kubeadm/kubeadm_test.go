//go:build e2e

package kubeadm

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/harness"
	"weave-cni/integration/qemu"
)

// A cluster is a guest after kubeadm init. etcd and kubectl run outside it, where they are not emulated.
type cluster struct {
	*harness.Guest
	kubectlCommand string
	start          time.Time
}

func TestAServiceAndAPolicyHoldThroughAReboot(t *testing.T) {
	c := initCluster(t)
	c.Sh("ctr -n k8s.io images import %s/dist/weave-cni.tar", harness.GuestCheckout)
	harness.Mentions(t, c.kubectl("get node guest --no-headers"), "NotReady")
	c.kubectl("apply -f %s/deploy/weave-net.yaml", harness.Checkout)
	c.kubectl("wait node guest --for condition=Ready --timeout %v", c.Timeout)
	c.logProgress("the node is Ready")

	for _, role := range []string{"server", "friend", "outsider"} {
		c.await(`run %s --labels role=%[1]s --image localhost/busybox:lab --port 80 --expose \
			--overrides '{"spec": {"terminationGracePeriodSeconds": 1}}' --command -- httpd -f -h /etc`, role)
	}
	c.await("%s", c.request("outsider", "server"))
	c.logProgress("a Service answers")

	c.kubectl("apply -f - <<'END'\n%s\nEND", harness.PolicyManifest("default", "friends", harness.FromFriends))
	c.await("%s explain default/outsider default/server 80 2>&1 | grep -i denied", weaveInAgent)
	c.wantPolicyInForce()
	c.logProgress("the policy holds")

	blocks := c.kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'")
	c.Reboot()
	c.logProgress("the guest has rebooted")
	c.wantPolicyInForce()
	harness.Equal(t, "the blocks", c.kubectl("get addressblocks -o 'jsonpath={..metadata.uid}'"), blocks)
	c.logProgress("the policy holds again")
}

const weaveInAgent = "exec -n kube-system daemonset/weave-net -- /home/weave/weave"

func initCluster(t *testing.T) *cluster {
	programs := harness.Checkout + "/.tools/lab/kubernetes/bin"
	c := &cluster{start: time.Now(), Guest: harness.NewGuestWithCPUs(t, 2)}
	c.Timeout = 20 * time.Minute
	c.AddDrive(harness.SwitchSh(t, "%s/integration/kubeadm/build-drive --find", harness.Checkout))
	dir, etcdURL := t.TempDir(), "http://"+harness.Outside4+":2379"
	etcd := harness.SwitchSh(t, `%s/etcd --data-dir %s/etcd --unsafe-no-fsync --listen-client-urls %s --advertise-client-urls %[3]s \
		>%[2]s/etcd.log 2>&1 & echo $!`, programs, dir, etcdURL)
	t.Cleanup(func() { harness.SwitchSh(t, "kill -KILL %s", etcd) })
	c.Sh("set -o pipefail; %s/integration/kubeadm/init.sh %s 2>&1 | cat >%s", harness.GuestCheckout, etcdURL, qemu.OutputPort)
	if err := os.WriteFile(dir+"/admin.conf", []byte(c.Sh("cat /etc/kubernetes/admin.conf")), 0o600); err != nil {
		t.Fatal(err)
	}
	c.kubectlCommand = fmt.Sprintf("env -u HTTPS_PROXY -u https_proxy %s/kubectl --kubeconfig %s/admin.conf --cache-dir %[2]s",
		programs, dir)
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := harness.TrySwitchSh(`%s get nodes,pods,events -A -o wide --request-timeout 1m
				%[1]s logs -n kube-system daemonset/weave-net --tail 40 --request-timeout 1m`, c.kubectlCommand)
			t.Log(state)
		}
	})
	c.logProgress("kubeadm init is done")
	return c
}

func (c *cluster) logProgress(what string) {
	c.T.Helper()
	c.T.Logf("after %v %s", time.Since(c.start).Round(time.Second), what)
}

func (c *cluster) tryKubectl(format string, args ...any) (string, error) {
	return harness.TrySwitchSh("%s %s", c.kubectlCommand, fmt.Sprintf(format, args...))
}

func (c *cluster) kubectl(format string, args ...any) string {
	c.T.Helper()
	return harness.SwitchSh(c.T, "%s %s", c.kubectlCommand, fmt.Sprintf(format, args...))
}

// await repeats a kubectl command until it succeeds.
func (c *cluster) await(format string, args ...any) string {
	c.T.Helper()
	for deadline := time.Now().Add(c.Timeout); ; time.Sleep(5 * time.Second) {
		output, err := c.tryKubectl(format, args...)
		if err == nil {
			return output
		} else if time.Now().After(deadline) {
			c.T.Fatalf("gave up waiting for kubectl %s: %v\n%s", fmt.Sprintf(format, args...), err, output)
		}
	}
}

// request returns the kubectl command by which a pod fetches a file from a Service.
func (c *cluster) request(pod, service string) string {
	address := c.await("get service %s -o 'jsonpath={.spec.clusterIP}'", service)
	return fmt.Sprintf("exec %s -- timeout 20 wget -qO- http://%s/passwd", pod, address)
}

func (c *cluster) wantPolicyInForce() {
	c.T.Helper()
	harness.Mentions(c.T, c.await("%s", c.request("friend", "server")), "root:")
	// So the outsider's own network is not what fails next.
	c.await("%s", c.request("outsider", "friend"))
	output, _ := c.tryKubectl("%s", c.request("outsider", "server"))
	if !strings.Contains(output, "exit code 143") { // of timeout's signal
		c.T.Fatalf("the outsider's request did not time out: %s", output)
	}
	harness.Mentions(c.T, c.await("%s doctor", weaveInAgent), "Pods can start and reach the network.")
}
