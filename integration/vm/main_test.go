//go:build e2e

// Package vm tests the product on a real distribution: Debian 12 under QEMU, with its own kernel, systemd, udev and cgroup v2.
//
//	go test -tags e2e ./integration/vm -run Podman -v
//
// A test drives a guest of its own from outside. harness.NewGuest resumes a snapshot of a booted one, in a few seconds.
//
//	g := harness.NewGuest(t)
//	g.Install()                               // the README's make install, as the user "user"
//	g.Sh("systemctl start firewalld")         // bash -e, as root; also Try, Eventually and Write
//	g.Sh("/checkout/bin/weave doctor")        // the checkout is there, read-only
//	harness.SwitchSh(t, "ping -c 1 %s", harness.Node4)    // from the outside
//	g.Reboot()                                // a real one, of about a minute
//
// Commands go over a serial port, so they work whatever becomes of the network. systemd-networkd gives eth0 harness.Node4
// and Node6, by /etc/systemd/network/10-eth0.network. Its gateway is harness.Outside4 and Outside6, in the tests' own namespace.
// containerd runs. NetworkManager, nftables, firewalld and ufw are installed and disabled. /srv/rootfs is busybox, for
// containers, and /checkout/.tools/bin has cnitool. build-disk lists all the packages.
//
// A test of cluster or policy that needs a full kernel has a name that ends in InAGuest, and this form:
//
//	func TestSomethingInAGuest(t *testing.T) {
//		harness.InGuest(t, func(t *testing.T) { c := harness.NewCluster(t); ... })
//	}
//
// The function runs on the guest's kernel, with its nodes as namespaces there. The API server stays outside, but has its usual
// address. The lab's programs have their usual path below harness.Checkout. "make e2e-vm" runs such tests and "make e2e" does not;
// "go test -tags e2e ./integration/cluster -run Something" works once "make guest" has built the disk.
package vm

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "guest") }
