package policy

import (
	"maps"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// maxApart is how many things of a kind get a lookup each. Those share their sets with other pods; more are merged into one.
const maxApart = 4

// An allowlist is all the rules that apply to a pod in one direction, as a chain that accepts what any of them allows.
// A packet's port leads to the peers that may use it, so it meets a few lookups however many rules there are.
type allowlist struct {
	nft.Table // without the sets of pods and gateways, which change with the cluster
	rules     []nft.Rule
	podSets   map[string]*podSet
	senders   map[string]*addressList // those of ingress, which each need a set of gateways
	usage     usage                   // of what no other allowlist shares

	direction cluster.Direction
	families  []nft.IP
	limit     usage
}

// newAllowlist takes the pod's own named ports, which are what a name means for ingress. It stops once it is over the limit.
func newAllowlist(policies []*prepared, d cluster.Direction, named []cluster.NamedPort, families []nft.IP, limit usage) *allowlist {
	a := &allowlist{
		Table: nft.NewTable(nft.Inet), podSets: map[string]*podSet{}, senders: map[string]*addressList{},
		direction: d, families: families, limit: limit,
	}
	a.spend(usage{selectors: len(policies)})
	var onAnyPort []*peerList
	openings, byName := map[cluster.Protocol][]opening{}, map[cluster.Protocol][]*term{}
	for _, p := range policies {
		for _, r := range p.rules[d] {
			if len(r.ports) == 0 {
				onAnyPort = append(onAnyPort, r.peers)
			}
			for _, port := range r.ports {
				if port.Name == "" || d == cluster.Ingress {
					openings[port.Protocol] = appendOpenings(openings[port.Protocol], port, named, r.peers)
				} else if a.spend(usage{selectors: 1 + r.peers.size}) {
					byName[port.Protocol] = append(byName[port.Protocol], r.peers.termsForPort(port)...)
				}
			}
		}
	}
	a.rules = a.acceptPeers(onAnyPort)
	for _, protocol := range slices.Sorted(maps.Keys(openings)) {
		a.addPorts(protocol, openings[protocol])
	}
	for _, protocol := range slices.Sorted(maps.Keys(byName)) {
		a.addNamedPorts(protocol, byName[protocol])
	}
	return a
}

func appendOpenings(all []opening, port cluster.Port, named []cluster.NamedPort, peers *peerList) []opening {
	if port.Name == "" {
		return append(all, opening{portRange{port.First, port.Last}, peers})
	}
	for _, n := range named {
		if n.Name == port.Name && n.Protocol == port.Protocol {
			all = append(all, opening{portRange{n.Number, n.Number}, peers})
		}
	}
	return all
}

// spend reports whether the allowlist is still within its limit.
func (a *allowlist) spend(more usage) bool {
	a.usage = a.usage.plus(more)
	return a.usage.over(a.limit) == withinLimits
}

// addPorts gives the largest groups a rule each, and finds the others through a verdict map.
// The kernel follows every element of such a map whenever anybody adds a pod, so it should be small.
func (a *allowlist) addPorts(protocol cluster.Protocol, openings []opening) {
	groups, work := groupPorts(openings, a.limit[elements]-a.usage[elements])
	if !a.spend(usage{elements: work}) {
		return
	}
	isProtocol := nft.Is(nft.Protocol, nft.Byte(protocol))
	verdicts, ids := map[string]nft.Step{}, []string(nil)
	for i, group := range groups {
		verdict, id := a.verdictFor(group.peers)
		if !a.spend(usage{}) {
			return
		}
		if i < maxApart {
			a.rules = append(a.rules, nft.Rule{isProtocol, a.portMatch(protocol, group.ranges), verdict})
			continue
		}
		for _, r := range group.ranges {
			verdicts[r.key()], ids = verdict, append(ids, r.key(), id)
		}
	}
	if len(verdicts) > 0 {
		name, keys := "by-port-"+digest(ids...), nft.KeysOf(slices.Collect(maps.Keys(verdicts)))
		a.Sets[name] = nft.Set{Key: []nft.Field{nft.DestinationPort}, Elements: keys, Verdicts: verdicts, Intervals: true}
		a.rules = append(a.rules, nft.Rule{isProtocol, nft.Dispatch(nft.DestinationPort, name)})
	}
}

func (r portRange) key() string { return nft.Interval(nft.Port(r.first), nft.Port(r.last)) }

func (a *allowlist) portMatch(protocol cluster.Protocol, ranges []portRange) nft.Step {
	if r := ranges[0]; len(ranges) == 1 && r.first == r.last {
		return nft.Is(nft.DestinationPort, nft.Port(r.first))
	} else if len(ranges) == 1 {
		return nft.Between(nft.DestinationPort, nft.Port(r.first), nft.Port(r.last))
	}
	keys := make([]string, len(ranges))
	if slices.ContainsFunc(ranges, func(r portRange) bool { return r.first != r.last }) {
		for i, r := range ranges {
			keys[i] = r.key()
		}
		name := "port-ranges-" + digest(keys...)
		a.Sets[name] = nft.Set{Key: []nft.Field{nft.DestinationPort}, Elements: nft.KeysOf(keys), Intervals: true}
		return nft.In(nft.DestinationPort, name)
	}
	// Ports alone would make the kernel choose a bitmap, whose time to fill grows with the square of its size.
	for i, r := range ranges {
		keys[i] = nft.Key(nft.Byte(protocol), nft.Port(r.first))
	}
	return nft.PairIn(nft.Protocol, nft.DestinationPort, addSet(a.Table, "ports-"+digest(keys...), keys, nft.Protocol, nft.DestinationPort))
}

func (a *allowlist) addNamedPorts(protocol cluster.Protocol, terms []*term) {
	if len(terms) == 0 {
		return
	}
	set := newPodSet(terms)
	a.podSets[set.id] = set
	for _, ip := range a.families {
		hasPort := nft.PairIn(ip.Destination, nft.DestinationPort, set.setName(ip))
		a.rules = append(a.rules, nft.Rule{ip.Packet, nft.Is(nft.Protocol, nft.Byte(protocol)), hasPort, nft.Accept})
	}
}

// verdictFor returns a step that accepts the peers, and a name for that step.
func (a *allowlist) verdictFor(lists []*peerList) (verdict nft.Step, name string) {
	if lists[0].everyone {
		return nft.Accept, ""
	}
	ids := make([]string, len(lists))
	for i, l := range lists {
		ids[i] = l.id
	}
	name = "peers-" + a.direction.String() + "-" + digest(ids...)
	if _, done := a.Chains[name]; !done {
		a.Chains[name] = nft.Chain{Rules: a.acceptPeers(lists)}
		a.spend(usage{lookups: max(1, len(a.Chains[name].Rules))})
	}
	return nft.Jump(name), name
}

func (a *allowlist) acceptPeers(lists []*peerList) (rules []nft.Rule) {
	var terms []*term
	var addresses []*addressList
	for _, l := range distinctBy(slices.Clone(lists), func(l *peerList) string { return l.id }) {
		if l.everyone {
			return []nft.Rule{{nft.Accept}}
		} else if !a.spend(usage{selectors: l.size}) {
			return nil
		}
		if terms = append(terms, l.terms...); l.addresses != nil {
			addresses = append(addresses, l.addresses)
		}
	}
	sets, addresses := podSetsFor(terms), a.mergeAddresses(addresses)
	for _, ip := range a.families {
		var names []string
		for _, set := range sets {
			a.podSets[set.id], names = set, append(names, set.setName(ip))
		}
		for _, l := range addresses {
			names = append(names, a.addAddresses(ip, l)...)
		}
		_, peer := ends(ip, a.direction)
		for _, name := range names {
			rules = append(rules, nft.Rule{ip.Packet, nft.In(peer, name), nft.Accept})
		}
	}
	return rules
}

// podSetsFor merges the terms for the policy's own namespace apart from the rest, whose set other namespaces may then share.
func podSetsFor(terms []*term) (sets []*podSet) {
	terms = distinctBy(terms, func(t *term) string { return t.id })
	for _, others := range []bool{false, true} {
		some := slices.DeleteFunc(slices.Clone(terms), func(t *term) bool { return t.peer.OtherNamespaces != others })
		perSet := 1
		if len(some) > maxApart {
			perSet = len(some)
		}
		for part := range slices.Chunk(some, perSet) {
			sets = append(sets, newPodSet(part))
		}
	}
	return sets
}

// mergeAddresses leaves the longest lists apart.
func (a *allowlist) mergeAddresses(lists []*addressList) []*addressList {
	if lists = distinctBy(lists, func(l *addressList) string { return l.id }); len(lists) <= maxApart {
		return lists
	}
	slices.SortStableFunc(lists, func(a, b *addressList) int { return len(b.spans) - len(a.spans) })
	var all []span
	for _, l := range lists[maxApart-1:] {
		if !a.spend(usage{elements: len(l.spans)}) {
			return nil
		}
		all = append(all, l.spans...)
	}
	return append(lists[:maxApart-1], newAddressList(merged(all)))
}

// addAddresses returns the names of the sets that match the list in one family.
func (a *allowlist) addAddresses(ip nft.IP, l *addressList) []string {
	set, has := l.sets[ip]
	if !has {
		return nil
	}
	name := l.setName(ip)
	if a.Sets[name] = set; a.direction == cluster.Egress {
		return []string{name}
	}
	a.senders[l.id] = l
	return []string{name, gatewaySetName(ip, l)}
}

func gatewaySetName(ip nft.IP, l *addressList) string { return "gateways-of-" + l.setName(ip) }
