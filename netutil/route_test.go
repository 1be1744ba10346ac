package netutil

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestAKernelRouteBecomesOneRouteForEachNextHop(t *testing.T) {
	dst := netip.MustParsePrefix("10.0.0.0/8")
	multipath := []*netlink.NexthopInfo{{LinkIndex: 1}, {LinkIndex: 2, Gw: net.IPv4(192, 0, 2, 1), Flags: unix.RTNH_F_ONLINK}}
	for name, test := range map[string]struct {
		route netlink.Route
		want  []Route
	}{
		"on the link": {netlink.Route{Type: unix.RTN_UNICAST, LinkIndex: 3, Priority: 5}, []Route{{Dst: dst, Link: 3, Metric: 5}}},
		"blackhole":   {netlink.Route{Type: unix.RTN_BLACKHOLE, LinkIndex: 1}, []Route{{Dst: dst, Refuses: true}}},
		"local":       {netlink.Route{Type: unix.RTN_LOCAL}, nil},
		"multipath": {
			netlink.Route{Type: unix.RTN_UNICAST, MultiPath: multipath},
			[]Route{{Dst: dst, Link: 1}, {Dst: dst, Link: 2, Gateway: netip.MustParseAddr("192.0.2.1"), OnLink: true}},
		},
	} {
		test.route.Family, test.route.Dst = unix.AF_INET, &net.IPNet{IP: net.IPv4(10, 0, 0, 0), Mask: net.CIDRMask(8, 32)}
		if got := nextHops(test.route); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %#v", name, got)
		}
	}
}
