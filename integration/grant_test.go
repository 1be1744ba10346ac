package integration

import (
	"net/netip"
	"testing"
)

// These test the plugin on a cluster's node, with a grant in the place of the agent.

func newGrantedNode(t *testing.T, lines string) *node {
	n := newNode(t)
	n.write("/var/lib/weave/node.json", `{"version": 1, "range": "10.32.0.0/12", "cluster": true}`)
	n.grant(lines)
	return n
}

func (n *node) grant(lines string) { n.write(dataDir+"/grant", "weave-grant 1\n"+lines+"\nend\n") }

func TestAddressesComeFromGrantedBlocksAlone(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/30\nblock 10.47.255.252/30\navoid 10.40.0.2")
	pods := n.attachAll(conf(), 5)
	for _, p := range pods {
		// The rest is the gateway, the avoided one, and the range's broadcast address.
		mentions(t, " 10.40.0.0 10.40.0.3 10.47.255.252 10.47.255.253 10.47.255.254 ", " "+p.addrs[0].String()+" ")
		if p != pods[0] {
			p.reachPod(pods[0])
		}
	}
	equal(t, "the routes of a pod in the second block", pods[4].sh(`ip route | sed "s/ dev eth0.*//" | paste -sd,`),
		"default via 10.40.0.1,10.32.0.0/12 via 10.40.0.1,10.40.0.1,10.47.255.252/30")
	equal(t, "the node's routes", n.sh("ip route | cut -d' ' -f1 | paste -sd,"), "10.40.0.0/30,10.47.255.252/30")
	n.call("ADD", conf(), n.newPod()).fails(11, "this node's blocks", "claiming another")
	n.call("ADD", confOf("weave-ipam"), n.newPod()).fails(11, "this node's blocks")
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=IP=10.40.0.2").fails(100, "another plugin")
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=IP=10.41.0.2").fails(7, "outside")
	n.call("STATUS", conf(), nil).ok()

	n.grant("")
	n.call("STATUS", conf(), nil).fails(50, "no grant")
	n.call("ADD", conf(), n.newPod()).fails(11, "no grant")
	n.call("DEL", conf(), pods[0]).ok()
	equal(t, "an address outside the cluster's range", n.call("ADD", conf(`"ipam": {"subnet": "10.1.0.0/24"}`), n.newPod()).ok().address(), "10.1.0.2/24")
}

func TestAConfigurationCannotHideLeasesFromTheAgent(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/26")
	n.call("ADD", conf(`"ipam": {"dataDir": "/run/other"}`), n.newPod()).fails(7, "ipam.dataDir")
	n.call("ADD", conf(`"bridge": "other"`), n.newPod()).fails(7, `bridge "other"`)
	equal(t, "an address in a subnet", n.call("ADD", conf(`"ipam": {"subnet": "10.40.0.32/28"}`), n.newPod()).ok().address(), "10.40.0.33/12")
}

func TestAnADDKeepsNoAddressOfABlockThatWasWithdrawnUnderIt(t *testing.T) {
	for _, plugin := range []string{"weave-net", "weave-ipam"} {
		t.Run(plugin, func(t *testing.T) {
			n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.41.0.0/26\nblock 10.40.0.0/26")
			p := n.newPod()
			frozen := n.freezeAt("map.swap", "ADD", confOf(plugin), p)
			n.grant("gateway 10.40.0.1/12\nblock 10.40.0.0/26")
			mentions(t, frozen.resume().ok().stderr.String(), "failpoint")
			equal(t, "the address", p.addrs[0], netip.MustParseAddr("10.40.0.0"))
			equal(t, "the leases", len(n.leases()), 1)
		})
	}
}
