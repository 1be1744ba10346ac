package cluster

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestANodeRoutesEveryRangeThatChangesLinkToItsOwn(t *testing.T) {
	numbered := func(n byte) netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, n}), 16) }
	const own, unusable = 1, 99
	for name, c := range map[string]struct {
		previous []netip.Prefix
		changes  [][2]byte // to, from
		want     string
	}{
		"no change":            {nil, nil, "[]"},
		"its own setting":      {[]netip.Prefix{numbered(2)}, nil, "[10.2.0.0/16]"},
		"not updated yet":      {nil, [][2]byte{{2, own}, {2, own}}, "[10.2.0.0/16]"},
		"a peer has old pods":  {nil, [][2]byte{{own, 2}}, "[10.2.0.0/16]"},
		"a change turned back": {nil, [][2]byte{{own, 2}, {2, own}}, "[10.2.0.0/16]"},
		"one after another":    {[]netip.Prefix{numbered(3)}, [][2]byte{{3, 2}}, "[10.2.0.0/16 10.3.0.0/16]"},
		"unrelated":            {nil, [][2]byte{{3, 2}}, "[]"},
		"by an unusable range": {nil, [][2]byte{{unusable, own}, {2, unusable}}, "[]"},
		"too many": {
			nil, [][2]byte{{10, own}, {9, own}, {8, own}, {7, own}, {6, own}, {5, own}, {4, own}, {3, own}, {2, own}},
			"[10.2.0.0/16 10.3.0.0/16 10.4.0.0/16 10.5.0.0/16 10.6.0.0/16 10.7.0.0/16 10.8.0.0/16 10.9.0.0/16]",
		},
	} {
		nodes := map[string]*Node{}
		for i, change := range c.changes {
			nodes[fmt.Sprint(i)] = &Node{Published: Published{RangeChanges: []RangeChange{{numbered(change[0]), numbered(change[1])}}}}
		}
		got := OtherRanges([]netip.Prefix{numbered(own)}, c.previous, nodes, func(r netip.Prefix) bool { return r != numbered(unusable) })
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAChangeIsBetweenTwoOrdinaryRangesOfOneFamily(t *testing.T) {
	for previous, want := range map[string]bool{
		"10.32.0.0/13": true, "10.0.0.0/8": true, "192.168.0.0/30": true, "10.32.0.0/12": false, "10.0.0.0/7": false,
		"10.64.0.1/12": false, "192.168.0.0/31": false, "127.0.0.0/8": false, "224.0.0.0/8": false, "fd00::/64": false,
	} {
		a, b := prefix("10.32.0.0/12"), prefix(previous)
		if (RangeChange{a, b}).IsValid() != want || (RangeChange{b, a}).IsValid() != want {
			t.Errorf("%s: want %t", previous, want)
		}
	}
}
