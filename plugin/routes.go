package plugin

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/node/grant"
	"weave-cni/netutil"
)

const maxRoutes = 1024

// A route is a pod's route, as a configuration or a result states it.
type route struct {
	netutil.Route
	implied bool // a default route that is not configured; skipped if the pod has one already
}

func parseRoutes(list field) []route {
	var routes []route
	for _, item := range list.list(maxRoutes) {
		o := item.object()
		r := netutil.Route{
			Dst:     o.get("dst").prefix().Masked(),
			Gateway: o.get("gw").addr(),
			MTU:     o.get("mtu").integer(0, math.MaxUint16),
			AdvMSS:  o.get("advmss").integer(0, math.MaxUint16),
			Metric:  o.get("priority").integer(0, math.MaxInt32),
			Table:   o.get("table").integer(0, math.MaxInt32),
			Scope:   o.get("scope").integer(0, math.MaxUint8),
		}
		if r.Gateway.IsValid() && r.Gateway.Is4() != r.Dst.Addr().Is4() {
			o.get("gw").invalid("is of another family than the destination %s", r.Dst)
		}
		routes = append(routes, route{Route: r})
	}
	return routes
}

// ownRoutes returns the routes that an address needs, whatever the configuration lists. In a cluster's range only
// the pod's block is on the link, so that a pod never sends ARP requests for a pod on another node.
func (a address) ownRoutes() (routes []netutil.Route) {
	subnet := a.prefix.Masked()
	onLink := cmp.Or(a.block, subnet)
	if a.block.IsValid() && !a.block.IsSingleIP() {
		routes = append(routes, netutil.OnLinkRoute(a.block))
	}
	if a.gateway.Is4() == subnet.Addr().Is4() && a.gateway.IsValid() && !a.gateway.IsUnspecified() && !onLink.Contains(a.gateway) {
		routes = append(routes, netutil.OnLinkRoute(netip.PrefixFrom(a.gateway, a.gateway.BitLen())))
	}
	if onLink == subnet {
		return routes
	}
	// A Kata guest adds the address again, and so gets a connected route for the whole range. Two halves outrank that.
	for _, half := range halves(subnet) {
		if half != onLink {
			routes = append(routes, netutil.Route{Dst: half, Gateway: a.gateway})
		}
	}
	return routes
}

func halves(subnet netip.Prefix) []netip.Prefix {
	bits := subnet.Bits() + 1
	return []netip.Prefix{netip.PrefixFrom(subnet.Addr(), bits), netip.PrefixFrom(grant.LastAddr(subnet), bits).Masked()}
}

// planRoutes returns the routes to give a pod. Each family that has no default route gets one with isDefaultGateway,
// or if no routes are listed and the configuration has no "routes" key at all.
func planRoutes(alloc allocation, keyPresent, isDefaultGateway bool) []route {
	routes := slices.Clone(alloc.routes)
	if isDefaultGateway || (len(routes) == 0 && !keyPresent) {
		for _, anywhere := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			dst := netip.PrefixFrom(anywhere, 0)
			listed := slices.ContainsFunc(routes, func(r route) bool {
				return r.Dst == dst && (r.Table == 0 || r.Table == unix.RT_TABLE_MAIN)
			})
			if a, _ := alloc.addressFor(anywhere); a.gateway.IsValid() && !listed {
				routes = append(routes, route{Route: netutil.Route{Dst: dst}, implied: !isDefaultGateway})
			}
		}
	}
	var planned []route
	for _, r := range routes {
		a, ok := alloc.addressFor(r.Dst.Addr())
		if !ok {
			continue // the pod has no address of that family; one configuration may serve nodes with and without it
		}
		if r.Gateway.IsUnspecified() {
			r.Gateway = netip.Addr{}
		} else if !r.Gateway.IsValid() && r.Scope < unix.RT_SCOPE_LINK {
			r.Gateway = a.gateway
		}
		r.OnLink = r.Gateway.IsValid() && r.Gateway == a.gateway && !a.prefix.Contains(a.gateway)
		planned = append(planned, r)
	}
	return planned
}
