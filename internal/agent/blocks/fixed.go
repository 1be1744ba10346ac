package blocks

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node/grant"
)

// maxFixed keeps a node's claims far below the size of an annotation.
const maxFixed = 128

// FixedFacts are what decides who has a fixed address.
type FixedFacts struct {
	Now     time.Time
	Nodes   map[string]*cluster.Node
	Pods    []*cluster.Pod         // this node's
	Owners  cluster.Owners         // of the blocks alone
	Granted []cluster.FixedAddress // read before Leased; with no Serial, like those
	Leased  []cluster.FixedAddress
}

// A FixedPlanner claims fixed addresses for the Pods of one node. It is not safe for concurrent use.
//
// A node claims an address by listing it on its Node, and grants it only once its watch shows that very claim, and no other node's.
// All agents see the changes to Nodes in one order, so of two that claim at once the later sees the earlier.
type FixedPlanner struct {
	Node   string
	Ranges []netip.Prefix // WEAVE_FIXED_RANGE

	claims map[netip.Addr]fixedClaim
	serial int64
}

type fixedClaim struct {
	cluster.FixedAddress
	won bool
}

// Plan returns the claims to publish, and what to tell the plugin.
func (p *FixedPlanner) Plan(f FixedFacts) (publish []cluster.FixedAddress, tell []grant.Fixed) {
	claims := map[netip.Addr]fixedClaim{}
	for _, held := range slices.Concat(f.Granted, f.Leased) { // these stay, whatever has become of their Pods
		claims[held.Addr] = fixedClaim{p.renew(f, held), true}
	}
	first, rivals := p.firstAskers(slices.Concat(f.Pods, p.askersElsewhere(f.Nodes))), p.rivals(f)
	for _, addr := range p.askedHere(f.Pods) {
		claim, isHeld := claims[addr]
		if last := p.claims[addr]; !isHeld && last.won && p.isAskedFor(f.Pods, last.FixedAddress) { // its grant may be on its way
			claim, isHeld, claims[addr] = last, true, last
		}
		pod := first[addr]
		switch holder := cmp.Or(rivals[addr], describeBlock(f.Owners, addr)); {
		case isHeld && p.isAskedFor(f.Pods, claim.FixedAddress):
		case isHeld:
			tell = append(tell, grant.Fixed{Addr: addr, Holder: describePod(claim.Pod, p.Node)})
			continue
		case holder != "" || pod.Node != p.Node:
			tell = append(tell, grant.Fixed{Addr: addr, Holder: cmp.Or(holder, describePod(pod.String(), pod.Node))})
			continue
		case len(claims) >= maxFixed:
			tell = append(tell, grant.Fixed{Addr: addr, Holder: fmt.Sprintf("no Pod, but a node has at most %d fixed addresses", maxFixed)})
			continue
		default:
			claim.FixedAddress = p.renew(f, cluster.FixedAddress{Addr: addr, Pod: pod.String(), UID: pod.UID})
			claim.won = f.Nodes[p.Node] != nil && slices.Contains(f.Nodes[p.Node].Published.Fixed, claim.FixedAddress)
			claims[addr] = claim
		}
		if claim.won {
			tell = append(tell, grant.Fixed{Addr: addr, Pod: claim.Pod, UID: claim.UID})
		}
	}
	p.claims = claims
	for _, addr := range slices.SortedFunc(maps.Keys(claims), netip.Addr.Compare) {
		publish = append(publish, claims[addr].FixedAddress)
	}
	return publish, tell
}

// HasClaims reports whether the last plan had any.
func (p *FixedPlanner) HasClaims() bool { return len(p.claims) > 0 }

// renew keeps the serial of a claim that has stood since the last plan.
func (p *FixedPlanner) renew(f FixedFacts, claim cluster.FixedAddress) cluster.FixedAddress {
	if last, stands := p.claims[claim.Addr]; stands && last.UID == claim.UID {
		return last.FixedAddress
	}
	p.serial = max(p.serial+1, f.Now.UnixMilli())
	claim.Serial = p.serial
	return claim
}

func (p *FixedPlanner) asked(pod *cluster.Pod) []netip.Addr {
	if pod.Fixed == nil || pod.Node == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pod.Fixed.Addrs), func(addr netip.Addr) bool { return !cluster.InAny(p.Ranges, addr) })
}

func (p *FixedPlanner) askedHere(pods []*cluster.Pod) (addrs []netip.Addr) {
	for _, pod := range pods {
		if pod.Node == p.Node {
			addrs = append(addrs, p.asked(pod)...)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

func (p *FixedPlanner) isAskedFor(pods []*cluster.Pod, claim cluster.FixedAddress) bool {
	return slices.ContainsFunc(pods, func(pod *cluster.Pod) bool {
		return pod.Fixed != nil && pod.String() == claim.Pod && cmp.Or(claim.UID, pod.UID) == pod.UID
	})
}

// Askers returns what a node publishes of those of its Pods that ask for addresses in the ranges.
func Askers(pods []*cluster.Pod, ranges []netip.Prefix) (all []cluster.Asker) {
	for _, pod := range pods {
		if addrs := (&FixedPlanner{Ranges: ranges}).asked(pod); len(addrs) > 0 {
			all = append(all, cluster.Asker{Pod: pod.String(), UID: pod.UID, Created: pod.Fixed.Created.Unix(), Addrs: addrs})
		}
	}
	slices.SortFunc(all, func(a, b cluster.Asker) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), strings.Compare(a.UID, b.UID))
	})
	return all[:min(len(all), maxFixed)]
}

// askersElsewhere leaves out the nodes that are down, which could not say that a Pod has stopped waiting.
func (p *FixedPlanner) askersElsewhere(nodes map[string]*cluster.Node) (pods []*cluster.Pod) {
	for node, n := range nodes {
		if node == p.Node || n.Silent || n.Published.Pods == nil {
			continue
		}
		for _, asker := range n.Published.Pods.Askers {
			namespace, name, _ := strings.Cut(asker.Pod, "/")
			request := &cluster.FixedRequest{Addrs: asker.Addrs, Created: time.Unix(asker.Created, 0)}
			pods = append(pods, &cluster.Pod{Namespace: namespace, Name: name, UID: asker.UID, Node: node, Fixed: request})
		}
	}
	return pods
}

// firstAskers returns the Pod whose turn it is for each address: the one that has it, or else the oldest.
// So nodes seldom claim at once, and two Pods never have one family each.
func (p *FixedPlanner) firstAskers(pods []*cluster.Pod) map[netip.Addr]*cluster.Pod {
	first := map[netip.Addr]*cluster.Pod{}
	for _, pod := range pods {
		for _, addr := range p.asked(pod) {
			if first[addr] == nil || comesFirst(pod, first[addr], addr) {
				first[addr] = pod
			}
		}
	}
	return first
}

func comesFirst(a, b *cluster.Pod, addr netip.Addr) bool {
	if has := slices.Contains(a.Addrs, addr); has != slices.Contains(b.Addrs, addr) {
		return has
	}
	return cmp.Or(a.Fixed.Created.Compare(b.Fixed.Created), strings.Compare(a.UID, b.UID)) < 0
}

// rivals describes who has each fixed address on another node.
func (p *FixedPlanner) rivals(f FixedFacts) map[netip.Addr]string {
	rivals := map[netip.Addr]string{}
	for name, n := range f.Nodes {
		for _, addr := range n.Published.OldAddrs {
			if cluster.InAny(p.Ranges, addr) {
				rivals[addr] = "an old pod or gateway on " + name
			}
		}
		for _, claim := range n.Published.Fixed {
			if name != p.Node && n.Silent {
				rivals[claim.Addr] = describePod(claim.Pod, name) + ", which is down; start that node, or shut it down and delete its Node"
			} else if name != p.Node {
				rivals[claim.Addr] = describePod(claim.Pod, name)
			}
		}
	}
	return rivals
}

func describePod(pod, node string) string { return "the Pod " + pod + " on " + node }

func describeBlock(owners cluster.Owners, addr netip.Addr) string {
	if name := owners.Of(addr); name != "" {
		return "a block of " + name + "; WEAVE_FIXED_RANGE must be a part of the range that no block uses"
	}
	return ""
}
