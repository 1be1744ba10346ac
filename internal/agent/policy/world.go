// Package policy turns NetworkPolicy into nftables tables, and explains its verdicts. It is pure.
//
// A bridge table lets each host veth send and receive only as the addresses that it was admitted
// with. An inet table can then judge each new connection by its addresses alone.
package policy

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A World is all that a node's verdicts depend on, besides Pods and their reported addresses.
type World struct {
	Policies      []*cluster.Policy
	Namespaces    map[string]*cluster.Namespace
	Ranges        []netip.Prefix
	Nodes         map[string]*cluster.Node
	AllBlocks     []*cluster.Block
	Located       cluster.Locations
	Blocks        []netip.Prefix // the node's
	Clean         []netip.Addr   // the addresses in those that have no conntrack entries, and that no host veth was admitted with
	Behind        bool           // new Pods do not reach the cache
	BridgeMAC     net.HardwareAddr
	VethPrefix    string   // starts the name of every host veth
	Exempt        []string // the host veths on other bridges
	IPVS          bool     // judge what IPVS passes on
	NoBridgeTable bool     // the kernel lacks the bridge family, so the inet table must hold new pods back
	// TrustedLinks are the only links by which packets from the ranges may arrive.
	TrustedLinks []string
	// DirectRouting means that they may also arrive by the node's own link, in connections that the datapath has labelled.
	DirectRouting bool
	// OnFlannel means that flannel still attaches the pods. Its host veths have other names, and its packets may come by any link.
	OnFlannel bool

	pods     []*cluster.Pod // only for an explanation
	holders  *directory
	veths    []Veth // those admitted
	gateways map[netip.Addr]*cluster.Node
}

// A Veth is a pod's host veth on the node's bridge.
type Veth struct {
	Name   string
	PodMAC net.HardwareAddr // nil if unknown
	Addrs  []netip.Addr
	// Pod and UID are from its lease. A veth that is Leased and has no Pod is a container outside Kubernetes.
	Leased   bool
	Pod, UID string
	pod      *cluster.Pod // set by admit; nil outside Kubernetes
}

func (w *World) owners() cluster.Owners { return cluster.NewOwners(w.Ranges, w.AllBlocks, w.Located) }

// SetPods readies the World for explanations, as the named node sees it.
func (w *World) SetPods(node string, pods []*cluster.Pod, reports []*cluster.Report) {
	w.pods, w.holders = pods, newDirectory(node)
	w.holders.setOwners(w.owners())
	w.gateways = gatewaysOf(w.Nodes, w.holders.owners)
	for _, report := range reports {
		w.holders.setReport(report.Node, report)
	}
	for _, pod := range pods {
		w.holders.changePod(cluster.Change[cluster.Pod]{New: pod})
	}
}

// admit matches the node's host veths with their Pods. A host veth that has no match yet is held back:
// it passes no packets, and admit returns it.
func (w *World) admit(veths []Veth) (held []Held) {
	local, listedHere := map[string]*cluster.Pod{}, map[netip.Addr]*cluster.Pod{}
	for _, pod := range w.holders.byNode[w.holders.self] {
		local[pod.String()] = pod
		for _, addr := range w.holders.listedBy(pod) {
			if other := listedHere[addr]; other == nil || pod.String() < other.String() { // whatever order they came in
				listedHere[addr] = pod
			}
		}
	}
	admitted := map[netip.Addr]*cluster.Pod{}
	w.veths = nil
	for _, veth := range veths {
		veth.pod = local[veth.Pod]
		if !veth.Leased { // a foreign pod, or one whose lease was lost
			veth.pod = listedHere[veth.Addrs[0]]
		}
		if w.Behind && veth.Leased && veth.lacksItsPod() && w.isOpen(veth.Pod) {
			veth.Pod, veth.pod = "", nil // no policy can select it, so it need not wait for its Pod
		}
		if reason := w.reasonToHold(veth, admitted); reason != "" {
			held = append(held, Held{veth.Name, veth.Addrs, reason})
			continue
		}
		w.veths = append(w.veths, veth)
		for _, addr := range veth.Addrs {
			admitted[addr] = veth.pod
		}
	}
	w.holders.setAdmitted(admitted)
	return held
}

func (v Veth) lacksItsPod() bool {
	return v.Pod != "" && (v.pod == nil || (v.UID != "" && v.UID != v.pod.UID))
}

func (w *World) isOpen(pod string) bool {
	namespace, _, _ := strings.Cut(pod, "/")
	return w.openNamespaces()[namespace]
}

func (w *World) reasonToHold(veth Veth, admitted map[netip.Addr]*cluster.Pod) string {
	switch {
	case veth.pod == nil && !veth.Leased:
		return "no Pod on this node has its address"
	case veth.lacksItsPod() && w.Behind:
		return "the agent is behind the API, and does not know its Pod, " + veth.Pod
	case veth.lacksItsPod():
		return "its Pod, " + veth.Pod + ", is not in the API, or has ended"
	}
	for _, addr := range veth.Addrs {
		holder, listed := admitted[addr]
		if !listed {
			holder, listed = w.holders.listedHolder(addr)
		}
		// While another Pod lists the address, other nodes would apply that Pod's policies to this one.
		if listed && (holder != veth.pod || holder == nil) {
			return "another Pod still lists " + addr.String()
		} else if !listed && !veth.Leased {
			return "its Pod does not list " + addr.String()
		}
	}
	return ""
}

// Admitted returns the name of the host veth that may use each address.
func (w *World) Admitted() map[netip.Addr]string {
	names := map[netip.Addr]string{}
	for _, veth := range w.veths {
		for _, addr := range veth.Addrs {
			names[addr] = veth.Name
		}
	}
	return names
}

// AdmittedPods returns the addresses that each of the node's Pods may use.
func (w *World) AdmittedPods() map[*cluster.Pod][]netip.Addr {
	addrs := map[*cluster.Pod][]netip.Addr{}
	for _, veth := range w.veths {
		if veth.pod != nil {
			addrs[veth.pod] = append(addrs[veth.pod], veth.Addrs...)
		}
	}
	return addrs
}

// NameOf returns the namespace/name of the Pod that has an address, node:NAME for a Node's gateway, or "".
func (w *World) NameOf(addr netip.Addr) string {
	if w.holders == nil {
		return ""
	} else if name := w.holders.nameOf(addr); name != "" || w.gateways[addr] == nil {
		return name
	}
	return "node:" + w.gateways[addr].Name
}

func isolates(p *cluster.Policy, pod *cluster.Pod, d cluster.Direction) bool {
	return p.Namespace == pod.Namespace && p.Isolates[d] && p.Pods.Matches(pod.Labels)
}

// isolating returns those of the policies that select the pod in a direction.
func isolating(policies []*cluster.Policy, pod *cluster.Pod, d cluster.Direction) (found []*cluster.Policy) {
	for _, p := range policies {
		if pod != nil && isolates(p, pod, d) {
			found = append(found, p)
		}
	}
	slices.SortFunc(found, func(a, b *cluster.Policy) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func (w *World) selectsNamespace(peer cluster.Peer, policyNamespace, namespace string) bool {
	return selectsNamespace(peer, policyNamespace, namespace, w.Namespaces[namespace])
}
