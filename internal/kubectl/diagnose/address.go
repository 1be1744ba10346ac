package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"

	corev1 "k8s.io/api/core/v1"
)

// An Address is all that is known of one.
type Address struct {
	Healthy  bool       `json:"healthy"`
	Address  netip.Addr `json:"address"`
	Holder   string     `json:"holder"` // in words; "" if it is free, or not the cluster's
	Pods     []string   `json:"pods"`
	Range    string     `json:"range"` // "" if it is outside the pod ranges
	Block    string     `json:"block"`
	Node     string     `json:"node"` // the block's
	Lease    *Lease     `json:"lease"`
	Findings []Finding  `json:"findings"`
}

// Address finds who holds one.
func (s *State) Address(addr netip.Addr, holders []Holder, leases []Answer[[]Lease]) Address {
	a := Address{Address: addr, Pods: []string{}}
	for _, whole := range s.PodRanges() {
		if whole.Contains(addr) {
			a.Range = whole.String()
		}
	}
	if b := s.BlockOf(addr); b != nil {
		a.Block, a.Node = b.CIDR.String(), b.Node
	}
	if home := s.HomeOf(addr); home != nil && home.Name != a.Node {
		a.Block, a.Node = cluster.HostPrefix(addr).String(), home.Name
	}
	var places []string
	for _, h := range holders {
		if slices.Contains(h.Addrs, addr) {
			a.Pods, places = append(a.Pods, h.Pod), append(places, "the pod "+h.Pod+" on "+h.Node)
		}
	}
	for _, lease := range leasesByNode(leases)[a.Node] {
		if lease.has(addr) {
			a.Lease = &lease
		}
	}
	switch home, own := s.Node(a.Node), s.NodeAt(addr); {
	case places != nil:
		a.Holder = List(places)
	case a.Lease != nil:
		a.Holder = "a lease of " + cmp.Or(a.Lease.Pod, "a container that is no pod") + " on " + a.Node
	case home != nil && slices.Contains(home.Published.Gateways, addr):
		a.Holder = "the node " + home.Name + ", as its pods' gateway"
	case own != nil:
		a.Holder = "the node " + own.Name
	}
	return a
}

// ServiceAt names the Service that has a cluster address, or returns "".
func ServiceAt(addr netip.Addr, services []*corev1.Service) string {
	for _, service := range services {
		if slices.Contains(service.Spec.ClusterIPs, addr.String()) {
			return "the Service " + service.Namespace + "/" + service.Name
		}
	}
	return ""
}
