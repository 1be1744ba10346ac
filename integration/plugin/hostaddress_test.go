package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func forBothPlugins(t *testing.T, test func(t *testing.T, plugin string)) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		t.Run(plugin, func(t *testing.T) { test(t, plugin) })
	}
}

func TestTheHostsAddressesAreNeverGivenOut(t *testing.T) {
	forBothPlugins(t, func(t *testing.T, plugin string) {
		n, c := harness.NewNode(t), harness.ConfOf(plugin, harness.DualStack)
		n.Sh(`ip link add idle type bridge # down, so that its IPv6 address has no route
			ip address add 10.32.0.2/32 dev lo; ip address add fd00:32::2/128 dev lo
			ip address add 10.32.0.3/32 dev idle; ip address add fd00:32::3/128 dev idle`)
		harness.Equal(t, "the first addresses", fmt.Sprint(n.Attach(c).Addrs), "[10.32.0.4 fd00:32::4]")
		before := n.Snapshot()
		for _, addr := range []string{"10.32.0.2", "fd00:32::3"} {
			n.Call("ADD", c, n.NewPod(), "CNI_ARGS=IP="+addr).Fails(100, addr, "in use by this host")
		}
		n.WantUnchanged(before)

		n.Sh("ip link delete idle")
		n.Attach(c, "CNI_ARGS=IP=10.32.0.3,fd00:32::3")
	})
}

func TestThousandsOfHostAddressesAreSkipped(t *testing.T) {
	forBothPlugins(t, func(t *testing.T, plugin string) {
		n := harness.NewNode(t)
		n.Sh(`ip route add local 10.32.8.0/21 dev lo
			for i in $(seq 2 2047); do echo address add 10.32.$((i / 256)).$((i %% 256))/32 dev lo; done | ip -batch -`)
		harness.Equal(t, "the first address", fmt.Sprint(n.Attach(harness.ConfOf(plugin)).Addrs), "[10.32.16.0]")
	})
}

func TestARangeIsFullWhenTheHostHasTheRest(t *testing.T) {
	forBothPlugins(t, func(t *testing.T, plugin string) {
		n, c := harness.NewNode(t), harness.ConfOf(plugin, harness.TinyRange)
		n.Sh("ip address add 10.32.0.2/32 dev lo; ip address add 10.32.0.6/32 dev lo")
		pods := n.AttachAll(c, 3)
		n.Call("ADD", c, n.NewPod()).Fails(11, "3 of 3")
		n.Call("STATUS", c, nil).Fails(50, "3 of 3")
		n.Call("DEL", c, pods[1]).OK()
		harness.Equal(t, "the next address", n.Attach(c).Addrs[0], pods[1].Addrs[0])
	})
}

func TestTheHostsAddressesAreSkippedInAGrantedBlock(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/30")
	n.Sh("ip address add 10.40.0.0/32 dev lo; ip address add 10.40.0.2/32 dev lo")
	harness.Equal(t, "the address", fmt.Sprint(n.Attach(harness.Conf()).Addrs), "[10.40.0.3]")
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(11, "this node's blocks")
}

func TestAnotherIPAMPluginCannotGiveOutTheHostsAddress(t *testing.T) {
	n := harness.NewNode(t)
	n.Sh("ip address add 10.1.0.5/32 dev lo")
	p, before := n.NewPod(), n.Snapshot()
	n.Call("ADD", harness.Conf(`"ipam": {"type": "static", "addresses": [{"address": "10.1.0.5/24"}]}`), p).
		Fails(100, "10.1.0.5", "in use by this host")
	n.WantUnchanged(before)
}
