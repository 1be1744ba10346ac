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
	inboundChainPrefix    = "WEAVE-IN-"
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
			Rules: []netutil.Rule{
				{Comment: "from pods", Args: []string{"-i", link, "-j", "ACCEPT"}},
				{Comment: "replies and mapped ports", Args: []string{
					"-o", link, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "ACCEPT",
				}},
			},
		})
	}
	return chains
}

// masqueradeChains match only traffic that leaves the bridge, so pods see the real
// addresses of each other and of their clients.
func (s Segment) masqueradeChains() (chains []netutil.Chain) {
	for _, gateway := range s.Gateways {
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

// Outdated reports whether c, from ChainsIn, is an inbound chain that an agent with other settings left behind.
func Outdated(c netutil.Chain, wanted []netutil.Chain) bool {
	isWanted := slices.ContainsFunc(wanted, func(w netutil.Chain) bool { return w.Name == c.Name })
	return strings.HasPrefix(c.Name, inboundChainPrefix) && !isWanted
}

func chainName(prefix string, contents ...string) string {
	return prefix + strings.ToUpper(hex.EncodeToString(digest(contents...)[:6]))
}

// missingChains returns the chains to repair. A missing iptables is an error only with
// masquerade: a host without iptables has no FORWARD policy that could drop pods' traffic.
func (s Segment) missingChains() ([]netutil.Chain, error) {
	chains := s.forwardChains(s.Bridge)
	if s.Masquerade {
		chains = append(s.masqueradeChains(), chains...) // first, as a kernel is likelier to lack NAT
	}
	var missing []netutil.Chain
	for _, c := range netutil.MissingChains(chains) {
		if err := c.Available(); err == nil {
			missing = append(missing, c)
		} else if s.Masquerade {
			return nil, fmt.Errorf(`cannot masquerade: %w; install it, or set "ipMasq": false (ipMasq: false needs no iptables)`, err)
		}
	}
	return missing, nil
}

// stopMasquerading removes the chains from before ipMasq was turned off.
func (s Segment) stopMasquerading() error {
	for _, c := range s.masqueradeChains() {
		if len(netutil.MissingChains([]netutil.Chain{c})) > 0 {
			continue
		}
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
		case strings.HasPrefix(name, forwardChainPrefix):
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
	return netutil.RepairChains(chains)
}
