//go:build e2e

package vm

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestTheGuestIsAWholeMachineThatCannotWriteTheHosts(t *testing.T) {
	g := harness.NewGuest(t)
	t.Log(g.Sh("uname -r; containerd --version; podman --version; systemd-analyze"))
	harness.Equal(t, "systemd's state", g.Sh("systemctl is-system-running || systemctl --failed"), "running")
	harness.Equal(t, "the cgroups", g.Sh("stat -fc %%T /sys/fs/cgroup"), "cgroup2fs")
	g.Sh("ping -c 1 -W 60 %s; ping -c 1 -W 60 %s", harness.Outside4, harness.Outside6)
	for _, share := range []string{harness.GuestCheckout, harness.GuestScratch} {
		output, _ := g.Try("mount -o remount,rw %s; touch %[1]s/written", share)
		harness.Mentions(t, output, "Read-only file system")
	}
}
