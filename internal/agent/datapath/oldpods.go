package datapath

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/direct"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// This file has what a node needs only for old pods: those that another network attached, and those of another range.

// needsProxyARP reports whether pods here take addresses for neighbours that are on other nodes.
func (s State) needsProxyARP() bool {
	if s.Stage.Beside {
		return s.besideWeaveNet() && s.Stage.HasReached(api.MoveFinishing)
	}
	return len(s.Old.Veths) > 0 || slices.ContainsFunc(s.Paths, func(p paths.Path) bool {
		return slices.ContainsFunc(p.Hosts, func(host netip.Prefix) bool { return cluster.InAny(s.Local, host.Addr()) })
	})
}

func (k *kernel) ensureSysctls(s *State) error {
	wanted := map[string]string{}
	if s.needsProxyARP() {
		wanted["ipv4/conf/"+node.ClusterBridge+"/proxy_arp"], wanted["ipv4/neigh/"+node.ClusterBridge+"/proxy_delay"] = "1", "0"
	}
	if s.Stage.Beside && !s.besideWeaveNet() { // for policy between two pods on cni0; flannel leaves this to the host
		wanted["bridge/bridge-nf-call-iptables"] = "1"
	}
	if len(wanted) == 0 && !s.Stage.Beside && k.borrowsNothing {
		return nil
	}
	borrowed := node.BorrowedSysctls()
	for _, link := range s.oldLinks() {
		// Under flannel's host-gw a node connected to pods from its own address, and their answers go on coming by its own link.
		stillNeeded := s.Stage.Beside || (link == s.Underlay.Link.Name && (s.clusterHasOld || s.DirectRouting))
		key := direct.ReversePathKey(link)
		if stillNeeded && (borrowed[key] != "" || (s.Stage.Beside && direct.IsStrict(k.host, link))) {
			wanted[key] = "2"
		}
	}
	err := k.host.BorrowSysctls(wanted)
	k.borrowsNothing = len(wanted) == 0 && err == nil
	return err
}

// ensureOldPodsTable comes after the routes.
func (k *kernel) ensureOldPodsTable(s *State, bridge netutil.Link, changed bool) error {
	if damaged := k.oldPodsTable.Damaged(); !damaged && !changed && slices.Equal(bridge.MAC, k.routerMAC) {
		return nil
	}
	k.routerMAC = bridge.MAC
	t := nft.NewTable(nft.Bridge)
	switch {
	case s.besideWeaveNet() && s.Stage.Sending:
		bypassWeaveNet(t, s, bridge)
	case !s.Stage.Beside && len(s.Old.Veths) > 0:
		routeOldPods(t, s, bridge)
	default:
		return k.oldPodsTable.Apply()
	}
	return k.oldPodsTable.Apply(t)
}

// routeOldPods hands the node what old pods send to MACs that are no longer on the bridge. TCP keeps such an entry alive for good.
func routeOldPods(t nft.Table, s *State, bridge netutil.Link) {
	const veths, local = "veths", "local"
	var names []string
	for _, name := range s.Old.Veths {
		names = append(names, nft.Name(name))
	}
	ip := nft.IPv4
	t.Sets[veths] = nft.Set{Key: []nft.Field{nft.InName}, Elements: nft.KeysOf(names)}
	t.Sets[local] = nft.Set{Key: []nft.Field{ip.Destination}, Elements: ipv4Keys(s.Old.Addrs)}
	toOthers := nft.Rule{nft.In(nft.InName, veths), ip.Frame, nft.Not(nft.ToGroupMAC), nft.Not(nft.In(ip.Destination, local))}
	t.Chains["to-router"] = nft.Chain{Hook: nft.Prerouting(nft.BeforeBridgeFilter), Rules: []nft.Rule{
		toOthers.With(nft.ToHost(bridge.MAC)...),
	}}
}

// rankGateways keeps the node from starting connections at an old gateway, once it has a new one. It comes after the routes,
// since the old address takes the old network's route with it.
func (k *kernel) rankGateways(s *State, bridge netutil.Link) error {
	if s.Stage.Beside || (len(s.Old.Gateways) == 0 && len(s.Ranges) == len(s.OwnRanges)) {
		return nil
	}
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: bridge.Index, Name: bridge.Name}}
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range addresses {
		address, _ := netip.ParsePrefix(a.IPNet.String())
		isLast := a.Scope == unix.RT_SCOPE_HOST || a.Flags&unix.IFA_F_DEPRECATED != 0
		hasSuccessor := slices.ContainsFunc(s.Segment.Gateways, func(g netip.Prefix) bool { return g.Addr().Is4() == address.Addr().Is4() })
		if !isLast && hasSuccessor && s.isOldGateway(address.Addr()) {
			err = errors.Join(err, k.setRank(s, link, a, true))
		} else if isLast && slices.Contains(s.Gateways, address) { // the range has been changed back
			err = errors.Join(err, k.setRank(s, link, a, false))
		}
	}
	if err != nil {
		return fmt.Errorf("rank the bridge's gateway addresses: %w", err)
	}
	return nil
}

func (s State) isOldGateway(addr netip.Addr) bool {
	return slices.ContainsFunc(s.Old.Gateways, func(g netip.Prefix) bool { return g.Addr() == addr })
}

// setRank uses a deprecated address in IPv6, and in IPv4 one of the host's scope. Linux takes neither as a source.
func (k *kernel) setRank(s *State, link netlink.Link, old netlink.Addr, last bool) error {
	ranked := netlink.Addr{IPNet: old.IPNet, Flags: unix.IFA_F_NOPREFIXROUTE}
	if old.IP.To4() == nil {
		ranked.Flags, ranked.ValidLft = ranked.Flags|unix.IFA_F_NODAD, math.MaxUint32
		if !last {
			ranked.PreferedLft = ranked.ValidLft
		}
		return netlink.AddrReplace(link, &ranked)
	}
	if address, _ := netip.ParsePrefix(old.IPNet.String()); last {
		ranked.Scope = unix.RT_SCOPE_HOST
		if slices.Contains(s.OwnRanges, address.Masked()) { // a subnet's addresses must all have one scope
			ranked.IPNet = &net.IPNet{IP: old.IP, Mask: net.CIDRMask(32, 32)}
		}
	}
	// Deleting an address ends the connections that are masqueraded to it, and by default takes the others of its subnet along.
	if err := errors.Join(k.pin(s), k.pathsTable.Apply(k.newPathsTable(s)),
		k.host.EnsureSysctl("ipv4/conf/"+link.Attrs().Name+"/promote_secondaries", "1")); err != nil {
		return err
	}
	return errors.Join(netlink.AddrDel(link, &old), netlink.AddrAdd(link, &ranked))
}

// oldChains masquerade and forward for the ranges of old pods, for which no ADD sees to that.
func (k *kernel) oldChains(s *State) (chains []netutil.Chain, err error) {
	for _, whole := range s.Ranges {
		segment := s.segmentOf(whole)
		// Until it stops, the old network masquerades as it sees fit.
		segment.Masquerade = segment.Masquerade && (!s.Stage.Beside || s.Stage.State == api.MoveStopped)
		if s.Old.Holds(whole) {
			chains = append(chains, segment.BridgeChains()...)
		}
	}
	if k.masqueraded == nil {
		k.masqueraded = map[netip.Prefix]bool{}
	}
	for _, whole := range s.Ranges[len(s.OwnRanges):] {
		if _, known := k.masqueraded[whole]; !known || s.Old.Holds(whole) {
			k.masqueraded[whole] = true
		}
	}
	for whole, may := range maps.Clone(k.masqueraded) {
		if may && !s.Old.Holds(whole) && !s.Stage.Beside {
			stopErr := s.segmentOf(whole).StopMasquerading()
			k.masqueraded[whole], err = stopErr != nil, errors.Join(err, stopErr)
		}
	}
	return chains, err
}
