package policy

import (
	"net/netip"
	"slices"
	"sync"

	"weave-cni/internal/agent/cluster"
)

// A directory knows which Pod holds each address. Only nameOf is for other goroutines than the one that changes it.
type directory struct {
	self  string
	mutex sync.RWMutex // held for each change

	byNode, byNamespace podLists
	reports             map[string]*cluster.Report
	listers             listers
	owners              cluster.Owners              // say which node decides who holds an address: the one to which the packets go
	admitted            map[netip.Addr]*cluster.Pod // of this node's host veths, whose Pods' status may not list them yet
	// before has the holder at the last call of takeHandovers, of each address that may have another now. It is nil until the first.
	before map[netip.Addr]*cluster.Pod
}

// A handover is an address whose holder has changed, if only in its labels. Either may be nil.
type handover struct {
	addr     netip.Addr
	from, to *cluster.Pod
}

func newDirectory(self string) *directory {
	return &directory{self: self, byNode: podLists{}, byNamespace: podLists{}, reports: map[string]*cluster.Report{}, listers: newListers()}
}

// listedHolder returns the Pod that lists an address, or nil if two do. In a block, only the Pods of its owner count.
// The exception is a Pod on this node, which an earlier network may have attached: it counts if none of the owner's does.
func (d *directory) listedHolder(addr netip.Addr) (holder *cluster.Pod, listed bool) {
	owner := d.owners.Of(addr)
	for _, node := range [...]string{owner, d.self} {
		for pod := range d.listers.of(addr) {
			if node != "" && node != pod.Node {
				continue
			} else if listed {
				return nil, true
			}
			holder, listed = pod, true
		}
		if listed {
			break
		}
	}
	return holder, listed
}

// holder is listedHolder, unless a host veth has been admitted with the address. For one that is no Pod's it is nil.
func (d *directory) holder(addr netip.Addr) (holder *cluster.Pod, listed bool) {
	if pod, isAdmitted := d.admitted[addr]; isAdmitted {
		return pod, true
	}
	return d.listedHolder(addr)
}

func (d *directory) nameOf(addr netip.Addr) string {
	d.mutex.RLock()
	defer d.mutex.RUnlock()
	if pod, _ := d.holder(addr); pod != nil {
		return pod.String()
	}
	return ""
}

// listedBy returns the addresses in a Pod's status, and those that its own node has reported.
func (d *directory) listedBy(pod *cluster.Pod) []netip.Addr {
	addrs := slices.Clip(pod.Addrs)
	if report := d.reports[pod.Node]; report != nil {
		for _, reported := range report.Pods {
			if reported.UID == pod.UID {
				addrs = appendMissing(addrs, reported.Addrs...)
			}
		}
	}
	return addrs
}

func appendMissing(addrs []netip.Addr, more ...netip.Addr) []netip.Addr {
	for _, addr := range more {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// heldBy appends the addresses whose holder is the Pod.
func (d *directory) heldBy(addrs []netip.Addr, pod *cluster.Pod) []netip.Addr {
	addrs = append(addrs, d.listedBy(pod)...)
	if pod.Node == d.self {
		for addr := range d.admitted {
			addrs = appendMissing(addrs, addr)
		}
	}
	return slices.DeleteFunc(addrs, func(addr netip.Addr) bool { holder, _ := d.holder(addr); return holder != pod })
}

// touch must come before each change that could give the address another holder.
func (d *directory) touch(addr netip.Addr) {
	if _, touched := d.before[addr]; d.before != nil && !touched {
		d.before[addr], _ = d.holder(addr)
	}
}

// takeHandovers returns those since its last call.
func (d *directory) takeHandovers() (all []handover) {
	for addr, from := range d.before {
		if to, _ := d.holder(addr); to != from {
			all = append(all, handover{addr, from, to})
		}
	}
	d.before = map[netip.Addr]*cluster.Pod{}
	return all
}

func (d *directory) list(pod *cluster.Pod, listed bool) {
	for _, addr := range d.listedBy(pod) {
		d.touch(addr)
		d.listers.set(addr, pod, listed)
	}
}

func (d *directory) changePod(c cluster.Change[cluster.Pod]) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for i, pod := range [...]*cluster.Pod{c.Old, c.New} {
		if present := i == 1; pod != nil && pod.Node != "" && !pod.HostNetwork {
			d.list(pod, present)
			d.byNode.set(pod.Node, pod, present)
			d.byNamespace.set(pod.Namespace, pod, present)
		}
	}
}

// setReport takes nil for a node that has none.
func (d *directory) setReport(node string, report *cluster.Report) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, pod := range d.byNode[node] {
		d.list(pod, false)
	}
	if d.reports[node] = report; report == nil {
		delete(d.reports, node)
	}
	for _, pod := range d.byNode[node] {
		d.list(pod, true)
	}
}

func (d *directory) setOwners(owners cluster.Owners) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.before != nil {
		for addr := range d.owners.Differences(owners) {
			d.touch(addr)
		}
	}
	d.owners = owners
}

func (d *directory) setAdmitted(admitted map[netip.Addr]*cluster.Pod) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, some := range []map[netip.Addr]*cluster.Pod{d.admitted, admitted} {
		for addr := range some {
			d.touch(addr)
		}
	}
	d.admitted = admitted
}
