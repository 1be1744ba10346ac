package doctor

import (
	"net/netip"
	"testing"

	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

func TestAnOverlappingRouteIsAFailureUnlessItIsWiderOrOurs(t *testing.T) {
	e, subnet := scratchExam(t), netip.MustParsePrefix("10.1.0.0/16")
	narrow, wide := netip.MustParsePrefix("10.1.2.0/24"), netip.MustParsePrefix("10.0.0.0/8")
	e.checkOverlap(subnet, netutil.Route{Dst: subnet}, "weave")
	e.checkOverlap(subnet, netutil.Route{Dst: narrow, Protocol: node.RouteProtocol}, node.UnicastTunnel)
	e.checkOverlap(subnet, netutil.Route{Dst: wide, Refuses: true}, "")
	wantFindings(t, e)

	e.checkOverlap(subnet, netutil.Route{Dst: wide}, "eth0")
	e.checkOverlap(subnet, netutil.Route{Dst: subnet}, "eth0")
	e.checkOverlap(subnet, netutil.Route{Dst: narrow, Refuses: true}, "")
	wantFindings(t, e, "warning: 10.0.0.0/8 dev eth0", "failure: install --range CIDR", "failure: ip route flush exact 10.1.2.0/24")
}

func TestAPoolIsFullOnlyOfLiveLeases(t *testing.T) {
	pools, err := ipam.ParsePools("10.1.0.0/24")
	if err != nil {
		t.Fatal(err)
	}
	e := scratchExam(t)
	lease := func(state, hostLink string) []inventory.Attachment {
		return []inventory.Attachment{{State: state, HostLink: hostLink, Addresses: []netip.Addr{netip.MustParseAddr("10.1.0.2")}}}
	}
	e.checkPool(pools[0], inventory.PoolUsage{Used: 89, Free: 11}, nil)
	wantFindings(t, e)
	e.checkPool(pools[0], inventory.PoolUsage{Used: 90, Free: 10}, nil)
	wantFindings(t, e, "warning: nearly full: 90 used")
	e.checkPool(pools[0], inventory.PoolUsage{Used: 100}, lease(inventory.Leaked, "vethwepl1"))
	wantFindings(t, e, "warning: 99 used, 1 free")
	e.checkPool(pools[0], inventory.PoolUsage{Used: 100}, lease(inventory.Leaked, "")) // ADD does not reclaim what it lent
	wantFindings(t, e, "failure: is full: 100 used")
}

func TestFixFreesOnlyALeakThatHadAHostVeth(t *testing.T) {
	e := scratchExam(t)
	for _, a := range []inventory.Attachment{
		{Container: "a", State: inventory.Attached},
		{Container: "b", State: inventory.Attached, Fault: "eth0 is down"},
		{Container: "c", State: inventory.Detached, Pod: "shop/web"},
		{Container: "d", State: inventory.Leaked, HostLink: "vethwepl1"},
		{Container: "e", State: inventory.Leaked},
	} {
		e.checkLease(a)
	}
	wantFindings(t, e, "warning: restart the container b", "failure: kubectl delete pod -n shop web",
		"warning (fixable): leaked lease: d", "warning: CNI_COMMAND=DEL CNI_CONTAINERID=e")
}
