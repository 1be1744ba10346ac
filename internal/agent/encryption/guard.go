package encryption

import (
	"net/netip"
	"slices"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath/direct"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
)

// clearTextGuard returns the table that keeps pods' traffic from the network in the clear.
// The routes do that too, so it takes two faults to leak. It needs nothing from the API.
func clearTextGuard(c config.Config, mode string, ranges []netip.Prefix) nft.Table {
	t := nft.NewTable(nft.Inet)
	podLinks := []string{node.ClusterBridge, node.EncryptedTunnel, node.UnicastTunnel, "lo"}
	var arriving, leaving, fromPods []nft.Rule
	for _, whole := range ranges {
		if c.DirectRouting {
			hops := direct.Hops(whole)
			leaving = append(leaving, nft.Destination(whole).With(nft.Within(nft.IPOf(hops.Addr()).NextHop, hops), nft.Accept))
			fromPods = append(fromPods, nft.Source(whole).With(nft.Return))
			arriving = append(arriving, fromDirectPeer(whole, mode))
		}
		arriving = append(arriving, nft.Source(whole).With(nft.Count, nft.Drop))
		leaving = append(leaving, nft.Destination(whole).With(nft.Count, nft.Drop))
	}
	if mode != api.EncryptionOptional {
		toVXLAN := nft.ToUDPPort(paths.VXLAN.Port(c.Port))
		leaving = append(leaving, toVXLAN.With(nft.Jump("to-vxlan")))
		t.Chains["input"] = nft.Chain{Hook: nft.Input(nft.AfterNAT), Rules: []nft.Rule{
			slices.Concat(toVXLAN, nft.NotFromLinks(podLinks)).With(nft.Jump("to-vxlan")),
		}}
		if c.MoveFrom == api.WeaveNet { // its own rules see to it that these are encrypted
			fromPods = append(fromPods, vxlan.OfOthers(paths.VXLAN.Port(c.Port)).With(nft.Return))
		}
		addVXLANChains(t, c.Encryption.Trusted, fromPods)
	}
	t.Chains["from-network"], t.Chains["to-network"] = nft.Chain{Rules: arriving}, nft.Chain{Rules: leaving}
	t.Chains["prerouting"] = nft.Chain{
		Hook: nft.Prerouting(nft.AfterDirectGuard), Rules: []nft.Rule{nft.NotFromLinks(podLinks).With(nft.Jump("from-network"))},
	}
	t.Chains["postrouting"] = nft.Chain{
		Hook: nft.Postrouting(nft.AfterNAT), Rules: []nft.Rule{nft.NotToLinks(podLinks).With(nft.Jump("to-network"))},
	}
	return t
}

// fromDirectPeer accepts what the guard of direct paths has labelled, so that nothing passes while that is missing.
// A node that has not encrypted before has labelled only the connections that its peers began.
func fromDirectPeer(whole netip.Prefix, mode string) nft.Rule {
	if mode == api.EncryptionOptional {
		return nft.Source(whole).With(nft.Accept)
	}
	return nft.Source(whole).With(nft.HasLabel, nft.Accept)
}

// addVXLANChains drop VXLAN unless it is from and to the trusted subnets, or one of the rules in exempt lets it return.
func addVXLANChains(t nft.Table, trusted []netip.Prefix, exempt []nft.Rule) {
	var toTrusted []nft.Rule
	for _, subnet := range trusted {
		exempt = append(exempt, nft.Source(subnet).With(nft.Jump("from-trusted")))
		toTrusted = append(toTrusted, nft.Destination(subnet).With(nft.Accept))
	}
	t.Chains["from-trusted"] = nft.Chain{Rules: toTrusted}
	t.Chains["to-vxlan"] = nft.Chain{Rules: append(exempt, nft.Rule{nft.Count, nft.Drop})}
}
