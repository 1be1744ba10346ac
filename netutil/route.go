package netutil

import (
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Route is a unicast route with one next hop. Zero values mean the kernel's defaults.
type Route struct {
	Dst     netip.Prefix
	Gateway netip.Addr // if not set, Dst is on the link
	OnLink  bool       // Gateway is on the link, though in none of its subnets
	Link    int        // the link's index
	Table   int
	Metric  int
	Scope   int
	MTU     int
	AdvMSS  int
	// Protocol says which program added the route, as in ip route's proto.
	Protocol int
	// Refuses is set for a blackhole, unreachable or prohibit route, which has no Link. AddRoute adds it as unreachable.
	Refuses bool
}

// OnLinkRoute returns a route to dst that needs no gateway.
func OnLinkRoute(dst netip.Prefix) Route {
	if dst.Addr().Is4() {
		return Route{Dst: dst, Scope: unix.RT_SCOPE_LINK}
	}
	return Route{Dst: dst}
}

// String reads like ip-route(8).
func (r Route) String() string {
	if r.Gateway.IsValid() {
		return r.Dst.String() + " via " + r.Gateway.String()
	}
	return r.Dst.String()
}

// AddRoute adds a route, after any others to the same destination.
// The error wraps [io/fs.ErrExist] if the same route is there already.
func (ns *Namespace) AddRoute(r Route) error {
	return wrap(ns.change(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_APPEND, r.parts()...), "add the route %s", r)
}

// ReplaceRoute adds a route, in the place of the first with its destination and metric.
func (ns *Namespace) ReplaceRoute(r Route) error {
	return wrap(ns.change(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, r.parts()...), "set the route %s", r)
}

// DeleteRoute removes a route, and succeeds if it is gone already.
func (ns *Namespace) DeleteRoute(r Route) error {
	err := ns.change(unix.RTM_DELROUTE, 0, r.parts()...)
	if errors.Is(err, unix.ESRCH) || errors.Is(err, ErrNoLink) {
		return nil
	}
	return wrap(err, "delete the route %s", r)
}

func (r Route) parts() []part {
	header := nl.NewRtMsg()
	header.Family, header.Dst_len, header.Scope = uint8(family(r.Dst.Addr())), uint8(r.Dst.Bits()), uint8(r.Scope)
	header.Protocol = cmp.Or(uint8(r.Protocol), header.Protocol)
	if r.OnLink {
		header.Flags = unix.RTNH_F_ONLINK
	}
	if r.Refuses {
		header.Type = unix.RTN_UNREACHABLE
	}
	parts := append([]part{header, nl.NewRtAttr(unix.RTA_DST, r.Dst.Addr().AsSlice())}, nonZero(unix.RTA_OIF, r.Link)...)
	if r.Gateway.IsValid() {
		parts = append(parts, nl.NewRtAttr(unix.RTA_GATEWAY, r.Gateway.AsSlice()))
	}
	parts = append(parts, nonZero(unix.RTA_TABLE, r.Table)...)
	parts = append(parts, nonZero(unix.RTA_PRIORITY, r.Metric)...)
	if metrics := append(nonZero(unix.RTAX_MTU, r.MTU), nonZero(unix.RTAX_ADVMSS, r.AdvMSS)...); metrics != nil {
		parts = append(parts, nested(unix.RTA_METRICS, metrics...))
	}
	return parts
}

// HasDefaultRoute reports whether the main table has a default route. For a small table it is far quicker than Routes.
func (ns *Namespace) HasDefaultRoute(ipv6 bool) (found bool) {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: unix.AF_INET}}
	if ipv6 {
		header.Family = unix.AF_INET6
	}
	// Ignore the error: the caller goes on to add a route, which reports it.
	_ = ns.query(unix.RTM_GETROUTE, unix.NLM_F_DUMP, func(payload []byte) error {
		r := nl.DeserializeRtMsg(payload)
		found = found || (r.Dst_len == 0 && r.Table == unix.RT_TABLE_MAIN && r.Type == unix.RTN_UNICAST)
		return nil
	}, header)
	return found
}

func nonZero(kind, value int) []part {
	if value == 0 {
		return nil
	}
	return []part{uint32Attr(kind, value)}
}

// Routes lists the unicast, blackhole, unreachable and prohibit routes of all tables for which keep
// is true, one for each next hop. It fills in all but MTU and AdvMSS.
func (ns *Namespace) Routes(keep func(Route) bool) ([]Route, error) {
	everyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	routes, err := retryDump(func(r Route) Route { return r }, func(found func(Route)) error {
		return ns.Do(func() error {
			return netlink.RouteListFilteredIter(netlink.FAMILY_ALL, everyTable, netlink.RT_FILTER_TABLE,
				func(route netlink.Route) bool {
					for _, r := range nextHops(route) {
						if keep(r) {
							found(r)
						}
					}
					return true
				})
		})
	})
	return routes, wrap(err, "list routes")
}

func nextHops(route netlink.Route) []Route {
	if route.Dst == nil || (route.Family != unix.AF_INET && route.Family != unix.AF_INET6) {
		return nil
	}
	bits, _ := route.Dst.Mask.Size()
	dst := netip.PrefixFrom(toAddr(route.Dst.IP), bits)
	switch route.Type {
	case unix.RTN_UNICAST:
	case unix.RTN_BLACKHOLE, unix.RTN_UNREACHABLE, unix.RTN_PROHIBIT:
		return []Route{{Dst: dst, Table: route.Table, Metric: route.Priority, Protocol: int(route.Protocol), Refuses: true}}
	default:
		return nil
	}
	hops := route.MultiPath
	if len(hops) == 0 {
		hops = []*netlink.NexthopInfo{{LinkIndex: route.LinkIndex, Gw: route.Gw, Flags: route.Flags}}
	}
	routes := make([]Route, len(hops))
	for i, hop := range hops {
		routes[i] = Route{
			Dst: dst, Gateway: toAddr(hop.Gw), OnLink: hop.Flags&unix.RTNH_F_ONLINK != 0,
			Link: hop.LinkIndex, Table: route.Table, Metric: route.Priority, Scope: int(route.Scope), Protocol: int(route.Protocol),
		}
	}
	return routes
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
