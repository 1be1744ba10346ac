package agent

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// A survey is one look at the pods on the node, by the kernel and the store together: either may know of one that the other does not.
type survey struct {
	bridge    netutil.Link
	ports     []node.HostVeth
	leases    []ipam.Lease // without the dead ones
	strangers map[netip.Addr]netutil.Link
}

func takeSurvey(host *node.Node, ranges []netip.Prefix) (s survey, err error) {
	links, err := host.Links()
	if err != nil {
		return s, err
	}
	if i := slices.IndexFunc(links, func(l netutil.Link) bool { return l.Name == node.ClusterBridge }); i >= 0 {
		s.bridge = links[i]
	}
	s.ports = node.HostVethsAmong(links)
	if s.strangers, err = host.ForeignPods(links, ranges); err != nil {
		return s, err
	}
	// Last, so that every port which was seen with an address has its lease here.
	store, err := host.OpenStore(settings.DefaultDataDir, "")
	if err != nil {
		return s, err
	}
	s.leases, err = store.Leases()
	listed := map[int]bool{0: true}
	for _, port := range s.ports {
		listed[port.Index] = true
	}
	s.leases = slices.DeleteFunc(s.leases, func(lease ipam.Lease) bool {
		if listed[lease.Link.Index] {
			return false
		}
		state, _ := host.LinkState(lease.Link) // unknown counts as alive
		return state == ipam.LinkGone
	})
	for addr := range s.leased() {
		delete(s.strangers, addr) // weave-ipam gave it to another plugin, or its port had no label yet
	}
	return s, errors.Join(err, store.Close())
}

func (s survey) leased() map[netip.Addr]bool {
	leased := map[netip.Addr]bool{}
	for _, lease := range s.leases {
		for _, addr := range lease.Addrs {
			leased[addr] = true
		}
	}
	for _, port := range s.ports {
		for _, addr := range port.Addrs() {
			leased[addr] = true
		}
	}
	return leased
}

func (n *network) gather(nodes map[string]*cluster.Node, all []*cluster.Block) (blocks.Facts, survey, error) {
	shares, _ := grant.Load() // one that cannot be read grants nothing
	local, err := takeSurvey(n.host, n.Ranges)
	f := blocks.Facts{Now: time.Now(), Blocks: all, Nodes: nodes, Granted: shares, Leased: local.leased(), Strangers: map[netip.Addr]bool{}}
	for addr := range local.strangers {
		f.Strangers[addr] = true
	}
	for _, pod := range n.cache.Pods.List() {
		if pod.Node != n.Node && !pod.HostNetwork {
			f.Elsewhere = append(f.Elsewhere, pod.Addrs...)
		}
	}
	for _, share := range shares {
		f.Gateways = append(f.Gateways, share.Gateway.Addr())
	}
	if local.bridge.Index != 0 {
		held, _ := n.host.Addresses(local.bridge) // only a hint
		for _, address := range held {
			f.Gateways = append(f.Gateways, address.Addr())
		}
	}
	if self := nodes[n.Node]; self != nil {
		f.Gateways = append(f.Gateways, self.Published.Gateways...)
	}
	return f, local, err
}
