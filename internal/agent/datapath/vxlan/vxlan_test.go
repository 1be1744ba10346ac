package vxlan

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/netutil"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

func TestTheMACIsTheOneThatReleasedAgentsSendTo(t *testing.T) {
	if got := MAC("node1").String(); got != "a2:5d:03:82:88:dc" {
		t.Errorf("got %s", got)
	}
}

func TestAPeerHasOneNextHopForEachFamily(t *testing.T) {
	peer := paths.Peer{Node: &cluster.Node{Name: "node1"}, Addr: addr("192.0.2.2")}
	if routes, neighbours := (Links{2, 3}).Entries(peer); len(routes)+len(neighbours) > 0 {
		t.Errorf("a peer with no block has %v and %v", routes, neighbours)
	}
	peer.Blocks = []netip.Prefix{prefix("10.33.0.0/26"), prefix("10.34.0.0/26"), prefix("fd00::/122")}
	routes, neighbours := Links{2, 3}.Entries(peer)
	mac := [6]byte(MAC("node1"))
	for _, r := range routes {
		rightHop := r.Gateway == addr("10.33.0.1") && r.OnLink
		if r.Dst.Addr().Is6() {
			rightHop = r.Gateway.Is6() && r.Gateway.IsLinkLocalUnicast()
		}
		if !rightHop || r.Link != 2 || !slices.Contains(neighbours, netutil.Neighbour{Addr: r.Gateway, Link: 2, MAC: mac}) {
			t.Errorf("the route %+v has no good next hop among %v", r, neighbours)
		}
	}
	if len(routes) != 3 || !slices.Contains(neighbours, netutil.Neighbour{Addr: peer.Addr, Link: 3, Forwarding: true}) {
		t.Errorf("got %v and %v", routes, neighbours)
	}
}

func TestADeviceIsKeptIfOnlyItsSourceAddressDiffers(t *testing.T) {
	want := netutil.VXLAN{VNI: unicastVNI, Local: addr("192.0.2.1")}
	var got []bool
	for _, link := range []netutil.Link{
		{MAC: MAC("a"), VXLAN: netutil.VXLAN{VNI: unicastVNI, Local: addr("192.0.2.9")}},
		{MAC: MAC("a"), VXLAN: netutil.VXLAN{VNI: unicastVNI, Local: addr("2001:db8::1")}},
		{MAC: MAC("a"), VXLAN: netutil.VXLAN{VNI: 1, Local: want.Local}},
		{MAC: MAC("its clone"), VXLAN: want},
	} {
		got = append(got, reusable(link, want, MAC("a")))
	}
	if fmt.Sprint(got) != "[true false false false]" {
		t.Errorf("got %v", got)
	}
}

func TestOnlyNodesAndNoLinkOfPodsMaySendToTheTunnel(t *testing.T) {
	self, other := addr("192.0.2.1"), addr("192.0.2.2")
	peers := []paths.Path{{Peer: paths.Peer{Addr: other}}, {Peer: paths.Peer{Addr: other}}, {}}
	table := portGuard(self, peers, []string{"weave", "weave-wg"})
	if got := table.Sets["nodes4"].Elements; !slices.Equal(got, []string{nft.Addr(self), nft.Addr(other)}) {
		t.Errorf("the nodes are %q", got)
	}
	if accept := table.Chains["sender"].Rules[0]; !slices.Contains(accept, nft.Not(nft.Is(nft.InName, nft.Name("weave-wg")))) {
		t.Error("it accepts packets from a link that leads to pods")
	}
}
