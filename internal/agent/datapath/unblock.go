package datapath

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// UnblockAPI deletes the routes of an earlier agent that may be why this one cannot reach the API.
// Nothing else would, since no controller starts before the API has answered.
func UnblockAPI(host *node.Node, ranges []netip.Prefix, api []netip.Addr) error {
	routes, err := host.Routes(func(r netutil.Route) bool { return mayBlockAPI(r, ranges, api) })
	for _, r := range routes {
		slog.Warn("deleting a route of ours that may cut this node off from the API", "route", r.Dst)
		err = errors.Join(err, host.DeleteRoute(r))
	}
	return err
}

// mayBlockAPI also suspects an earlier range's unreachable route, which may hold the address behind the API's Service.
func mayBlockAPI(r netutil.Route, ranges []netip.Prefix, api []netip.Addr) bool {
	return r.Protocol == node.RouteProtocol && (slices.ContainsFunc(api, r.Dst.Contains) || (r.Refuses && !slices.Contains(ranges, r.Dst)))
}
