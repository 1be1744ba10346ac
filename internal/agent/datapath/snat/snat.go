// Package snat lets connections from outside the range survive a change of path.
//
// Linux ends a masqueraded connection when its outgoing link changes. One that is translated with SNAT remembers no link.
// So on a node with several kinds of path, all that goes to remote pods is translated to the gateway, ahead of any masquerade.
package snat

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
)

const (
	// kubeProxyMark asks for masquerade. kube-proxy's own rule would clear it, and the tunnel's outer packet must not have it.
	kubeProxyMark = 0x4000

	// PinnedMarker is an empty set, by which the next agent learns that [Pin] has been done.
	PinnedMarker = "pinned"
)

// AddRules takes the gateways with the prefix length of their range.
func AddRules(t nft.Table, gateways []netip.Prefix) {
	var rules []nft.Rule
	for _, gateway := range gateways {
		whole, translate := gateway.Masked(), nft.SNAT(gateway.Addr())
		toRemotePod := slices.Concat(nft.Destination(whole), nft.NotToLinks([]string{node.ClusterBridge, "lo"}))
		rules = append(rules,
			toRemotePod.With(nft.Marked(kubeProxyMark), nft.Unmark(kubeProxyMark), translate),
			toRemotePod.With(nft.Not(nft.Within(nft.IPOf(whole.Addr()).Source, whole)), translate))
	}
	t.Chains["to-gateway"] = nft.Chain{Hook: nft.SourceNAT(nft.BeforeMasquerade), Rules: rules}
}

// AddPinGuard drops TCP segments that have no conntrack entry. While [Pin] runs, one might meet the instant in which its entry
// is missing, and be answered with a reset.
func AddPinGuard(t nft.Table) {
	rules := []nft.Rule{{nft.IsTCP, nft.Not(nft.HasSYN), nft.NoConnection, nft.Drop}}
	t.Chains["pinning-in"] = nft.Chain{Hook: nft.Prerouting(nft.AfterConntrack), Rules: rules}
	t.Chains["pinning-out"] = nft.Chain{Hook: nft.Output(nft.AfterConntrack), Rules: rules}
}
