package node

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weave-cni/netutil"
)

// Chains are per bridge and per subnet, never per pod, and named after what they hold.
const (
	forwardChainPrefix    = "WEAVE-FWD-"
	masqueradeChainPrefix = "WEAVE-NAT-"
	invalidChainPrefix    = "WEAVE-INV-"
	inboundChainPrefix    = "WEAVE-IN-"
	directChainPrefix     = "WEAVE-DIR-"
)

// families has an element for each IP family that the segment uses: true for IPv6, false for IPv4.
func (s Segment) families() (ipv6 []bool) {
	for _, gateway := range s.Gateways {
		if !slices.Contains(ipv6, gateway.Addr().Is6()) {
			ipv6 = append(ipv6, gateway.Addr().Is6())
		}
	}
	return ipv6
}

// forwardChains accept traffic from a link that leads to pods, and the replies to it.
func (s Segment) forwardChains(link string) (chains []netutil.Chain) {
	for _, ipv6 := range s.families() {
		chains = append(chains, netutil.Chain{
			IPv6: ipv6, Table: "filter", Parent: "FORWARD", Name: chainName(forwardChainPrefix, link), BackEnd: s.BackEnd,
			Rules: forwardRules("-i", "-o", link),
		})
	}
	return chains
}

// DirectChains are forwardChains for direct routing. They match addresses, since other machines use that link too.
func (s Segment) DirectChains() (chains []netutil.Chain) {
	for _, gateway := range s.Gateways {
		subnet := gateway.Masked().String()
		chains = append(chains, netutil.Chain{
			IPv6: gateway.Addr().Is6(), Table: "filter", Parent: "FORWARD", Name: chainName(directChainPrefix, subnet), BackEnd: s.BackEnd,
			Rules: forwardRules("-s", "-d", subnet),
		})
	}
	return chains
}

// forwardRules takes the iptables flags that match what comes from the pods, and what goes to them.
func forwardRules(from, to, pods string) []netutil.Rule {
	return []netutil.Rule{
		{Comment: "from pods", Args: []string{from, pods, "-j", "ACCEPT"}},
		// Two rules, since nft saves a match on both as one on DNAT alone.
		{Comment: "replies to pods", Args: []string{to, pods, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED", "-j", "ACCEPT"}},
		{Comment: "mapped ports", Args: []string{to, pods, "-m", "conntrack", "--ctstate", "DNAT", "-j", "ACCEPT"}},
	}
}

// masqueradeChains match only traffic that leaves the bridge, so pods see the real
// addresses of each other and of their clients.
func (s Segment) masqueradeChains() (chains []netutil.Chain) {
	for _, gateway := range s.Gateways {
		if s.IsGateway && gateway.IsSingleIP() {
			continue // a gateway outside its subnet, which has an entry of its own
		}
		subnet := gateway.Masked().String()
		chains = append(chains, netutil.Chain{
			IPv6: gateway.Addr().Is6(), Table: "nat", Parent: "POSTROUTING",
			Name: chainName(masqueradeChainPrefix, s.Network, s.Bridge, subnet), BackEnd: s.BackEnd,
			Rules: []netutil.Rule{{Comment: "pods to outside", Args: []string{
				"-s", subnet, "!", "-d", subnet, "!", "-o", s.Bridge, "-j", "MASQUERADE",
			}}},
		})
	}
	return chains
}

// invalidChains drop the packets that masquerade would miss, since NAT skips what conntrack finds invalid: say, the close of
// a connection whose entry has gone. They are in the mangle table, so that no ACCEPT of the host's comes first.
func (s Segment) invalidChains() (chains []netutil.Chain) {
	for _, gateway := range s.Gateways {
		subnet := gateway.Masked().String()
		chains = append(chains, netutil.Chain{
			IPv6: gateway.Addr().Is6(), Table: "mangle", Parent: "FORWARD",
			Name: chainName(invalidChainPrefix, s.Network, s.Bridge, subnet), BackEnd: s.BackEnd,
			Rules: []netutil.Rule{{Comment: "cannot be masqueraded", Args: []string{
				"-s", subnet, "!", "-d", subnet, "!", "-o", s.Bridge, "-m", "conntrack", "--ctstate", "INVALID", "-j", "DROP",
			}}},
		})
	}
	return chains
}

func isInvalidChain(c netutil.Chain) bool { return strings.HasPrefix(c.Name, invalidChainPrefix) }

// podsWorkWithout reports whether a missing chain is as the first release left it. ADD brings it up to date, but CHECK passes.
func podsWorkWithout(c netutil.Chain) bool {
	if !strings.HasPrefix(c.Name, forwardChainPrefix) {
		return isInvalidChain(c)
	}
	c.Rules = []netutil.Rule{c.Rules[0], {Comment: "replies and mapped ports"}}
	return len(netutil.MissingChains([]netutil.Chain{c})) == 0
}

// PeerChains are the extra chains of a cluster's node, for the links that lead to other nodes' pods.
// They masquerade traffic from outside the range into those links, and with toBridge into the bridge too.
func (s Segment) PeerChains(peerLinks []string, toBridge bool) (chains []netutil.Chain) {
	for _, link := range peerLinks {
		chains = append(chains, s.forwardChains(link)...)
	}
	links := slices.Clone(peerLinks)
	if toBridge {
		links = append(links, s.Bridge)
	}
	for _, gateway := range s.Gateways {
		subnet := gateway.Masked().String()
		for _, link := range links {
			chains = append(chains, netutil.Chain{
				IPv6: gateway.Addr().Is6(), Table: "nat", Parent: "POSTROUTING",
				Name: chainName(inboundChainPrefix, link, subnet), BackEnd: s.BackEnd,
				Rules: []netutil.Rule{
					// Leave marked packets to kube-proxy, which clears the mark. Otherwise the outer VXLAN packet is masqueraded too.
					{Comment: "left to kube-proxy", Args: []string{"-m", "mark", "--mark", "0x4000/0x4000", "-j", "RETURN"}},
					// Masquerade, so that the reply comes back through this node.
					{Comment: "outside to pods", Args: []string{"!", "-s", subnet, "-d", subnet, "-o", link, "-j", "MASQUERADE"}},
				},
			})
		}
	}
	return chains
}

// Outdated reports whether c, from ChainsIn, is one that an agent with other settings left behind.
func Outdated(c netutil.Chain, wanted []netutil.Chain) bool {
	isWanted := slices.ContainsFunc(wanted, func(w netutil.Chain) bool { return w.Name == c.Name })
	return !isWanted && (strings.HasPrefix(c.Name, inboundChainPrefix) || strings.HasPrefix(c.Name, directChainPrefix) ||
		c.Name == chainName(forwardChainPrefix, EncryptedTunnel))
}

func chainName(prefix string, contents ...string) string {
	return prefix + strings.ToUpper(hex.EncodeToString(digest(contents...)[:6]))
}

// missingChains returns the chains to repair. A missing iptables is an error only with
// masquerade: a host without iptables has no FORWARD policy that could drop pods' traffic.
func (s Segment) missingChains() ([]netutil.Chain, error) {
	chains := s.forwardChains(s.Bridge)
	if s.Masquerade {
		chains = slices.Concat(s.masqueradeChains(), chains, s.invalidChains()) // NAT first, as a kernel is likelier to lack it
	}
	var missing []netutil.Chain
	for _, c := range netutil.MissingChains(chains) {
		if err := c.Available(); err == nil {
			missing = append(missing, c)
		} else if s.Masquerade && !podsWorkWithout(c) {
			return nil, fmt.Errorf(`cannot masquerade: %w; install it, or set "ipMasq": false (ipMasq: false needs no iptables)`, err)
		}
	}
	return missing, nil
}

// BridgeChains are those that pods on the bridge cannot do without.
func (s Segment) BridgeChains() []netutil.Chain {
	if s.Masquerade {
		return append(s.masqueradeChains(), s.forwardChains(s.Bridge)...)
	}
	return s.forwardChains(s.Bridge)
}

// StopMasquerading removes the chains that do it.
func (s Segment) StopMasquerading() error {
	for _, c := range netutil.ExistingChains(append(s.invalidChains(), s.masqueradeChains()...)) {
		if err := c.Remove(); err != nil && !errors.Is(err, netutil.ErrNoIPTables) {
			return err
		}
	}
	return nil
}

// ChainsIn returns the chains of ours that a table has.
func ChainsIn(table netutil.Table) (chains []netutil.Chain) {
	for _, name := range table.Chains() {
		switch {
		case strings.HasPrefix(name, forwardChainPrefix), strings.HasPrefix(name, invalidChainPrefix),
			strings.HasPrefix(name, directChainPrefix):
			chains = append(chains, table.Chain("FORWARD", name))
		case strings.HasPrefix(name, masqueradeChainPrefix), strings.HasPrefix(name, inboundChainPrefix):
			chains = append(chains, table.Chain("POSTROUTING", name))
		}
	}
	return chains
}

// repairFirewall repairs the caller's own segment, segments[0], last: a later ADD that finds its chains checks no others.
func repairFirewall(segments []Segment) error {
	var chains []netutil.Chain
	for i, s := range slices.Backward(segments) {
		missing, err := s.missingChains()
		if err != nil && i == 0 { // an error about older pods' chains must not fail this ADD
			return err
		}
		for _, c := range missing {
			if !slices.ContainsFunc(chains, func(other netutil.Chain) bool { return other.String() == c.String() }) {
				chains = append(chains, c)
			}
		}
	}
	if len(chains) == 0 {
		return nil
	}
	// A kernel may lack the mangle table, and pods work without the chains in it. So they go last, and may fail.
	needed := slices.DeleteFunc(slices.Clone(chains), isInvalidChain)
	optional := slices.DeleteFunc(chains, func(c netutil.Chain) bool { return !isInvalidChain(c) })
	err := netutil.RepairChains(slices.Concat(needed, optional))
	if err != nil && (len(optional) == 0 || len(netutil.MissingChains(needed)) > 0) {
		return err
	}
	return nil
}
