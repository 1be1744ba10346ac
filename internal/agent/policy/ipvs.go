package policy

import (
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// addIPVS judges Service traffic in kube-proxy's IPVS mode, which never meets the forward hook. IPVS takes a packet
// from the input hook, translates its destination, and sends it through the output hook with its source unchanged.
func (c *compiler) addIPVS(d cluster.Direction, priority nft.Priority, judge familyRules) {
	// The node's own packets are never judged. Test for them second, since that takes a route lookup.
	rules := slices.Insert(c.baseRules(d, c.dropForgedAfterIPVS, judge), 1, nft.Rule{nft.FromHost, nft.Accept})
	c.Chains["ipvs-"+d.String()] = nft.Chain{Hook: nft.Output(priority), Rules: rules}
}

// dropForgedAfterIPVS is dropForged for the output hook, which is not told the link that a packet came by.
// So the input hook labels the connections that come by a trusted one.
func (c *compiler) dropForgedAfterIPVS(ip nft.IP) (rules []nft.Rule) {
	labelling := []nft.Rule{{nft.Established, nft.Accept}}
	for _, link := range c.TrustedLinks {
		labelling = append(labelling, nft.Rule{nft.Is(nft.InName, nft.Name(link)), nft.SetLabel})
	}
	c.Chains["ipvs-input"] = nft.Chain{Hook: nft.Input(0), Rules: labelling}
	for _, whole := range c.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, nft.Source(whole).With(c.dropUnlabelled()))
		}
	}
	return rules
}
