package datapath

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// This file has what a node needs only while the old network runs beside ours.

// besideWeaveNet reports whether Weave Net holds our two UDP ports.
func (s State) besideWeaveNet() bool { return s.Stage.Beside && s.Stage.From == api.WeaveNet }

// listenPort returns the UDP port of a tunnel's socket. Peers send to the usual one even so, so no firewall need change.
func (s State) listenPort(kind paths.Kind) uint16 {
	if !s.besideWeaveNet() {
		return kind.Port(s.Port)
	}
	return migrate.SparePort(kind)
}

// findOldBridge leaves Weave Net's bridge as it is. Beside flannel it makes ours, with no address.
func (k *kernel) findOldBridge(s *State) (netutil.Link, error) {
	bridge, err := k.host.FindBridge(node.ClusterBridge)
	switch {
	case err != nil:
		return bridge, err
	case len(s.Old.Gateways) == 0 || (bridge.Index == 0 && s.besideWeaveNet()):
		waiting := fmt.Errorf("waiting for %s to come up on this node", api.NetworkTitle(s.Stage.From))
		return netutil.Link{}, reconcile.Error{Reason: api.ReasonTunnelFailed, Err: waiting, Quiet: true}
	case s.besideWeaveNet():
		return bridge, k.host.FilterBridged(bridge)
	}
	needs, err := k.host.Assess(node.Segment{Bridge: node.ClusterBridge}, bridge, s.MTU)
	if err != nil {
		return bridge, err
	}
	bridge, err = k.host.Prepare(needs)
	return bridge, errors.Join(err, k.host.FilterBridged(bridge))
}

// ensureMoveTable comes before the tunnels are made. It goes after they have moved to their own ports.
func (k *kernel) ensureMoveTable(s *State, changed bool) error {
	if damaged := k.moveTable.Damaged(); !damaged && !changed {
		return nil
	} else if !s.besideWeaveNet() {
		return k.moveTable.Apply()
	}
	return k.moveTable.Apply(steering(s), loopGuard())
}

// steering hands our packets over from Weave Net's ports. It is first on the way out and last on the way in,
// so that conntrack and every firewall see only the usual ports.
func steering(s *State) nft.Table {
	t := nft.NewTable(nft.Inet)
	spareVXLAN, spareWireGuard := s.listenPort(paths.VXLAN), s.listenPort(paths.WireGuard)
	in := []nft.Rule{nft.ToUDPPort(spareVXLAN).With(nft.Count, nft.Drop)} // these have not met the tunnel's filter
	for _, ours := range vxlan.OwnVNIs() {
		in = append(in, nft.ToUDPPort(paths.VXLAN.Port(s.Port)).With(ours, nft.SetUDPPort(nft.DestinationPort, spareVXLAN)))
	}
	if s.WireGuard != Unused {
		for kind := range byte(4) { // of a message; three zero bytes follow it
			isWireGuard := nft.Is(nft.UDPStart, string([]byte{kind + 1, 0, 0, 0}))
			in = append(in, nft.ToUDPPort(s.Port).With(isWireGuard, nft.SetUDPPort(nft.DestinationPort, spareWireGuard)))
		}
		t.Chains["output"] = nft.Chain{Hook: nft.Output(nft.BeforeAll), Rules: []nft.Rule{
			{nft.IsUDP, nft.Is(nft.SourcePort, nft.Port(spareWireGuard)), nft.SetUDPPort(nft.SourcePort, s.Port)},
		}}
	}
	t.Chains["input"] = nft.Chain{Hook: nft.Input(nft.AfterAll), Rules: in}
	return t
}

// loopGuard keeps the bridge from passing frames between Weave Net's segment and our flood devices, which would be a storm.
func loopGuard() nft.Table {
	t, segment := nft.NewTable(nft.Bridge), nft.Name(migrate.WeaveNetPort)
	var rules []nft.Rule
	for _, flood := range []string{nft.Name(node.FloodTunnel), nft.Name(node.EncryptedFlood)} {
		rules = append(rules,
			nft.Rule{nft.Is(nft.InName, segment), nft.Is(nft.OutName, flood), nft.Drop},
			nft.Rule{nft.Is(nft.InName, flood), nft.Is(nft.OutName, segment), nft.Drop})
	}
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(nft.BeforeConntrack), Rules: rules}
	return t
}

// bypassWeaveNet has a node that has switched keep its pods' packets off Weave Net's segment. They still resolve each other
// there, so their caches stay right for a rollback.
func bypassWeaveNet(t nft.Table, s *State, bridge netutil.Link) {
	const remote = "remote"
	var addrs []string
	for _, path := range s.Paths {
		for _, host := range path.Hosts {
			if path.Kind != paths.None && host.Addr().Is4() {
				addrs = append(addrs, nft.Addr(host.Addr()))
			}
		}
	}
	ip, segment := nft.IPv4, nft.Name(migrate.WeaveNetPort)
	t.Sets[remote] = nft.Set{Key: []nft.Field{ip.Destination}, Elements: nft.KeysOf(addrs)}
	t.Chains["to-router"] = nft.Chain{Hook: nft.Prerouting(nft.BeforeBridgeFilter), Rules: []nft.Rule{
		nft.Rule{nft.Is(nft.InName, node.HostVethPrefix), ip.Frame, nft.In(ip.Destination, remote)}.With(nft.ToHost(bridge.MAC)...),
	}}
	t.Chains["no-flood"] = nft.Chain{Hook: nft.Forward(nft.BeforeConntrack), Rules: []nft.Rule{
		{nft.Is(nft.OutName, segment), ip.Frame, nft.ToGroupMAC, nft.Drop},
	}}
	t.Chains["no-flood-from-host"] = nft.Chain{Hook: nft.Output(nft.BeforeConntrack), Rules: t.Chains["no-flood"].Rules}
	// With proxy ARP this node would answer other nodes' pods for every address.
	isRequest := nft.Rule{nft.Is(nft.InName, segment), nft.Is(nft.EtherType, nft.Port(unix.ETH_P_ARP)), nft.IsARPRequest}
	for _, gateway := range s.Old.Gateways {
		isRequest = append(isRequest, nft.Not(nft.Is(nft.ARPTarget, nft.Addr(gateway.Addr()))))
	}
	t.Chains["own-arp"] = nft.Chain{Hook: nft.Input(0), Rules: []nft.Rule{isRequest.With(nft.Drop)}}
}

// ensureMoveRules is the switch: the routes are in their table all along.
func (k *kernel) ensureMoveRules(s *State) error {
	switch {
	case s.Stage.Beside && s.Stage.Sending:
		k.hasNoMoveRules = false
		return node.SetMoveRules(node.ProbeMark, 0)
	case s.Stage.Beside:
		k.hasNoMoveRules = false
		return node.SetMoveRules(node.ProbeMark)
	case k.hasNoMoveRules:
		return nil
	}
	err := node.SetMoveRules()
	k.hasNoMoveRules = err == nil
	return err
}

// besideEntries turns a peer's entries into those for a node on which the old network still runs.
func besideEntries(s *State, routes []netutil.Route, neighbours []netutil.Neighbour) {
	for i := range routes {
		routes[i].Table = node.MoveRoutes
	}
	for i, n := range neighbours {
		neighbours[i] = s.toUsualPort(n)
	}
}

// toUsualPort has a forwarding entry send to the port that peers expect, while the tunnel listens on another.
func (s *State) toUsualPort(n netutil.Neighbour) netutil.Neighbour {
	if n.Forwarding && s.besideWeaveNet() {
		return n.ToPort(paths.VXLAN.Port(s.Port))
	}
	return n
}

// oldLinks returns the links by which the old network's packets arrive, while this node may answer by a tunnel.
func (s State) oldLinks() []string {
	if s.besideWeaveNet() {
		return []string{node.ClusterBridge}
	}
	return []string{migrate.FlannelTunnel, s.Underlay.Link.Name}
}

func ipv4Keys(addrs []netip.Addr) nft.Keys {
	var keys []string
	for _, addr := range addrs {
		if addr.Is4() {
			keys = append(keys, nft.Addr(addr))
		}
	}
	return nft.KeysOf(keys)
}
