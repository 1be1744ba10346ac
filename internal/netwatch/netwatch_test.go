package netwatch

import (
	"context"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestAReplacedRouteIsNotAnAddedOne(t *testing.T) {
	for update, want := range map[[2]uint16]Change{
		{unix.RTM_NEWROUTE, unix.NLM_F_CREATE}:  {Object: Route, Protocol: 87, Added: true},
		{unix.RTM_NEWROUTE, unix.NLM_F_REPLACE}: {Object: Route, Protocol: 87, Replaced: true},
		{unix.RTM_DELROUTE, 0}:                  {Object: Route, Protocol: 87},
	} {
		if got := routeChange(netlink.RouteUpdate{Type: update[0], NlFlags: update[1], Route: netlink.Route{Protocol: 87}}); got != want {
			t.Errorf("%v: got %+v", update, got)
		}
	}
}

func TestLinkSubscribersHearOfTheStartAndRunEndsWithItsContext(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var w Watcher
	w.Subscribe(stop)
	if err := w.Run(ctx); err != nil {
		t.Fatal(err)
	}
}
