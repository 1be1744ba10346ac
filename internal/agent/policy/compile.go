package policy

import (
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node/admission"
	"weave-cni/internal/node/grant"
)

// reportsPerSecond bounds the denied packets that are copied to the agent, in each direction. The kernel counts the rest.
const reportsPerSecond = 200

// DeniedChain names the chain that drops denied packets. Its counter has only those over the NFLOG rate limit.
func DeniedChain(d cluster.Direction) string { return "deny-" + d.String() }

var verdictMaps = [...]string{cluster.Ingress: admission.Ingress, cluster.Egress: admission.Egress}

type compiler struct {
	*World
	nft.Table
	families []nft.IP
	index    map[string]*podIndex // by the family's suffix
	local    map[*cluster.Policy]bool
	open     []string // the host veths that no policy isolates for ingress
	scratch  []int
}

// Compile returns the node's tables, and how many policies select pods on the node.
// It returns no tables while the cluster has no policy.
func Compile(w *World) (tables []nft.Table, local int) {
	if len(w.Policies) == 0 {
		return nil, 0
	}
	c := &compiler{World: w, Table: nft.NewTable(nft.Inet), index: map[string]*podIndex{}, local: map[*cluster.Policy]bool{}}
	admitted := slices.Collect(maps.Keys(w.Admitted()))
	for _, ip := range []nft.IP{nft.IPv4, nft.IPv6} {
		if slices.ContainsFunc(admitted, ip.Has) || slices.ContainsFunc(w.Ranges, func(r netip.Prefix) bool { return ip.Has(r.Addr()) }) {
			c.families = append(c.families, ip)
		}
	}
	// Each direction has its own base chain, so that a packet which egress accepts is still judged for ingress.
	for d, priority := range map[cluster.Direction]nft.Priority{cluster.Egress: nft.EgressPolicy, cluster.Ingress: nft.IngressPolicy} {
		judge := c.addDirection(d)
		c.Chains[d.String()] = nft.Chain{Hook: nft.Forward(priority), Rules: c.baseRules(d, c.dropForged, judge)}
		if w.IPVS {
			c.addIPVS(d, priority, judge)
		}
	}
	c.addRecord()
	return []nft.Table{c.Table, c.bridgeTable()}, len(c.local)
}

// ends returns the field with the selected pod's address, and the one with its peer's.
func ends(ip nft.IP, d cluster.Direction) (pod, peer nft.Field) {
	if d == cluster.Ingress {
		return ip.Destination, ip.Source
	}
	return ip.Source, ip.Destination
}

// familyRules return a part of a chain for one IP version.
type familyRules func(nft.IP) []nft.Rule

// baseRules judge the first packet of each connection.
func (c *compiler) baseRules(d cluster.Direction, dropForged, judge familyRules) []nft.Rule {
	rules := []nft.Rule{{nft.Established, nft.Accept}}
	for _, ip := range c.families {
		rules = append(rules, c.alwaysAccept(ip)...)
		if d == cluster.Ingress && !c.OnFlannel {
			rules = append(rules, dropForged(ip)...)
		}
		rules = append(rules, judge(ip)...)
	}
	return rules
}

// addDirection adds the chains of the pods and their policies, and returns the rules that lead there.
// Those find a pod's chain by one lookup, so a packet's cost does not grow with the number of pods.
func (c *compiler) addDirection(d cluster.Direction) (judge familyRules) {
	byNamespace := map[string][]*cluster.Policy{}
	for _, p := range c.Policies {
		byNamespace[p.Namespace] = append(byNamespace[p.Namespace], p)
	}
	verdicts := map[netip.Addr]nft.Step{}
	for _, veth := range c.veths {
		verdict := nft.Accept
		if veth.pod != nil {
			if policies := isolating(byNamespace[veth.pod.Namespace], veth.pod, d); len(policies) > 0 {
				verdict = nft.Jump(c.podChain(veth.pod, d, policies))
			}
		}
		for _, addr := range veth.Addrs {
			verdicts[addr] = verdict
		}
		if d == cluster.Ingress && verdict == nft.Accept {
			c.open = append(c.open, nft.Name(veth.Name))
		}
	}
	c.Chains[DeniedChain(d)] = nft.Chain{Rules: []nft.Rule{
		{nft.Limit(reportsPerSecond), nft.Log(d.String()), nft.Drop},
		{nft.Count, nft.Drop},
	}}
	return func(ip nft.IP) []nft.Rule {
		pod, _ := ends(ip, d)
		rules := []nft.Rule{{ip.Packet, nft.Dispatch(pod, c.verdictMap(verdictMaps[d]+ip.Suffix, ip, verdicts))}}
		if d == cluster.Ingress || c.NoBridgeTable || c.OnFlannel {
			rules = append(rules, c.dropUnadmitted(ip, pod)...)
		}
		return rules
	}
}

func (c *compiler) verdictMap(name string, ip nft.IP, verdicts map[netip.Addr]nft.Step) string {
	set := nft.Set{Key: []nft.Field{ip.Source}, Verdicts: map[string]nft.Step{}}
	for addr, verdict := range verdicts {
		if ip.Has(addr) {
			set.Verdicts[nft.Addr(addr)] = verdict
		}
	}
	set.Elements = slices.Sorted(maps.Keys(set.Verdicts))
	c.Sets[name] = set
	return name
}

// alwaysAccept accepts multicast, neighbour discovery, and a pod that reaches itself through a Service.
func (c *compiler) alwaysAccept(ip nft.IP) []nft.Rule {
	var pairs []string
	for addr := range c.Admitted() {
		if ip.Has(addr) {
			pairs = append(pairs, nft.Key(nft.Addr(addr), nft.Addr(addr)))
		}
	}
	itself := addSet(c.Table, admission.Itself+ip.Suffix, pairs, ip.Source, ip.Destination)
	rules := []nft.Rule{
		append(append(nft.Rule{ip.Packet}, toGroup(ip)...), nft.Accept),
		{ip.Packet, nft.PairIn(ip.Source, ip.Destination, itself), nft.Accept},
	}
	if ip == nft.IPv6 {
		rules = append(rules, nft.Rule{ip.Packet, isICMPv6, isDiscovery, isOnLink, nft.Accept})
	}
	return rules
}

// implicitGroups are the multicast groups that the kernel joins by itself: all hosts, and IPv6's solicited nodes.
// They reach any listening socket, so they count as broadcast.
var implicitGroups = []netip.Prefix{
	netip.MustParsePrefix("224.0.0.1/32"), netip.MustParsePrefix("ff02::1/128"), netip.MustParsePrefix("ff02::1:ff00:0/104"),
}

func isGroup(addr netip.Addr) bool {
	return addr.IsMulticast() && !slices.ContainsFunc(implicitGroups, func(group netip.Prefix) bool { return group.Contains(addr) })
}

// toGroup is isGroup as nftables matches.
func toGroup(ip nft.IP) []nft.Step {
	steps := []nft.Step{nft.Within(ip.Destination, ip.Multicast)}
	for _, group := range implicitGroups {
		if ip.Has(group.Addr()) {
			steps = append(steps, nft.Not(nft.Within(ip.Destination, group)))
		}
	}
	return steps
}

// The ICMPv6 types of neighbour discovery.
const (
	routerAdvertisement    uint8 = 134
	neighbourSolicitation  uint8 = 135
	neighbourAdvertisement uint8 = 136
	redirect               uint8 = 137
)

var (
	isICMPv6    = nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_ICMPV6)))
	isDiscovery = nft.Between(nft.ICMPv6Type, nft.Byte(neighbourSolicitation), nft.Byte(neighbourAdvertisement))
	// isOnLink tells real neighbour discovery from other packets of its types: a routed packet has a lower hop limit by this hook.
	isOnLink = nft.Is(nft.HopLimit, nft.Byte(uint8(255)))
)

// dropForged drops packets with a pod's source address that arrive by an untrusted link.
func (c *compiler) dropForged(ip nft.IP) (rules []nft.Rule) {
	drop := nft.Rule{nft.Count, nft.Drop}
	if c.DirectRouting {
		drop = nft.Rule{c.dropUnlabelled()}
	}
	for _, whole := range c.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, slices.Concat(nft.Source(whole), nft.NotFromLinks(c.TrustedLinks), drop))
		}
	}
	return rules
}

// dropUnlabelled drops a packet unless its connection has come by a trusted way.
func (c *compiler) dropUnlabelled() nft.Step {
	rules := []nft.Rule{{nft.HasLabel, nft.Return}}
	if c.DirectRouting { // only a first packet gets the label, so a flow that began in a tunnel and is never answered has none
		rules = append(rules, nft.Rule{nft.Confirmed, nft.Return})
	}
	c.Chains["from-range"] = nft.Chain{Rules: append(rules, nft.Rule{nft.Count, nft.Drop})}
	return nft.Jump("from-range")
}

// dropUnadmitted drops packets whose pod field has a local address that no host veth has been admitted with. The bridge
// table would drop those for such an address too, but only after conntrack had recorded a connection for its next holder to answer.
func (c *compiler) dropUnadmitted(ip nft.IP, pod nft.Field) []nft.Rule {
	var peers []cluster.Peer
	for _, block := range c.Blocks {
		peer := cluster.Peer{CIDR: block}
		for _, whole := range c.Ranges {
			if ip == nft.IPv4 && ip.Has(whole.Addr()) {
				peer.Except = append(peer.Except, netip.PrefixFrom(grant.LastAddr(whole), 32))
			}
		}
		peers = append(peers, peer)
	}
	if set := c.addressSet(ip, peers); set != "" {
		return []nft.Rule{{ip.Packet, nft.In(pod, set), nft.Count, nft.Drop}}
	}
	return nil
}

func (c *compiler) podChain(pod *cluster.Pod, d cluster.Direction, policies []*cluster.Policy) string {
	var rules []nft.Rule
	for _, p := range policies {
		c.local[p] = true
		if len(p.Rules[d]) > 0 {
			rules = append(rules, nft.Rule{nft.Jump(c.policyChain(p, d))})
		}
	}
	name := chainName("pod-"+d.String(), pod.String())
	c.Chains[name] = nft.Chain{Rules: append(rules, nft.Rule{nft.Jump(DeniedChain(d))})}
	return name
}

func (c *compiler) policyChain(p *cluster.Policy, d cluster.Direction) string {
	name := chainName("policy-"+d.String(), p.String())
	if _, done := c.Chains[name]; done {
		return name
	}
	var rules []nft.Rule
	for _, ip := range c.families {
		for _, rule := range p.Rules[d] {
			ports := c.portMatches(ip, d, rule.Ports)
			for _, peer := range c.peerMatches(ip, d, p.Namespace, rule.Peers) {
				for _, port := range ports {
					rules = append(rules, slices.Concat(nft.Rule{ip.Packet}, port, peer, nft.Rule{nft.Accept}))
				}
			}
		}
	}
	c.Chains[name] = nft.Chain{Rules: rules}
	return name
}

// peerMatches returns matches of which a packet must meet one, like portMatches. An empty match allows every packet.
func (c *compiler) peerMatches(ip nft.IP, d cluster.Direction, policyNamespace string, peers []cluster.Peer) (matches []nft.Rule) {
	if len(peers) == 0 {
		return []nft.Rule{nil}
	}
	_, field := ends(ip, d)
	addresses := c.addressSet(ip, peers)
	sets := []string{c.podSet(ip, policyNamespace, peers), addresses}
	if d == cluster.Ingress && addresses != "" {
		sets = append(sets, c.gatewaySet(ip, addresses))
	}
	for _, set := range sets {
		if set != "" {
			matches = append(matches, nft.Rule{nft.In(field, set)})
		}
	}
	return matches
}

func (c *compiler) portMatches(ip nft.IP, d cluster.Direction, ports []cluster.Port) (matches []nft.Rule) {
	if len(ports) == 0 {
		return []nft.Rule{nil}
	}
	for _, port := range ports {
		match := nft.Rule{nft.Is(nft.Protocol, nft.Byte(port.Protocol))}
		switch {
		case port.Name != "":
			match = append(match, nft.PairIn(ip.Destination, nft.DestinationPort, c.namedPortSet(ip, d, port)))
		case port.First == port.Last:
			match = append(match, nft.Is(nft.DestinationPort, nft.Port(port.First)))
		default:
			match = append(match, nft.Between(nft.DestinationPort, nft.Port(port.First), nft.Port(port.Last)))
		}
		matches = append(matches, match)
	}
	return matches
}
