// Package policy turns NetworkPolicy into nftables tables, and explains its verdicts. It is pure.
//
// A bridge table lets a port send and receive only as the addresses that it was admitted
// with. An inet table can then judge each new connection by its addresses alone.
package policy

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A World is all that a node's verdicts depend on.
type World struct {
	Policies   []*cluster.Policy
	Namespaces map[string]*cluster.Namespace
	Ranges     []netip.Prefix
	Blocks     []netip.Prefix // the node's
	BridgeMAC  net.HardwareAddr
	Exempt     []int // the indexes of ports on other bridges

	pods    []*cluster.Pod
	holders map[netip.Addr]*cluster.Pod // nil for an address that two Pods list
	ports   []admitted
}

// A Port is a pod's link on the node's bridge.
type Port struct {
	Index int
	Name  string
	MAC   net.HardwareAddr // the pod's, if known
	Addrs []netip.Addr
	// Pod and UID are from its lease. With Leased and no Pod, it is a container outside Kubernetes.
	Leased   bool
	Pod, UID string
}

type admitted struct {
	Port
	pod *cluster.Pod // nil outside Kubernetes
}

// Admit matches the node's ports with their Pods. Those that it cannot place yet pass
// nothing, and it returns a line about each.
func (w *World) Admit(node string, pods []*cluster.Pod, ports []Port) (held []string) {
	w.pods, w.ports, w.holders = pods, nil, make(map[netip.Addr]*cluster.Pod, len(pods))
	local, listedHere := map[string]*cluster.Pod{}, map[netip.Addr]*cluster.Pod{}
	for _, pod := range pods {
		if pod.HostNetwork {
			continue
		}
		if pod.Node == node {
			local[pod.String()] = pod
		}
		for _, addr := range pod.Addrs {
			if _, listed := w.holders[addr]; listed {
				w.holders[addr] = nil
			} else if w.holders[addr] = pod; pod.Node == node {
				listedHere[addr] = pod
			}
		}
	}
	for _, port := range ports {
		pod := local[port.Pod]
		if !port.Leased { // an earlier network's, or one whose lease was lost
			pod = listedHere[port.Addrs[0]]
		}
		if why := w.objection(port, pod); why != "" {
			held = append(held, fmt.Sprintf("%s %v: %s", port.Name, port.Addrs, why))
			continue
		}
		w.ports = append(w.ports, admitted{port, pod})
		for _, addr := range port.Addrs {
			w.holders[addr] = pod // ahead of its status
		}
	}
	return held
}

func (w *World) objection(port Port, pod *cluster.Pod) string {
	switch {
	case pod == nil && !port.Leased:
		return "no Pod on this node has its address"
	case port.Pod != "" && (pod == nil || (port.UID != "" && port.UID != pod.UID)):
		return "its Pod, " + port.Pod + ", is not in the API, or has ended"
	}
	for _, addr := range port.Addrs {
		// Other nodes would give it that Pod's rights.
		if holder, listed := w.holders[addr]; listed && (holder != pod || holder == nil) {
			return "another Pod still lists " + addr.String()
		} else if !listed && !port.Leased {
			return "its Pod does not list " + addr.String()
		}
	}
	return ""
}

// Admitted returns the index of the port that may use each address.
func (w *World) Admitted() map[netip.Addr]int {
	indexes := map[netip.Addr]int{}
	for _, port := range w.ports {
		for _, addr := range port.Addrs {
			indexes[addr] = port.Index
		}
	}
	return indexes
}

// Vacated returns the addresses, on any node, that no longer have the Pod which they had before.
func (w *World) Vacated(before *World) (addrs []netip.Addr) {
	for addr, was := range before.holders {
		if now := w.holders[addr]; was != nil && (now == nil || now.UID != was.UID) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// Name returns the pod that has an address, or "".
func (w *World) Name(addr netip.Addr) string {
	if pod := w.holders[addr]; pod != nil {
		return pod.String()
	}
	return ""
}

// isolating returns those of the policies that select the pod in a direction.
func isolating(policies []*cluster.Policy, pod *cluster.Pod, d cluster.Direction) (found []*cluster.Policy) {
	for _, p := range policies {
		if pod != nil && p.Namespace == pod.Namespace && p.Isolates[d] && p.Pods.Matches(pod.Labels) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b *cluster.Policy) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// reaches reports whether a peer of a policy in home looks for pods in a namespace. It looks
// in none whose labels have not arrived, since no labels at all would meet a NotIn.
func (w *World) reaches(peer cluster.Peer, home, namespace string) bool {
	if !peer.OtherNamespaces {
		return namespace == home
	}
	known := w.Namespaces[namespace]
	return known != nil && peer.Namespaces.Matches(known.Labels)
}
