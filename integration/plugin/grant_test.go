package plugin

import (
	"net/netip"
	"testing"

	"weave-cni/integration/harness"
)

// These test the plugin on a cluster's node, with a grant in the place of the agent.

func newGrantedNode(t *testing.T, lines string) *harness.Node {
	n := harness.NewNode(t)
	n.Write("/var/lib/weave/node.json", `{"version": 1, "range": "10.32.0.0/12", "cluster": true}`)
	writeGrant(n, lines)
	return n
}

func writeGrant(n *harness.Node, lines string) {
	n.Write(harness.DataDir+"/grant", "weave-grant 1\n"+lines+"\nend\n")
}

func TestAddressesComeFromGrantedBlocksAlone(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/30\nblock 10.47.255.252/30\navoid 10.40.0.2")
	pods := n.AttachAll(harness.Conf(), 5)
	for _, p := range pods {
		// The rest is the gateway, the avoided one, and the range's broadcast address.
		harness.Mentions(t, " 10.40.0.0 10.40.0.3 10.47.255.252 10.47.255.253 10.47.255.254 ", " "+p.Addrs[0].String()+" ")
		if p != pods[0] {
			p.ReachPod(pods[0])
		}
	}
	harness.Equal(t, "the routes of a pod in the second block", pods[4].Sh(`ip route | sed "s/ dev eth0.*//" | paste -sd,`),
		"default via 10.40.0.1,10.32.0.0/13 via 10.40.0.1,10.40.0.0/13 via 10.40.0.1,10.40.0.1,10.47.255.252/30")
	harness.Equal(t, "the node's routes", n.Sh("ip route | cut -d' ' -f1 | paste -sd,"), "10.40.0.0/30,10.47.255.252/30")
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(11, "this node's blocks", "claiming another")
	n.Call("ADD", harness.ConfOf("weave-ipam"), n.NewPod()).Fails(11, "this node's blocks")
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=IP=10.40.0.2").Fails(100, "another plugin")
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=IP=10.41.0.2").Fails(7, "outside")
	n.Call("STATUS", harness.Conf(), nil).OK()

	writeGrant(n, "")
	n.Call("STATUS", harness.Conf(), nil).Fails(50, "no grant")
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(11, "no grant")
	n.Call("DEL", harness.Conf(), pods[0]).OK()
	harness.Equal(t, "an address outside the cluster's range",
		n.Call("ADD", harness.Conf(`"ipam": {"subnet": "10.1.0.0/24"}`), n.NewPod()).OK().Address(), "10.1.0.2/24")
}

func TestAConfigurationCannotHideLeasesFromTheAgent(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/26")
	n.Call("ADD", harness.Conf(`"ipam": {"dataDir": "/run/other"}`), n.NewPod()).Fails(7, "ipam.dataDir")
	n.Call("ADD", harness.Conf(`"bridge": "other"`), n.NewPod()).Fails(7, `bridge "other"`)
	harness.Equal(t, "an address in a subnet",
		n.Call("ADD", harness.Conf(`"ipam": {"subnet": "10.40.0.32/28"}`), n.NewPod()).OK().Address(), "10.40.0.33/12")
}

func TestAnADDKeepsNoAddressOfABlockThatWasWithdrawnUnderIt(t *testing.T) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		t.Run(plugin, func(t *testing.T) {
			n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.41.0.0/26\nblock 10.40.0.0/26")
			p := n.NewPod()
			frozen := n.FreezeAt("map.swap", "ADD", harness.ConfOf(plugin), p)
			writeGrant(n, "gateway 10.40.0.1/12\nblock 10.40.0.0/26")
			harness.Mentions(t, frozen.Resume().OK().Stderr.String(), "failpoint")
			harness.Equal(t, "the address", p.Addrs[0], netip.MustParseAddr("10.40.0.0"))
			harness.Equal(t, "the leases", len(n.Leases()), 1)
		})
	}
}
