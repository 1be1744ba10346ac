// Package underlay finds this node's address on the network between the nodes, and the MTU that its link leaves for pods.
package underlay

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
)

const ethernetMTU = 1500

// An Endpoint is where other nodes reach this one.
type Endpoint struct {
	Addr   netip.Addr
	PodMTU int // the largest packet that a tunnel from Addr can carry
	Link   Link
}

// A Link is the Ethernet link that has the node's address. It is zero if the address is on another kind.
type Link struct {
	Index   int
	Name    string
	MAC     cluster.MAC
	Subnets []netip.Prefix // its addresses, with their prefix lengths
}

// Inputs are what the controller reads besides the kernel.
type Inputs struct {
	Nodes *cluster.Store[cluster.Node]
	Links reconcile.Source
}

// New returns the controller. While it fails, out keeps the last endpoint.
func New(c config.Config, host *node.Node, in Inputs, out *reconcile.Output[Endpoint]) *reconcile.Loop {
	var addr netip.Addr
	find := func(context.Context) error {
		addr = chooseAddr(in.Nodes.Get(c.Node), addr)
		if !addr.IsValid() {
			return fmt.Errorf("there is no Node %q with an InternalIP or ExternalIP; HOSTNAME must be the node's name, "+
				"and the kubelet must report an address", c.Node)
		}
		link, mtu, err := findLink(host, addr)
		if err != nil {
			return err
		}
		endpoint, err := newEndpoint(c, addr, mtu)
		if err != nil {
			return err
		}
		endpoint.Link = link
		out.PublishIfChanged(endpoint)
		return checkUnique(c.Node, addr, in.Nodes.List())
	}
	loop := &reconcile.Loop{Name: "underlay", Reason: api.ReasonTunnelFailed, Interval: reconcile.Resync, Reconcile: find}
	return loop.Watch(reconcile.Settle, in.Nodes, in.Links)
}

// chooseAddr prefers IPv4, and keeps the last address while the Node is deleted.
func chooseAddr(self *cluster.Node, last netip.Addr) netip.Addr {
	if self == nil {
		return last
	}
	ipv4, ipv6 := cluster.OfFamily(self.Addrs, false), cluster.OfFamily(self.Addrs, true)
	return cmp.Or(ipv4, ipv6, last)
}

// checkUnique fails if a live Node has this node's address. One whose kubelet is silent is left over from an earlier machine.
func checkUnique(self string, addr netip.Addr, nodes []*cluster.Node) error {
	var twins []string
	for _, n := range nodes {
		if n.Name != self && !n.Silent && slices.Contains(n.Addrs, addr) {
			twins = append(twins, n.Name)
		}
	}
	if len(twins) == 0 {
		return nil
	}
	return reconcile.Error{Reason: api.ReasonDuplicateIP, Err: fmt.Errorf(
		"the Node %s has this node's address too, %s, so their pods cannot reach each other; "+
			"give each kubelet the address by which the others reach it, with --node-ip", slices.Min(twins), addr)}
}

func newEndpoint(c config.Config, addr netip.Addr, linkMTU int) (*Endpoint, error) {
	tunnel := paths.VXLAN
	if c.Encryption.IsOn() {
		tunnel = paths.WireGuard
	}
	podMTU := min(linkMTU, settings.MaxMTU) - tunnel.Overhead(addr)
	if c.MTU == 0 && podMTU < c.MinMTU() {
		return nil, fmt.Errorf("the link of %s leaves pods an MTU of %d, and they need %d; raise the link's MTU, or set WEAVE_MTU",
			addr, podMTU, c.MinMTU())
	}
	return &Endpoint{Addr: addr, PodMTU: podMTU}, nil
}

func findLink(host *node.Node, addr netip.Addr) (ethernet Link, mtu int, err error) {
	index := host.Holder(addr)
	if index == 0 {
		return ethernet, 0, fmt.Errorf("no link here has the Node's address, %s; correct the kubelet's --node-ip", addr)
	}
	link, err := host.LinkAt(index)
	switch {
	case err != nil:
	case link.Name == "lo" || link.Kind == "dummy":
		// Use the default route's link instead: a routing daemon announces this address, and packets leave that way.
		link, err = host.Uplink()
	case len(link.MAC) == len(ethernet.MAC):
		ethernet = Link{Index: link.Index, Name: link.Name, MAC: cluster.MAC(link.MAC)}
		ethernet.Subnets, err = host.Addresses(link)
	}
	return ethernet, cmp.Or(link.MTU, ethernetMTU), err
}
