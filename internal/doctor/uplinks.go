package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// checkUplinksForward reports a link that leads out, but does not forward the replies to pods.
// Neither ADD nor --fix changes that: the link is not ours, and the setting may be meant.
func (e *exam) checkUplinksForward(segment node.Segment) error {
	hasIPv4 := slices.ContainsFunc(segment.Gateways, func(gateway netip.Prefix) bool { return gateway.Addr().Is4() })
	if !hasIPv4 || !e.Node.Forwards("all") { // conf.all is ip_forward, and turning that on sets every link
		return nil
	}
	// A VPN uses two /1 routes as its default route.
	defaults, err := e.Node.Routes(func(r netutil.Route) bool { return r.Dst.Addr().Is4() && r.Dst.Bits() <= 1 && r.Link != 0 })
	for _, r := range defaults {
		link, err := e.Node.LinkAt(r.Link)
		if err != nil || link.Name == segment.Bridge || e.Node.Forwards(link.Name) {
			continue
		}
		setting, report := node.SysctlName(node.LinkForwarding(link.Name)), e.warn
		if uplink, _ := e.Node.Uplink(); uplink.Index == link.Index {
			report = e.fail
		}
		report(unreachable, fmt.Sprintf("replies to pods arrive on %s, which does not forward them (%s is 0)", link.Name, setting),
			"sysctl -w "+quote(setting+"=1")+"   # and keep that in /etc/sysctl.d")
	}
	return err
}
