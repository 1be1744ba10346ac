package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/grant"
)

// A set is named after its selectors, so rules share it, and a change to a pod edits only elements, never a rule.

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:10])
}

func chainName(kind, object string) string {
	const longest = 200 // the kernel's limit is 255
	name := kind + "/" + object
	if len(name) > longest {
		name = name[:longest] + "/" + digest(name)
	}
	return name
}

func addSet(t nft.Table, name string, elements []string, key ...nft.Field) string {
	slices.Sort(elements)
	t.Sets[name] = nft.Set{Key: key, Elements: slices.Compact(elements)}
	return name
}

// A podIndex is the pods' addresses in one family, in order.
type podIndex struct {
	members     []member
	byNamespace map[string][]int // positions in members
}

type member struct {
	key string
	pod *cluster.Pod
}

func (c *compiler) podsOf(ip nft.IP) *podIndex {
	if index := c.index[ip.Suffix]; index != nil {
		return index
	}
	index := &podIndex{make([]member, 0, len(c.holders)), map[string][]int{}}
	for addr, pod := range c.holders {
		if pod != nil && ip.Has(addr) {
			index.members = append(index.members, member{nft.Addr(addr), pod})
		}
	}
	slices.SortFunc(index.members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	for i, m := range index.members {
		index.byNamespace[m.pod.Namespace] = append(index.byNamespace[m.pod.Namespace], i)
	}
	c.index[ip.Suffix] = index
	return index
}

// podSet returns the set of the pods that any of the peers select, or "" if none has a selector.
func (c *compiler) podSet(ip nft.IP, policyNamespace string, peers []cluster.Peer) string {
	peers = slices.DeleteFunc(slices.Clone(peers), func(peer cluster.Peer) bool { return peer.CIDR.IsValid() })
	if len(peers) == 0 {
		return ""
	}
	var selectors []byte
	for _, peer := range peers {
		selectors = appendSelector(selectors, peer.Pods)
		if peer.OtherNamespaces {
			selectors = appendSelector(selectors, peer.Namespaces)
		} else {
			selectors = strconv.AppendQuote(selectors, policyNamespace)
		}
	}
	name := "pods" + ip.Suffix + "-" + digest(string(selectors))
	if _, done := c.Sets[name]; !done {
		c.Sets[name] = nft.Set{Key: []nft.Field{ip.Source}, Elements: c.selected(c.podsOf(ip), policyNamespace, peers)}
	}
	return name
}

func appendSelector(text []byte, s cluster.Selector) []byte {
	text = append(text, '{')
	for _, r := range s {
		text = strconv.AppendQuote(strconv.AppendBool(text, r.Not), r.Key)
		for _, value := range r.Values {
			text = strconv.AppendQuote(text, value)
		}
	}
	return append(text, '}')
}

func (c *compiler) selected(index *podIndex, policyNamespace string, peers []cluster.Peer) []string {
	positions := c.scratch[:0]
	search := func(peer cluster.Peer, namespace string) {
		for _, i := range index.byNamespace[namespace] {
			if peer.Pods.Matches(index.members[i].pod.Labels) {
				positions = append(positions, i)
			}
		}
	}
	for _, peer := range peers {
		if !peer.OtherNamespaces {
			search(peer, policyNamespace)
			continue
		}
		for namespace := range index.byNamespace {
			if c.selectsNamespace(peer, policyNamespace, namespace) {
				search(peer, namespace)
			}
		}
	}
	slices.Sort(positions)
	c.scratch = slices.Compact(positions)
	keys := make([]string, len(c.scratch))
	for i, position := range c.scratch {
		keys[i] = index.members[position].key
	}
	return keys
}

// namedPortSet pairs each address with the number that its pod gives the name. For ingress only local pods can matter.
func (c *compiler) namedPortSet(ip nft.IP, d cluster.Direction, port cluster.Port) string {
	name := fmt.Sprintf("port%s-%s-%d-%s", ip.Suffix, d, port.Protocol, port.Name)
	if _, done := c.Sets[name]; done {
		return name
	}
	var members []member
	if d == cluster.Egress {
		members = c.podsOf(ip).members
	}
	for _, local := range c.veths {
		for _, addr := range local.Addrs {
			if d == cluster.Ingress && local.pod != nil && ip.Has(addr) {
				members = append(members, member{nft.Addr(addr), local.pod})
			}
		}
	}
	var pairs []string
	for _, m := range members {
		for _, named := range m.pod.Ports {
			if named.Name == port.Name && named.Protocol == port.Protocol {
				pairs = append(pairs, nft.Key(m.key, nft.Port(named.Number)))
			}
		}
	}
	return addSet(c.Table, name, pairs, ip.Destination, nft.DestinationPort)
}

// addressSet returns the set of the addresses that any of the peers' CIDRs has, or "" if there are none.
func (c *compiler) addressSet(ip nft.IP, peers []cluster.Peer) string {
	peers = slices.DeleteFunc(slices.Clone(peers), func(peer cluster.Peer) bool { return !ip.Has(peer.CIDR.Addr()) })
	// An interval can start or end only where a prefix starts, or just after one ends.
	var edges []netip.Addr
	for _, peer := range peers {
		for _, prefix := range append([]netip.Prefix{peer.CIDR}, peer.Except...) {
			edges = append(edges, prefix.Addr(), grant.LastAddr(prefix).Next())
		}
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	var bounds []string
	for _, edge := range edges {
		in := slices.ContainsFunc(peers, func(peer cluster.Peer) bool { return peer.Covers(edge) })
		if ip.Has(edge) && in != (len(bounds)%2 == 1) {
			bounds = append(bounds, nft.Addr(edge))
		}
	}
	if len(bounds) == 0 {
		return ""
	}
	name := "addresses" + ip.Suffix + "-" + digest(strings.Join(bounds, ""))
	c.Sets[name] = nft.Set{Key: []nft.Field{ip.Source}, Elements: bounds, Intervals: true}
	return name
}

// gatewaySet returns the set of the gateways whose Node has an address in an [compiler.addressSet], or "" if there are none.
// What a node sends to pods comes from its gateway, which no ipBlock of the nodes' own network covers.
func (c *compiler) gatewaySet(ip nft.IP, addresses string) string {
	name := "gateways-of-" + addresses
	if _, done := c.Sets[name]; done {
		return name
	}
	bounds := c.Sets[addresses].Elements
	covered := func(addr netip.Addr) bool {
		below, isBound := slices.BinarySearch(bounds, nft.Addr(addr))
		return ip.Has(addr) && (below%2 == 1) != isBound
	}
	var gateways []string
	for gateway, n := range c.gateways {
		if ip.Has(gateway) && !covered(gateway) && slices.ContainsFunc(n.Addrs, covered) {
			gateways = append(gateways, nft.Addr(gateway))
		}
	}
	if len(gateways) == 0 {
		return ""
	}
	return addSet(c.Table, name, gateways, ip.Source)
}
