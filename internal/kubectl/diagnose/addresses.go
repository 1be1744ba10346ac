package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/usertext"
)

// A Lease is one entry of weave ps --json.
type Lease struct {
	Container string       `json:"container"`
	Pod       string       `json:"pod"`
	Addresses []netip.Addr `json:"addresses"`
	HostLink  string       `json:"hostLink"`
	State     string       `json:"state"`
}

const (
	leaseAttached, leaseLeaked = "attached", "leaked"
	checkAddresses             = "addresses"
)

func (l Lease) has(addr netip.Addr) bool { return slices.Contains(l.Addresses, addr) }

// A Holder is as much of a Pod as its addresses need: a cluster may have 150,000.
type Holder struct {
	Pod, Node string
	Addrs     []netip.Addr
	Leaving   bool
}

// HolderOf returns false for a pod that is not on the pod network.
func HolderOf(pod *corev1.Pod) (Holder, bool) {
	return Holder{PodName(pod), pod.Spec.NodeName, AddrsOf(pod), pod.DeletionTimestamp != nil}, !pod.Spec.HostNetwork && !HasEnded(pod)
}

// IsIn reports whether the pod has an address in one of the ranges.
func (h Holder) IsIn(ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return slices.ContainsFunc(h.Addrs, r.Contains) })
}

// A NodeUse is one node's part of one range.
type NodeUse struct {
	Node   string         `json:"node"`
	Range  netip.Prefix   `json:"range"`
	Blocks []netip.Prefix `json:"blocks"`
	Size   int            `json:"size"` // the addresses in its blocks, with its gateway
	Pods   int            `json:"pods"`
	Leases *int           `json:"leases"` // nil if its agent could not be asked
}

// NodeUses counts the addresses of each node, in each range.
func (s *State) NodeUses(holders []Holder, leases []Answer[[]Lease]) []NodeUse {
	uses, byNode, leased := []NodeUse{}, holdersByNode(holders), leasesByNode(leases)
	for _, whole := range s.Ranges() {
		for _, n := range s.Nodes {
			use := NodeUse{Node: n.Name, Range: whole, Blocks: []netip.Prefix{}}
			for _, b := range n.Blocks {
				if b.Range == whole {
					use.Blocks, use.Size = append(use.Blocks, b.CIDR), use.Size+cluster.LayoutOf(whole).Size()
				}
			}
			use.Pods = countWhere(byNode[n.Name], func(h Holder) bool { return h.IsIn([]netip.Prefix{whole}) })
			if all, known := leased[n.Name]; known {
				use.Leases = new(countWhere(all, func(l Lease) bool { return slices.ContainsFunc(l.Addresses, whole.Contains) }))
			}
			uses = append(uses, use)
		}
	}
	return uses
}

func countWhere[T any](items []T, match func(T) bool) (count int) {
	for _, item := range items {
		if match(item) {
			count++
		}
	}
	return count
}

func holdersByNode(holders []Holder) map[string][]Holder {
	byNode := map[string][]Holder{}
	for _, h := range holders {
		byNode[h.Node] = append(byNode[h.Node], h)
	}
	return byNode
}

func leasesByNode(answers []Answer[[]Lease]) map[string][]Lease {
	byNode := map[string][]Lease{}
	for _, a := range answers {
		if a.Err == nil {
			byNode[a.Node.Name] = a.Value
		}
	}
	return byNode
}

// Disagreements finds the leases, Pods and blocks that do not fit together. A pod that starts or stops looks like one for a moment.
func (s *State) Disagreements(holders []Holder, leases []Answer[[]Lease]) []Finding {
	findings := slices.Concat(s.misplaced(holders), s.orphanedBlocks())
	byNode := holdersByNode(holders)
	for _, a := range leases {
		if a.Err == nil {
			findings = append(findings, unmatched(a.Node.Name, byNode[a.Node.Name], a.Value)...)
		}
	}
	return findings
}

// misplaced finds Pods that share an address, or have one outside their node's blocks.
func (s *State) misplaced(holders []Holder) (findings []Finding) {
	owners, first, ranges := s.owners(), map[netip.Addr]Holder{}, s.PodRanges()
	for _, h := range holders {
		if h.Leaving || s.Node(h.Node) == nil {
			continue
		}
		for _, addr := range h.Addrs {
			if other, taken := first[addr]; taken {
				findings = append(findings, failure(checkAddresses, "two pods have one address",
					fmt.Sprintf("%s on %s and %s on %s both have %s", other.Pod, other.Node, h.Pod, h.Node, addr),
					"kubectl weave ips "+addr.String()+"   # then restart the pod that has no lease, or is not on the block's node",
					h.Node))
			}
			first[addr] = h
			place := "is outside the pod range"
			if cluster.InAny(ranges, addr) {
				owner := owners.Of(addr)
				if owner == h.Node {
					continue
				}
				place = "is in a block of " + cmp.Or(owner, "no node")
			}
			findings = append(findings, warning(checkAddresses, "a pod's address is not in its node's blocks",
				fmt.Sprintf("%s has %s, which %s", h.Pod, addr, place), restartPod(h.Pod), h.Node))
		}
	}
	return findings
}

func (s *State) orphanedBlocks() (findings []Finding) {
	valid := map[string]bool{}
	for _, b := range s.Blocks {
		valid[b.Name] = true
		if s.Node(b.Node) == nil {
			findings = append(findings, Finding{
				Advice, checkAddresses, []string{b.Node}, "", "the Node " + b.Node + " is gone, and still has blocks",
				"none needed: the agents free them after WEAVE_BLOCK_GRACE",
			})
		}
	}
	for _, object := range s.Objects.Blocks {
		if !valid[object.Name] {
			findings = append(findings, warning(checkAddresses, "no node can claim a block",
				"the name, cidr and range of the AddressBlock "+object.Name+" do not fit together",
				"kubectl delete addressblock "+object.Name))
		}
	}
	for _, n := range s.Nodes {
		for _, held := range n.Published.Holding.Blocks {
			for _, block := range held {
				if !slices.ContainsFunc(n.Blocks, func(b *cluster.Block) bool { return b.CIDR == block }) {
					findings = append(findings, warning(checkAddresses, "a node holds a block with no object",
						fmt.Sprintf("%s holds %s, and no AddressBlock says so", n.Name, block), "kubectl weave doctor "+n.Name, n.Name))
				}
			}
		}
	}
	return findings
}

// unmatched compares the Pods of one node with its leases.
func unmatched(node string, holders []Holder, leases []Lease) (findings []Finding) {
	for _, h := range holders {
		for _, addr := range h.Addrs {
			isIts := func(l Lease) bool { return l.has(addr) && (l.Pod == h.Pod || l.Pod == "") }
			if !h.Leaving && !slices.ContainsFunc(leases, isIts) {
				findings = append(findings, warning(checkAddresses, "a pod's address has no lease",
					fmt.Sprintf("%s has %s, and its node has no lease of that address for it", h.Pod, addr), restartPod(h.Pod), node))
			}
		}
	}
	for _, l := range leases {
		addrs := usertext.Join(l.Addresses, " and ")
		if l.State == leaseLeaked {
			findings = append(findings, warning(checkAddresses, "an address is leased to a container that is gone",
				fmt.Sprintf("the runtime sent no DEL for %s, of %s", addrs,
					cmp.Or(l.Pod, l.Container)), "kubectl weave doctor "+node+" --fix", node))
		} else if l.Pod != "" && !slices.ContainsFunc(holders, func(h Holder) bool { return h.Pod == l.Pod }) {
			findings = append(findings, warning(checkAddresses, "an address is leased to no Pod",
				fmt.Sprintf("%s is leased to %s, which is no running Pod of this node", addrs, l.Pod),
				"crictl pods   # on the node; stop that sandbox if the kubelet has lost track of it", node))
		}
	}
	return findings
}

// InBoth returns the findings that two looks have in common.
func InBoth(before, after []Finding) []Finding {
	seen := map[string]bool{}
	for _, f := range before {
		seen[f.Cause] = true
	}
	return slices.DeleteFunc(slices.Clone(after), func(f Finding) bool { return !seen[f.Cause] })
}
