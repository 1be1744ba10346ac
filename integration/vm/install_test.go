//go:build e2e

package vm

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestTheReadmesTwoCommandsGiveAHealthyNodeAndUninstallLeavesNothing(t *testing.T) {
	g := harness.NewGuest(t)
	const state = `find /opt /usr/lib/cni /etc/cni /var/lib/weave /run/weave -printf '%%p %%s\n' 2>/dev/null | sort
		ip -o link | cut -d: -f2; nft list ruleset | grep -i weave || true`
	harness.Mentions(t, g.Sh("cat /etc/containerd/config.toml"), "/usr/lib/cni")
	before := g.Sh(state)

	harness.Omits(t, g.Install(), "warning")
	diagnosis := g.Sh("cd %s; runuser -u user -- sudo bin/weave doctor", harness.GuestCheckout)
	harness.Mentions(t, diagnosis, "in /usr/lib/cni", "containerd (pid", "a second pod, the way out by eth0", "Pods can start")
	harness.Omits(t, diagnosis, "symptom")
	g.Sh("ctr run --rm --cni --rootfs /srv/rootfs once /bin/ping -c 1 -W 60 %s", harness.Outside4)

	// With no container yet, only the probe can show this.
	g.Write(wiredFile, wiredNetwork)
	g.Sh("networkctl reload")
	for range 3 { // the probe races networkd
		output, _ := g.Try("%s doctor", weave)
		harness.Mentions(t, output, "failure  probe", wiredFile)
	}

	harness.Omits(t, g.Sh("%s uninstall", weave), "warning")
	harness.Equal(t, "the guest", g.Sh(state), before)
}
