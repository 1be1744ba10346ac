package cluster

import (
	"fmt"
	"net/netip"
	"testing"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

func TestAnAddressIsWhereANodeSaysUnlessAnotherHasIt(t *testing.T) {
	ranges, contested := []netip.Prefix{prefix("10.32.0.0/12")}, []netip.Addr{addr("10.32.0.5")}
	blocks := []*Block{{Node: "owner", CIDR: prefix("10.32.0.0/26"), Range: ranges[0]}}
	old, fixed := Published{OldAddrs: contested}, Published{Fixed: []FixedAddress{{Addr: contested[0]}}}
	for name, c := range map[string]struct {
		published map[string]Published
		lister    string // one of its Pods lists the address
		want      string
	}{
		"an old pod":           {map[string]Published{"a": old, "owner": {}}, "a", "map[10.32.0.5:a]"},
		"a fixed address":      {map[string]Published{"a": fixed}, "", "map[10.32.0.5:a]"},
		"outside the ranges":   {map[string]Published{"a": {OldAddrs: []netip.Addr{addr("192.0.2.1")}}}, "", "map[]"},
		"the owner's gateway":  {map[string]Published{"a": old, "owner": {Gateways: contested}}, "", "map[]"},
		"the owner's pod":      {map[string]Published{"a": old, "owner": {}}, "owner", "map[]"},
		"the owner's own word": {map[string]Published{"a": old, "owner": old}, "owner", "map[10.32.0.5:owner]"},
		"two, and no Pod":      {map[string]Published{"b": old, "a": fixed}, "", "map[10.32.0.5:a]"},
		"two, and a Pod":       {map[string]Published{"b": old, "a": fixed}, "b", "map[10.32.0.5:b]"},
	} {
		nodes, cached := map[string]*Node{}, []*Pod{{Node: c.lister, Addrs: contested}, {Node: "b", Addrs: contested, HostNetwork: true}}
		for name, published := range c.published {
			nodes[name] = &Node{Name: name, Published: published}
		}
		byCache := fmt.Sprint(Locate(ranges, nodes, blocks, func() []*Pod { return cached }))
		if n := nodes[c.lister]; n != nil {
			n.Published.Pods = &PodSummary{Strays: contested}
		}
		if byWord := fmt.Sprint(Locate(ranges, nodes, blocks, func() []*Pod { return nil })); byCache != c.want || byWord != c.want {
			t.Errorf("%s: got %s by the cache, and %s by the nodes' word", name, byCache, byWord)
		}
	}
}

func TestPodsAreNotListedForAnAddressThatOnlyOneNodeCouldHave(t *testing.T) {
	nodes := map[string]*Node{"a": {Name: "a", Published: Published{OldAddrs: []netip.Addr{addr("10.32.0.5")}}}}
	Locate([]netip.Prefix{prefix("10.32.0.0/12")}, nodes, nil, func() []*Pod { t.Error("it lists the Pods"); return nil })
}

func TestAddressesDoesNotWriteIntoWhatOthersRead(t *testing.T) {
	shared := []netip.Addr{addr("10.32.0.5"), addr("10.32.0.6")}
	p := Published{OldAddrs: shared[:1], Fixed: []FixedAddress{{Addr: addr("10.47.0.5")}}}
	if got := fmt.Sprint(p.Addresses(), shared); got != "[10.32.0.5 10.47.0.5] [10.32.0.5 10.32.0.6]" {
		t.Errorf("got %s", got)
	}
}

func TestAHostRouteComesBeforeABlockOfAnySize(t *testing.T) {
	ranges := []netip.Prefix{prefix("10.5.0.0/22"), prefix("10.5.0.0/24"), prefix("fd00::/64")}
	owners := NewOwners(ranges, []*Block{
		{Node: "new", CIDR: prefix("10.5.0.64/26"), Range: ranges[0]},
		{Node: "old", CIDR: prefix("10.5.0.16/28"), Range: ranges[1]},
		{Node: "six", CIDR: prefix("fd00::40/122"), Range: ranges[2]},
		{Node: "stray", CIDR: prefix("10.9.0.0/26"), Range: prefix("10.9.0.0/16")},
	}, Locations{addr("10.5.0.70"): "host"})
	for text, want := range map[string]string{
		"10.5.0.69": "new", "10.5.0.70": "host", "10.5.0.31": "old", "10.5.0.32": "", "fd00::41": "six", "10.9.0.1": "",
	} {
		if got := owners.Of(addr(text)); got != want {
			t.Errorf("%s is routed to %q, want %q", text, got, want)
		}
	}
}
