package policy

import (
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// addIPVS judges Service traffic in kube-proxy's IPVS mode, which never meets the forward hook. IPVS takes a packet
// from the input hook, translates its destination, and sends it through the output hook with its source unchanged.
func (b *builder) addIPVS(d cluster.Direction, priority nft.Priority, judge familyRules) {
	// The node's own packets are never judged. Test for them second, since that takes a route lookup.
	rules := slices.Insert(b.baseRules(d, b.dropForgedAfterIPVS, judge), 1, nft.Rule{nft.FromHost, nft.Accept})
	b.Chains["ipvs-"+d.String()] = nft.Chain{Hook: nft.Output(priority), Rules: rules}
}

// dropForgedAfterIPVS is dropForged for the output hook, which is not told the link that a packet came by.
// So the input hook labels the connections that come by a trusted one.
func (b *builder) dropForgedAfterIPVS(ip nft.IP) (rules []nft.Rule) {
	labelling := []nft.Rule{{nft.Established, nft.Accept}}
	for _, link := range b.TrustedLinks {
		labelling = append(labelling, nft.Rule{nft.Is(nft.InName, nft.Name(link)), nft.SetLabel})
	}
	b.Chains["ipvs-input"] = nft.Chain{Hook: nft.Input(0), Rules: labelling}
	for _, whole := range b.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, nft.Source(whole).With(b.dropUnlabelled()))
		}
	}
	return rules
}
