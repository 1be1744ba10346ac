package node

import (
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/netutil"
)

func TestAGatewayOutsideItsSubnetIsAnEntryOfItsOwn(t *testing.T) {
	for _, c := range []struct {
		isGateway     bool
		gateway, want string
	}{
		{true, "10.1.0.1", "[10.1.0.1/24]"},
		{true, "10.9.0.1", "[10.1.0.0/24 10.9.0.1/32]"},
		{true, "10.1.0.0", "[10.1.0.0/24 10.1.0.0/32]"}, // only another IPAM plugin allows this
		{false, "10.9.0.1", "[10.1.0.0/24]"},
		{false, "", "[10.1.0.0/24]"},
	} {
		s := Segment{IsGateway: c.isGateway}
		gateway, _ := netip.ParseAddr(c.gateway)
		s.AddGateway(netip.MustParsePrefix("10.1.0.5/24"), gateway)
		s.AddGateway(netip.MustParsePrefix("10.1.0.6/24"), gateway)
		if got := fmt.Sprint(s.Gateways); got != c.want {
			t.Errorf("%v gives %s", c, got)
		}
	}
}

func TestAWiderSubnetProvidesAGatewayAndARoute(t *testing.T) {
	assigned, onLink := prefixes("10.32.0.1/12"), []netutil.Route{{Dst: netip.MustParsePrefix("10.32.0.0/12")}}
	for entry, want := range map[string]bool{
		"10.32.0.1/32": true, "10.32.127.0/24": true,
		"10.32.0.1/11": false, "10.32.0.2/32": false, "10.32.0.0/11": false, "10.1.0.0/24": false,
	} {
		if got := isInPlace(netip.MustParsePrefix(entry), assigned, onLink); got != want {
			t.Errorf("%s gives %t", entry, got)
		}
	}
}
