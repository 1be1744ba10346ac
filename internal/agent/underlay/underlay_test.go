package underlay

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
)

var v4, v6, last = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.0.2.9")

func TestTheAddressIsIPv4IfThereIsOneAndOutlivesTheNode(t *testing.T) {
	for self, want := range map[*cluster.Node]netip.Addr{
		{Addrs: []netip.Addr{v6, v4}}: v4, {Addrs: []netip.Addr{v6}}: v6, {}: last, nil: last,
	} {
		if got := chooseAddr(self, last); got != want {
			t.Errorf("%v: got %s, want %s", self, got, want)
		}
	}
}

func TestThePodMTULeavesRoomForTheTunnel(t *testing.T) {
	ipv6Pods := []netip.Prefix{netip.MustParsePrefix("fd00::/64")}
	for _, c := range []struct {
		config  config.Config
		addr    netip.Addr
		linkMTU int
		want    string
	}{
		{config.Config{}, v4, 1500, " 1450 {"},
		{config.Config{}, v6, 1500, " 1430 {"},
		{config.Config{Encryption: config.Encryption{Mode: "optional"}}, v4, 1500, " 1440 {"},
		{config.Config{Encryption: config.Encryption{Mode: "required"}}, v6, 1500, " 1420 {"},
		{config.Config{}, v4, 1300, " 1250 {"},
		{config.Config{Ranges: ipv6Pods}, v4, 1300, "an MTU of 1250, and they need 1280"},
		{config.Config{Ranges: ipv6Pods, MTU: 1280}, v4, 1300, " 1250 {"},
	} {
		if got := fmt.Sprint(newEndpoint(c.config, c.addr, c.linkMTU)); !strings.Contains(got, c.want) {
			t.Errorf("%s at %d: got %s, want %s", c.addr, c.linkMTU, got, c.want)
		}
	}
}

func TestOnlyALiveNodeIsARivalForTheAddress(t *testing.T) {
	self := &cluster.Node{Name: "self", Addrs: []netip.Addr{v4}}
	for other, rival := range map[*cluster.Node]bool{
		{Addrs: []netip.Addr{v6, v4}}: true, {Addrs: []netip.Addr{v4}, Silent: true}: false, {Addrs: []netip.Addr{last}}: false,
	} {
		if err := checkUnique("self", v4, []*cluster.Node{self, other}); (err != nil) != rival {
			t.Errorf("%+v: got %v", other, err)
		}
	}
}
