package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// An end is one side of a connection.
type end struct {
	addrs []netip.Addr // the connection uses the first
	pod   *cluster.Pod // nil if the end is not on the pod network
	node  *cluster.Node
	name  string
	home  string // the node that it is, or is on; empty outside the cluster
}

func (e end) addr() netip.Addr { return e.addrs[0] }

// inCluster reports whether the end is a pod or a node.
func (e end) inCluster() bool { return e.name != "" }

func (e end) String() string {
	switch {
	case len(e.addrs) == 0:
		return e.name
	case e.name == "":
		return e.addr().String()
	}
	return fmt.Sprintf("%s (%s)", e.name, e.addr())
}

// lookUp knows every address, and the names of pods.
func (x *explainer) lookUp(r reference) (e end, known bool) {
	if r.addr.IsValid() {
		return x.endAt(r.addr), true
	}
	i := slices.IndexFunc(x.pods, func(p *cluster.Pod) bool { return p.Name == r.name && p.Namespace == r.namespace })
	if i < 0 || r.isService {
		return end{}, false
	}
	pod := x.pods[i]
	e = end{addrs: x.holders.listedBy(pod), pod: pod, name: pod.String(), home: pod.Node}
	if pod.HostNetwork {
		e.pod, e.node = nil, x.Nodes[pod.Node]
	}
	return e, true
}

func (x *explainer) endAt(addr netip.Addr) end {
	e := end{addrs: []netip.Addr{addr}, node: x.nodeAt[addr], home: x.holders.owners.Of(addr)}
	e.pod, _ = x.holders.holder(addr)
	if e.node != nil {
		e.name, e.home = "node "+e.node.Name, e.node.Name
	} else if e.pod != nil {
		e.name, e.home = e.pod.String(), e.pod.Node
	}
	return e
}

// inFamily narrows both ends to the first family that they share.
func inFamily(from, to end) (end, end, error) {
	for _, e := range []end{from, to} {
		if len(e.addrs) == 0 {
			return from, to, fmt.Errorf("the pod %s has no address yet", e)
		}
	}
	for _, addr := range from.addrs {
		if other := cluster.OfFamily(to.addrs, addr.Is6()); other.IsValid() {
			from.addrs, to.addrs = []netip.Addr{addr}, []netip.Addr{other}
			return from, to, nil
		}
	}
	return from, to, fmt.Errorf("%s and %s have no address family in common", from, to)
}

// sendingTo gives a node the address that it sends from: its gateway if it sends to a pod.
func (e end) sendingTo(to end) end {
	if e.node != nil && to.pod != nil {
		e.addrs = []netip.Addr{cmp.Or(cluster.OfFamily(e.node.Published.Gateways, e.addr().Is6()), e.addr())}
	}
	return e
}

func (w *World) inRange(addr netip.Addr) bool { return anyContains(w.Ranges, addr) }

func anyContains(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}
