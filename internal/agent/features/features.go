// Package features finds out at the start what an old or small kernel lacks, so that the agent can do without it and say so.
package features

import (
	"errors"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// Kernel is what the kernel has.
type Kernel struct {
	nft.Features
	AltNames bool // links can have alternative names
}

// Detect changes nothing.
func Detect(host *node.Node) Kernel {
	// Only an alternative name can be this long. Before Linux 5.5 the request is invalid, and not just for a missing link.
	_, err := host.Link("weave-has-no-such-link")
	return Kernel{nft.DetectFeatures(), errors.Is(err, netutil.ErrNoLink)}
}

// Warnings say what is lost with each missing feature.
func (k Kernel) Warnings(enforcePolicy, directRouting bool) (warnings []string) {
	lacks := func(missing bool, text string) {
		if missing {
			warnings = append(warnings, "the kernel lacks "+text)
		}
	}
	lacks(!k.AltNames, "alternative link names (Linux 5.5), so if /run/weave is lost two pods may get one address, "+
		"and under policy running pods need a restart")
	lacks(!k.Bridge, "nftables' bridge family (CONFIG_NF_TABLES_BRIDGE), so all multicast, IGMP and IPv6's too, is copied to every node")
	lacks(!k.Bridge && enforcePolicy, "nftables' bridge family, so a pod that forges addresses or tags its frames gets round "+
		"NetworkPolicy, and broadcast reaches isolated pods")
	lacks(k.Bridge && !k.Snoop, "nftables' log or limit (CONFIG_NFT_LOG, CONFIG_NETFILTER_NETLINK_LOG, CONFIG_NFT_LIMIT), "+
		"so this node gets every multicast group, and floods with no limit")
	lacks(!k.NoTrack, "nftables' notrack (CONFIG_NFT_CT), so the tunnel's own packets take conntrack entries")
	lacks(!k.Reset, "nftables' reject (CONFIG_NFT_REJECT_INET), so other nodes probe this one only with pings")
	lacks(!k.Origin && directRouting, "nftables' fib or conntrack labels, so WEAVE_DIRECT_ROUTING has no effect")
	return warnings
}
