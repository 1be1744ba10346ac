package install

import (
	"os"
	"path/filepath"
	"testing"

	"weave-cni/integration/harness"
)

func TestContainerdStartsAContainerOnAnInstalledNode(t *testing.T) {
	fetched, programs := filepath.Join(harness.Checkout, ".tools/containerd"), t.TempDir()
	harness.NeedRealRoot(t)
	if _, err := os.Stat(fetched); err != nil {
		harness.Lacks(t, "containerd, which make test fetches")
	}
	onHost(t, programs, "cp %s/* .", fetched)
	n := harness.NewInstalledNode(t)
	outside := n.Outside()
	n.Env = append(n.Env, "PATH="+programs+":"+os.Getenv("PATH"))
	n.MountCgroups()
	n.Sh("mkdir -p /opt/rootfs/bin; cp %s/busybox /opt/rootfs/bin", programs)
	n.Write("/etc/containerd/config.toml", "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]")
	daemon := n.Command(programs + "/containerd")
	n.Must(daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the test's context has killed it
	n.Eventually("containerd answers", func() bool {
		_, err := n.Try("test -S /run/containerd/containerd.sock && ctr version")
		return err == nil
	})

	output := n.Sh(`ctr run --rm --cni --cpu-shares 0 --cgroup /weave-cni-test --rootfs /opt/rootfs web /bin/busybox sh -ec \
		'busybox ip address; busybox ping -c 1 -W 10 %s'`, harness.Outside4)
	harness.Mentions(t, output, "inet 10.32.0.2/12", "1 packets received")
	n.WantAttached(0, 0)
	n.StartPod().Reach(outside, harness.Outside4)
}
