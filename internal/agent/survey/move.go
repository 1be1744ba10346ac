package survey

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
)

// surveyOld looks at the network that the cluster is to move from, and at what the move needs of the node.
func surveyOld(host *node.Node, network string, kernel features.Kernel) api.OldNetwork {
	old := migrate.Inspect(host, network)
	need := func(has bool, format string, args ...any) {
		if !has {
			old.Obstacles = append(old.Obstacles, fmt.Sprintf(format, args...))
		}
	}
	need(old.Range.IsValid(), "%s has not come up on the node; see the log of its pod", api.NetworkTitle(network))
	need(kernel.Bridge, "the kernel lacks nftables' bridge family (CONFIG_NF_TABLES_BRIDGE); use another kernel")
	_, noRules := netlink.RuleList(netlink.FAMILY_V4)
	need(noRules == nil, "the kernel lacks policy routing (CONFIG_IP_MULTIPLE_TABLES); use another kernel")
	ports := []uint16{paths.VXLAN.Port(cluster.DefaultPort)}
	if network == api.WeaveNet {
		ports = []uint16{migrate.SparePort(paths.WireGuard), migrate.SparePort(paths.VXLAN)}
	}
	for _, port := range ports {
		need(migrate.IsPortFree(port), "something holds UDP %d, which the move needs; find it with ss -ulpn", port)
	}
	for _, address := range []string{api.MoveHTTPAddr, api.MoveMetricsAddr} {
		listener, err := net.Listen("tcp", address)
		if need(err == nil, "something holds TCP %s, which the move needs; find it with ss -tlpn", address); err == nil {
			_ = listener.Close()
		}
	}
	if uplink, err := host.Uplink(); err == nil {
		old.OurMTU = uplink.MTU - paths.WireGuard.Overhead(netip.IPv4Unspecified())
	}
	_, noWireGuard := netlink.GenlFamilyGet("wireguard")
	old.NoWireGuard = noWireGuard != nil
	return old
}

// otherThan returns the path of a configuration, unless it is the named network's.
func otherThan(network, path string) string {
	if strings.Contains(filepath.Base(path), network) {
		return ""
	}
	return path
}
