package plugin

import (
	"net/netip"
	"testing"

	"weave-cni/integration/harness"
)

const dualStackGrant = `gateway 10.40.0.1/12
block 10.40.0.0/26
gateway fd00:32::1/64
block fd00:32::/122`

func newDualStackGrantedNode(t *testing.T) *harness.Node {
	n := newGrantedNode(t, dualStackGrant)
	n.Write("/var/lib/weave/node.json", `{"version": 1, "range": "10.32.0.0/12,fd00:32::/64", "cluster": true}`)
	return n
}

// No Kata runs here. The pod does what its guest does: it adds each address without flags, then the routes that are not the kernel's.
func TestAPodSetUpAgainLikeAKataGuestReachesTheWholeRange(t *testing.T) {
	n := newDualStackGrantedNode(t)
	remote, p := n.Outside(), n.Attach(harness.Conf())
	// A neighbour stands in for the other nodes, with an address in each half of each range.
	remotes := []string{"10.33.0.2", "10.47.0.2", "fd00:32::1:2", "fd00:32::8000:0:0:2"}
	for _, text := range remotes {
		router := map[bool]string{true: harness.Outside4, false: harness.Outside6}[netip.MustParseAddr(text).Is4()]
		remote.Sh("ip address add %s dev lo; ip link set lo up", text)
		n.Sh("ip route add %s via %s", text, router)
	}
	remote.Sh("ip route add default via %s; ip route add default via %s", harness.Node4, harness.Node6)
	p.Sh(`for f in -4 -6; do
			routes=$(ip $f route show dev eth0 proto boot)
			address=$(ip $f -br address show dev eth0 scope global | tr -s " " | cut -d" " -f3)
			ip $f route flush dev eth0 proto boot; ip address delete $address dev eth0; ip address add $address dev eth0
			{ echo "$routes" | grep -v via; echo "$routes" | grep via; } | while read -r route; do ip $f route append $route dev eth0; done
		done`)
	harness.Mentions(t, p.Sh("ip route"), "10.32.0.0/12 dev eth0 proto kernel")
	for _, addr := range remotes {
		p.Reach(remote, addr)
	}
}

func TestCHECKWantsTheRoutesToTheRestOfTheRange(t *testing.T) {
	n := newDualStackGrantedNode(t)
	p := n.NewPod()
	c := harness.Conf().After(n.Call("ADD", harness.Conf(), p).OK())
	n.Call("CHECK", c, p).OK()
	p.Sh("ip route delete 10.40.0.0/13")
	n.Call("CHECK", c, p).Fails(101, "lacks the route 10.40.0.0/13")
}
