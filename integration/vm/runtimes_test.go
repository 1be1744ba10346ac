//go:build e2e

package vm

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// The containers serve their own /bin. As process 1, httpd would ignore the signal that ends it at shutdown.
const httpServer = `/bin/sh -c 'trap exit TERM; /bin/httpd -f -p 80 -h /bin & wait'`

func TestContainerdAndPodmanShareTheNetworkBeforeAndAfterAReboot(t *testing.T) {
	g := harness.NewGuest(t)
	g.Install()
	g.Sh("systemctl enable podman-restart")
	g.Sh("podman run --detach --name of-podman --restart always --stop-timeout 1 --network weave --publish 8080:80 --rootfs /srv/rootfs %s",
		httpServer)
	startUnderContainerd(g, "before")
	wantContainersConnected(g, "before")

	g.Reboot()
	// Nobody sent DEL for containerd's container, and systemd has started Podman's again.
	harness.Equal(t, "the containers after the reboot", len(attachedAddresses(g)), 1)
	startUnderContainerd(g, "after")
	wantContainersConnected(g, "after")

	g.Sh("podman rm --force --time 0 of-podman")
	harness.Equal(t, "the containers after Podman's DEL", len(attachedAddresses(g)), 1)
}

func startUnderContainerd(g *harness.Guest, name string) {
	g.Sh("ctr run --detach --null-io --cni --rootfs /srv/rootfs %s %s", name, httpServer)
}

// attachedAddresses returns each container's address. Anything else that the node holds, such as a leaked lease, fails the test.
func attachedAddresses(g *harness.Guest) map[string]netip.Addr {
	g.T.Helper()
	var attachments []struct {
		Container, State string
		Addresses        []netip.Addr
	}
	if err := json.Unmarshal([]byte(g.Sh("/checkout/bin/weave ps --json")), &attachments); err != nil {
		g.T.Fatal(err)
	}
	addresses := map[string]netip.Addr{}
	for _, a := range attachments {
		harness.Equal(g.T, "the state of "+a.Container, a.State, "attached")
		addresses[a.Container] = a.Addresses[0]
	}
	return addresses
}

func wantContainersConnected(g *harness.Guest, containerdName string) {
	g.T.Helper()
	podmanID, podmanPID, _ := strings.Cut(g.Sh("podman inspect --format '{{.Id}} {{.State.Pid}}' of-podman"), " ")
	containerdPID := g.Sh(`ctr task list | awk '$1 == "%s" { print $2 }'`, containerdName)
	addresses := attachedAddresses(g)
	harness.Equal(g.T, fmt.Sprint("the number of ", addresses), len(addresses), 2)
	for pid, peer := range map[string]netip.Addr{podmanPID: addresses["default-"+containerdName], containerdPID: addresses[podmanID]} {
		// The outside has no route to containers, so its answer shows the masquerade.
		own := g.Sh(`nsenter --target %s --net busybox sh -ec 'wget --spider -q http://%s/sh; ping -q -c 1 -W 60 %s; ip -o -4 address'`,
			pid, peer, harness.Outside4)
		harness.Mentions(g.T, own, "inet 10.32.0.")
		harness.Omits(g.T, own, peer.String()+"/")
	}
	harness.Mentions(g.T, g.GetFromOutside(8080, "/sh"), "200 OK")
	harness.Mentions(g.T, g.Sh("/checkout/bin/weave doctor"), "Pods can start and reach the network.")
}
