package datapath

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/direct"
	"weave-cni/internal/agent/datapath/snat"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
)

// This file has what a node needs only if its peers' traffic may move from one link to another.

// ensurePathsTable must come before any route moves.
func (k *kernel) ensurePathsTable(s *State, changed bool) error {
	damaged := k.pathsTable.Damaged()
	switch {
	case !damaged && !changed:
		return nil
	case !s.switchesLinks():
		return k.pathsTable.Apply()
	case damaged:
		_, k.pinned, _ = k.pathsTable.Elements(nft.Inet, snat.PinnedMarker) // if it cannot be read, neither can it be written
	}
	if !k.pinned && len(s.sources()) > 0 {
		if err := k.pin(s); err != nil {
			return err
		}
	}
	return k.pathsTable.Apply(k.newPathsTable(s))
}

// pin saves the connections that were masqueraded before the table was there. Losing some is no reason to hold up the rest.
func (k *kernel) pin(s *State) error {
	if err := k.pathsTable.Apply(k.newPathsTable(s)); err != nil {
		return err
	}
	sources := s.sources()
	for _, gateway := range s.Old.Gateways {
		sources = append(sources, gateway.Addr())
	}
	if s.Stage.Beside { // flannel's host-gw masquerades to the node's own address
		sources = append(sources, s.Underlay.Addr)
	}
	flows, err := snat.Find(sources, func(addr netip.Addr) bool {
		return cluster.InAny(s.Ranges, addr) && (len(s.Old.Gateways) > 0 || !cluster.InAny(s.Local, addr))
	})
	if len(flows) > 0 {
		guarded := k.newPathsTable(s)
		snat.AddPinGuard(guarded)
		if err := k.pathsTable.Apply(guarded); err != nil {
			return err
		}
		err = snat.Pin(flows)
	}
	if err != nil {
		slog.Warn("some connections from outside the range may be reset when their path changes", "error", err)
	}
	k.pinned = true
	return nil
}

func (k *kernel) newPathsTable(s *State) nft.Table {
	t := nft.NewTable(nft.Inet)
	translation := snat.Config{Ranges: s.Ranges, Sources: s.sources()}
	if s.Stage.Beside {
		translation.Local = &nft.Set{Key: []nft.Field{nft.IPv4.Destination}, Elements: ipv4Keys(s.Old.Addrs)}
	}
	snat.AddRules(t, translation)
	if k.pinned {
		t.Sets[snat.PinnedMarker] = nft.Set{Key: []nft.Field{nft.Protocol}}
	}
	if s.DirectRouting {
		direct.AddGuard(t, s.Underlay.Link.Name, s.Paths, s.Ranges, append(TrustedLinks(), "lo"), s.WireGuard != Unused)
	}
	if s.Relay && s.WireGuard != Unused {
		untrackRelayed(t, slices.Concat(s.Local, s.localHosts))
		if !s.trustsSome {
			keepRelayedEncrypted(t, s.Ranges)
		}
	}
	if k.vxlan.ProbePort() != 0 {
		answerProbes(t, s.Ranges)
	}
	return t
}

// untrackRelayed keeps others' connections out of conntrack. An entry that had missed a part of one would find the rest invalid.
func untrackRelayed(t nft.Table, local []netip.Prefix) {
	var rules []nft.Rule
	for _, block := range local {
		rules = append(rules, nft.Destination(block).With(nft.Return))
	}
	t.Chains["relayed"] = nft.Chain{Rules: append(rules, nft.Rule{nft.NoTrack})}
	t.Chains["relay"] = nft.Chain{Hook: nft.Prerouting(nft.BeforeConntrack), Rules: []nft.Rule{
		{nft.Is(nft.InName, nft.Name(node.EncryptedTunnel)), nft.Jump("relayed")},
	}}
}

// keepRelayedEncrypted covers the time until a pair has learnt that its relay talks to one of them in the clear.
func keepRelayedEncrypted(t nft.Table, ranges []netip.Prefix) {
	leaves := nft.NotToLinks([]string{node.ClusterBridge, node.EncryptedTunnel}).With(nft.Is(nft.InName, nft.Name(node.EncryptedTunnel)))
	var rules []nft.Rule
	for _, whole := range ranges {
		rules = append(rules, slices.Concat(leaves, nft.Destination(whole)).With(nft.Count, nft.Drop))
	}
	t.Chains["relay-out"] = nft.Chain{Hook: nft.Forward(nft.BeforeFirewalls), Rules: rules}
}

// answerProbes does for every path what the VXLAN driver does for its own.
func answerProbes(t nft.Table, ranges []netip.Prefix) {
	var senders []nft.Rule
	for _, whole := range ranges {
		senders = append(senders, slices.Concat(nft.Source(whole), nft.NotFromLinks([]string{node.ClusterBridge, "lo"})))
	}
	t.Chains["probes"] = vxlan.ProbeAnswers(senders...)
}

// loosenReversePaths lets a peer's packets in by one link while this node still sends to it by another.
func (k *kernel) loosenReversePaths(s *State) (err error) {
	if !s.switchesLinks() {
		return nil
	}
	err = k.host.EnsureSysctl("ipv4/conf/"+node.UnicastTunnel+"/rp_filter", "2")
	if s.WireGuard == InUse {
		err = errors.Join(err, k.host.EnsureSysctl("ipv4/conf/"+node.EncryptedTunnel+"/rp_filter", "2"))
	}
	if s.DirectRouting && s.Underlay.Link.Index != 0 {
		err = errors.Join(err, direct.LoosenReversePath(k.host, s.Underlay.Link.Name))
	}
	return err
}
