package datapath

import (
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/netutil"
)

func TestARangeInsideAnotherGetsNoUnreachableRoute(t *testing.T) {
	for previous, want := range map[string]string{
		"10.32.0.0/16": "[10.32.0.0/12]",
		"10.0.0.0/8":   "[10.0.0.0/8]",
		"10.64.0.0/16": "[10.32.0.0/12 10.64.0.0/16]",
	} {
		var got []netip.Prefix
		for _, r := range ownRoutes(&State{Ranges: []netip.Prefix{whole, prefix(previous)}}, netutil.Link{}) {
			got = append(got, r.Dst)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("with %s: got %v, want %s", previous, got, want)
		}
	}
}
