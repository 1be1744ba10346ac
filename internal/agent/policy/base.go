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

// A builder makes the parts of the tables that depend on the node and its pods alone.
type builder struct {
	*World
	nft.Table
	families []nft.IP
	open     []string // the host veths that no policy isolates for ingress
}

func (w *World) families() (all []nft.IP) {
	admitted := slices.Collect(maps.Keys(w.Admitted()))
	for _, ip := range []nft.IP{nft.IPv4, nft.IPv6} {
		if slices.ContainsFunc(admitted, ip.Has) || slices.ContainsFunc(w.Ranges, func(r netip.Prefix) bool { return ip.Has(r.Addr()) }) {
			all = append(all, ip)
		}
	}
	return all
}

func podChain(pod *cluster.Pod, d cluster.Direction) string {
	return chainName("pod-"+d.String(), pod.String())
}

// addPod isolates a pod. Its chain visits the tiers in order, skipping any that is "", and denies what none of them decides.
func (b *builder) addPod(pod *cluster.Pod, d cluster.Direction, tiers ...string) {
	var rules []nft.Rule
	for _, chain := range append(tiers, DeniedChain(d)) {
		if chain != "" {
			rules = append(rules, nft.Rule{nft.Jump(chain)})
		}
	}
	b.Chains[podChain(pod, d)] = nft.Chain{Rules: rules}
}

// build comes after every addPod.
func (b *builder) build() []nft.Table {
	// Each direction has its own base chain, so that a packet which egress accepts is still judged for ingress.
	for d, priority := range map[cluster.Direction]nft.Priority{cluster.Egress: nft.EgressPolicy, cluster.Ingress: nft.IngressPolicy} {
		judge := b.addDirection(d)
		b.Chains[d.String()] = nft.Chain{Hook: nft.Forward(priority), Rules: b.baseRules(d, b.dropForged, judge)}
		if b.IPVS {
			b.addIPVS(d, priority, judge)
		}
	}
	b.addRecord()
	return []nft.Table{b.Table, b.bridgeTable()}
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
func (b *builder) baseRules(d cluster.Direction, dropForged, judge familyRules) []nft.Rule {
	rules := []nft.Rule{{nft.Established, nft.Accept}}
	for _, ip := range b.families {
		rules = append(rules, b.alwaysAccept(ip)...)
		if d == cluster.Ingress && !b.OnFlannel {
			rules = append(rules, dropForged(ip)...)
		}
		rules = append(rules, judge(ip)...)
	}
	return rules
}

// addDirection returns the rules that lead to the chains of the pods.
// Those find a pod's chain by one lookup, so a packet's cost does not grow with the number of pods.
func (b *builder) addDirection(d cluster.Direction) (judge familyRules) {
	verdicts := map[netip.Addr]nft.Step{}
	for _, veth := range b.veths {
		verdict := nft.Accept
		if veth.pod != nil {
			if chain := podChain(veth.pod, d); len(b.Chains[chain].Rules) > 0 {
				verdict = nft.Jump(chain)
			}
		}
		for _, addr := range veth.Addrs {
			verdicts[addr] = verdict
		}
		if d == cluster.Ingress && verdict == nft.Accept {
			b.open = append(b.open, nft.Name(veth.Name))
		}
	}
	b.Chains[DeniedChain(d)] = nft.Chain{Rules: []nft.Rule{
		{nft.Limit(reportsPerSecond), nft.Log(d.String()), nft.Drop},
		{nft.Count, nft.Drop},
	}}
	return func(ip nft.IP) []nft.Rule {
		pod, _ := ends(ip, d)
		rules := []nft.Rule{{ip.Packet, nft.Dispatch(pod, b.verdictMap(verdictMaps[d]+ip.Suffix, ip, verdicts))}}
		if d == cluster.Ingress || b.NoBridgeTable || b.OnFlannel {
			rules = append(rules, b.dropUnadmitted(ip, pod)...)
		}
		return rules
	}
}

func (b *builder) verdictMap(name string, ip nft.IP, verdicts map[netip.Addr]nft.Step) string {
	set := nft.Set{Key: []nft.Field{ip.Source}, Verdicts: map[string]nft.Step{}}
	for addr, verdict := range verdicts {
		if ip.Has(addr) {
			set.Verdicts[nft.Addr(addr)] = verdict
		}
	}
	set.Elements = nft.KeysOf(slices.Collect(maps.Keys(set.Verdicts)))
	b.Sets[name] = set
	return name
}

// alwaysAccept accepts multicast, neighbour discovery, and a pod that reaches itself through a Service.
func (b *builder) alwaysAccept(ip nft.IP) []nft.Rule {
	var pairs []string
	for addr := range b.Admitted() {
		if ip.Has(addr) {
			pairs = append(pairs, nft.Key(nft.Addr(addr), nft.Addr(addr)))
		}
	}
	itself := addSet(b.Table, admission.Itself+ip.Suffix, pairs, ip.Source, ip.Destination)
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
func (b *builder) dropForged(ip nft.IP) (rules []nft.Rule) {
	drop := nft.Rule{nft.Count, nft.Drop}
	if b.DirectRouting {
		drop = nft.Rule{b.dropUnlabelled()}
	}
	for _, whole := range b.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, slices.Concat(nft.Source(whole), nft.NotFromLinks(b.TrustedLinks), drop))
		}
	}
	return rules
}

// dropUnlabelled drops a packet unless its connection has come by a trusted way.
func (b *builder) dropUnlabelled() nft.Step {
	rules := []nft.Rule{{nft.HasLabel, nft.Return}}
	if b.DirectRouting { // only a first packet gets the label, so a flow that began in a tunnel and is never answered has none
		rules = append(rules, nft.Rule{nft.Confirmed, nft.Return})
	}
	b.Chains["from-range"] = nft.Chain{Rules: append(rules, nft.Rule{nft.Count, nft.Drop})}
	return nft.Jump("from-range")
}

// dropUnadmitted drops packets whose pod field has a local address that no host veth has been admitted with. The bridge
// table would drop those for such an address too, but only after conntrack had recorded a connection for its next holder to answer.
func (b *builder) dropUnadmitted(ip nft.IP, pod nft.Field) []nft.Rule {
	var peers []cluster.Peer
	for _, block := range b.Blocks {
		peer := cluster.Peer{CIDR: block}
		for _, whole := range b.Ranges {
			if ip == nft.IPv4 && ip.Has(whole.Addr()) {
				peer.Except = append(peer.Except, netip.PrefixFrom(grant.LastAddr(whole), 32))
			}
		}
		peers = append(peers, peer)
	}
	local := newAddressList(spansOf(peers))
	if local == nil || local.sets[ip].Key == nil {
		return nil
	}
	b.Sets[local.setName(ip)] = local.sets[ip]
	return []nft.Rule{{ip.Packet, nft.In(pod, local.setName(ip)), nft.Count, nft.Drop}}
}
