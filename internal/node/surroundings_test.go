package node

import (
	"net/netip"
	"strings"
	"testing"

	"weave-cni/netutil"
)

func TestWhatTheHostKnowsOfAGatewaysHolder(t *testing.T) {
	running, idle := netutil.Link{Index: 2, Running: true}, netutil.Link{Index: 2}
	nic, tap := []netutil.Link{{Name: "eth0", Kind: "device"}}, []netutil.Link{{Name: "vnet0", Kind: "tuntap"}}
	via := func(gateway string, link int) []netutil.Route {
		return []netutil.Route{{Dst: netip.MustParsePrefix("::/0"), Gateway: netip.MustParseAddr(gateway), Link: link}}
	}
	member := prefixes("10.1.0.9/24")
	connected := []netutil.Route{{Dst: member[0].Masked(), Link: 3}}
	for name, c := range map[string]struct {
		surroundings
		gateway, want string
	}{
		"a next hop":                    {surroundings{routes: via("fd00::1", 3)}, "fd00::1/64", "next hop"},
		"on another link's network":     {surroundings{routes: connected}, "10.1.0.1/32", "another link"},
		"a LAN":                         {surroundings{bridge: running, ports: nic, assigned: member}, "10.1.0.1/24", "10.1.0.9/24"},
		"another subnet on a LAN":       {surroundings{bridge: running, ports: nic, assigned: member}, "10.2.0.1/24", ""},
		"pods alone":                    {surroundings{bridge: running, assigned: member}, "10.1.0.1/24", ""},
		"a new gateway on our own":      {surroundings{bridge: running, ours: true, ports: nic, assigned: member}, "10.1.0.1/24", ""},
		"a LAN that cannot be asked":    {surroundings{bridge: idle, ports: nic}, "10.1.0.1/24", "no carrier"},
		"a virtual machine that is off": {surroundings{bridge: idle, ports: tap}, "10.1.0.1/24", ""},
	} {
		if got := c.whyTaken(netip.MustParsePrefix(c.gateway)); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s gives %q, want %q", name, got, c.want)
		}
	}
}
