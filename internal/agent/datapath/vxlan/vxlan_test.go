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

func TestOnlyAClearPathHasAnEntryThatLeadsToTheNodesAddress(t *testing.T) {
	published := cluster.Published{Gateways: []netip.Addr{addr("10.34.0.1")}}
	peer := paths.Peer{Node: &cluster.Node{Name: "node1", Published: published}, Addr: addr("192.0.2.2")}
	peer.Blocks = []netip.Prefix{prefix("10.34.0.0/26"), prefix("fd00::/122")}
	const hops = "2:10.34.0.1 2:fe80::a25d:382:88dc "
	for kind, want := range map[paths.Kind]string{
		paths.None: "", paths.WireGuard: hops + "4:10.34.0.1 ",
		paths.VXLAN: hops + "2:192.0.2.2 3:192.0.2.2 ", paths.Direct: hops + "2:192.0.2.2 3:192.0.2.2 ",
	} {
		got := ""
		for _, n := range (Links{2, 3, 4, false}).Neighbours(paths.Path{Peer: peer, Way: paths.Way{Kind: kind}}) {
			got += fmt.Sprint(n.Link, ":", n.Addr, " ")
		}
		if got != want {
			t.Errorf("%v: got %s", kind, got)
		}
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
	elsewhere := paths.Peer{Node: &cluster.Node{Published: cluster.Published{Port: 7000}}, Addr: addr("192.0.2.3")}
	peer := paths.Path{Peer: paths.Peer{Node: &cluster.Node{}, Addr: other}}
	peers := []paths.Path{peer, peer, {Peer: elsewhere}, {}}
	table := portGuard(Config{Underlay: self, Port: 6784}, peers, []string{"weave", "weave-wg"})
	if got := slices.Collect(table.Sets["nodes4"].Elements.All()); !slices.Equal(got, []string{nft.Addr(self), nft.Addr(other)}) {
		t.Errorf("the nodes are %q", got)
	}
	if accept := table.Chains["sender"].Rules[0]; !slices.Contains(accept, nft.Not(nft.Is(nft.InName, nft.Name("weave-wg")))) {
		t.Error("it accepts packets from a link that leads to pods")
	}
}

func TestEncryptedMulticastKeepsTheSourceThatPeersKnowWhenTheNodeGetsANewGateway(t *testing.T) {
	c := Config{Encrypted: true, Gateways: []netip.Prefix{prefix("fd00::1/128"), prefix("10.34.0.1/32")}}
	for _, want := range []string{"10.34.0.1", "10.40.0.0"} {
		if got := c.floodGateway(); got != addr(want) {
			t.Errorf("with the old gateways %v, it is %s", c.OldGateways, got)
		}
		c.OldGateways = []netip.Prefix{prefix("fd01::1/64"), prefix("10.40.0.0/12")}
	}
}
