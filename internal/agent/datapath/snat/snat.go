// Package snat lets connections from outside the range survive a change of path.
//
// Linux ends a masqueraded connection when its outgoing link changes. One that is translated with SNAT remembers no link.
// So on a node with several kinds of path, all that goes to remote pods is translated to the gateway, ahead of any masquerade.
package snat

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
)

const (
	// kubeProxyMark asks for masquerade. kube-proxy's own rule would clear it, and the tunnel's outer packet must not have it.
	kubeProxyMark = 0x4000
	portmapMark   = 0x2000 // asks for masquerade too

	// PinnedMarker is an empty set, by which the next agent learns that [Pin] has been done.
	PinnedMarker = "pinned"
)

// Config says what to translate.
type Config struct {
	Ranges  []netip.Prefix
	Sources []netip.Addr // one for each family
	// Local, if not nil, has the IPv4 pods on this node, in order. It is for a node that may reach the others by its bridge too.
	Local *nft.Set
}

// AddRules also keeps the source of what passes between two ranges, each of which masquerades all that leaves it.
func AddRules(t nft.Table, c Config) {
	const local = "local"
	var between, rules []nft.Rule
	for _, whole := range c.Ranges {
		ip, source := nft.IPOf(whole.Addr()), cluster.OfFamily(c.Sources, whole.Addr().Is6())
		for _, other := range c.Ranges {
			if other != whole && ip.Has(other.Addr()) {
				between = append(between, nft.Source(other).With(nft.Within(ip.Destination, whole),
					nft.Not(nft.Marked(kubeProxyMark)), nft.Not(nft.Marked(portmapMark)), nft.KeepSource(ip)))
			}
		}
		if !source.IsValid() {
			continue
		}
		translate := nft.SNAT(source)
		toPod := slices.Concat(nft.Destination(whole), nft.NotToLinks([]string{node.ClusterBridge, "lo"}))
		toRemotePod := toPod
		if c.Local != nil && ip == nft.IPv4 {
			t.Sets[local] = *c.Local
			toPod = slices.Concat(nft.Destination(whole), nft.NotToLinks([]string{"lo"}))
			toRemotePod = toPod.With(nft.Not(nft.In(ip.Destination, local)))
			rules = append(rules, toPod.With(nft.Marked(portmapMark), translate))
		}
		rules = append(rules,
			toPod.With(nft.Marked(kubeProxyMark), nft.Unmark(kubeProxyMark), translate),
			toRemotePod.With(nft.Not(nft.Within(ip.Source, whole)), translate))
	}
	t.Chains["to-gateway"] = nft.Chain{Hook: nft.SourceNAT(nft.BeforeMasquerade), Rules: append(between, rules...)}
}

// AddPinGuard drops TCP segments that have no conntrack entry. While [Pin] runs, one might meet the instant in which its entry
// is missing, and be answered with a reset.
func AddPinGuard(t nft.Table) {
	rules := []nft.Rule{{nft.IsTCP, nft.Not(nft.HasSYN), nft.NoConnection, nft.Drop}}
	t.Chains["pinning-in"] = nft.Chain{Hook: nft.Prerouting(nft.AfterConntrack), Rules: rules}
	t.Chains["pinning-out"] = nft.Chain{Hook: nft.Output(nft.AfterConntrack), Rules: rules}
}
