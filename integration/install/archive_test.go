package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"weave-cni/integration/harness"
)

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
	if _, err := os.Stat(filepath.Join(harness.Checkout, ".git")); err != nil {
		harness.Lacks(t, "a git checkout")
	}
	dir, err := os.MkdirTemp(harness.Scratch, "release")
	if err != nil {
		t.Fatal(err)
	}
	onHost(t, dir, `git -c safe.directory='*' clone -q 'file://%s' clone; make -C clone build dist ARCHES=%s
		cd clone/dist; sha256sum -c SHA256SUMS; mkdir ../../unpacked; tar -C ../../unpacked --strip-components 1 -xf *.tar.gz`,
		harness.Checkout, runtime.GOARCH)
	for name, install := range map[string]string{
		"clone":   "make -C clone -o build install INSTALL_FLAGS='--range 10.1.0.0/24'",
		"archive": "grep -q vishvananda/netlink unpacked/THIRD_PARTY_LICENSES; unpacked/weave install --range 10.1.0.0/24",
	} {
		t.Run(name, func(t *testing.T) {
			n := harness.NewBlankNode(t)
			n.Sh("cd %s; %s; mount -t tmpfs tmpfs clone; mount -t tmpfs tmpfs unpacked", dir, install)
			n.StartPod().Reach(n.Self(), "10.1.0.1")
			n.Sh("%s/weave-plugin-* doctor", harness.BinDir)
		})
	}
}
