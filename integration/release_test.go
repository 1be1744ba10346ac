package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestContainerdStartsAContainerOnAnInstalledNode(t *testing.T) {
	programs := filepath.Join(scratch, "containerd")
	uidMap, _ := os.ReadFile("/proc/self/uid_map")
	if _, err := os.Stat(programs); err != nil || !strings.Contains(string(uidMap), "4294967295") {
		lacks(t, "containerd, which make test fetches, or the real root that it needs")
	}
	n := newInstalledNode(t)
	outside := n.outside()
	n.env = append(n.env, "PATH="+programs+":"+os.Getenv("PATH"))
	n.sh("mount -t cgroup2 cgroup2 /sys/fs/cgroup; mkdir -p /opt/rootfs/bin; cp %s/busybox /opt/rootfs/bin", programs)
	n.write("/etc/containerd/config.toml", "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]")
	daemon := n.command(programs + "/containerd")
	n.must(daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the test's context has killed it
	n.eventually("containerd answers", func() bool {
		_, err := n.try("test -S /run/containerd/containerd.sock && ctr version")
		return err == nil
	})

	output := n.sh(`ctr run --rm --cni --cpu-shares 0 --cgroup /weave-cni-test-%x --rootfs /opt/rootfs web /bin/busybox sh -ec \
		'busybox ip address; busybox ping -c 1 -W 10 %s'`, rand.Uint64(), outside4)
	mentions(t, output, "inet 10.32.0.2/12", "1 packets received")
	n.wantAttached(0, 0)
	n.start().reach(outside, outside4)
}

// onHost runs a script outside any node, where the checkout and Go's caches are in sight.
func onHost(t *testing.T, dir, format string, args ...any) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", fmt.Sprintf(format, args...))
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, output)
	}
}

func TestAFreshCloneAndItsArchiveInstall(t *testing.T) {
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		lacks(t, "a git checkout")
	}
	dir, err := os.MkdirTemp(scratch, "release")
	if err != nil {
		t.Fatal(err)
	}
	onHost(t, dir, `git -c safe.directory='*' clone -q 'file://%s' clone; make -C clone build dist ARCHES=%s
		cd clone/dist; sha256sum -c SHA256SUMS; mkdir ../../unpacked; tar -C ../../unpacked --strip-components 1 -xf *.tar.gz`, checkout, runtime.GOARCH)
	for name, install := range map[string]string{
		"clone":   "make -C clone -o build install INSTALL_FLAGS='--range 10.1.0.0/24'",
		"archive": "grep -q vishvananda/netlink unpacked/THIRD_PARTY_LICENSES; unpacked/weave install --range 10.1.0.0/24",
	} {
		t.Run(name, func(t *testing.T) {
			n := newBlankNode(t)
			n.sh("cd %s; %s; mount -t tmpfs tmpfs clone; mount -t tmpfs tmpfs unpacked", dir, install)
			n.start().reach(n.self(), "10.1.0.1")
			n.sh("%s/weave-plugin-* doctor", binDir)
		})
	}
}
