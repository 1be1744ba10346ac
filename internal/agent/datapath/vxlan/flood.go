package vxlan

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/internal/node/grant"
)

// floodGuard lets only IPv4 multicast and broadcast into the flood devices. Every
// new link sends IGMP, MLD and discovery, and each packet would cost a copy for each node.
func floodGuard(c Config) nft.Table {
	ip, t := nft.IPv4, nft.NewTable(nft.Bridge)
	isIGMP := nft.Is(nft.Protocol, nft.Byte(uint8(unix.IPPROTO_IGMP)))
	rules := []nft.Rule{
		{ip.Frame, nft.Within(ip.Destination, ip.Multicast), nft.Not(isIGMP), nft.Accept},
		{ip.Frame, nft.Is(ip.Destination, nft.Addr(netip.AddrFrom4([4]byte{255, 255, 255, 255}))), nft.Accept},
	}
	for _, whole := range c.Ranges {
		if ip.Has(whole.Addr()) {
			rules = append(rules, nft.Rule{ip.Frame, nft.Is(ip.Destination, nft.Addr(grant.LastAddr(whole))), nft.Accept})
		}
	}
	t.Chains["groups"] = nft.Chain{Rules: append(rules, nft.Rule{nft.Drop})}
	leaving := []nft.Rule{{nft.Is(nft.OutName, nft.Name(node.FloodTunnel)), nft.Jump("groups")}}
	if c.Encrypted {
		leaving = append(leaving, nft.Rule{nft.Is(nft.OutName, nft.Name(node.EncryptedFlood)), nft.Jump("groups")})
		guardEncryptedFlood(t)
	}
	t.Chains["postrouting"] = nft.Chain{Hook: nft.Postrouting(0), Rules: leaving}
	return t
}

func guardEncryptedFlood(t nft.Table) {
	plain, encrypted := nft.Name(node.FloodTunnel), nft.Name(node.EncryptedFlood)
	// Unicast must come through WireGuard itself, which takes each address only from the node that has it.
	t.Chains["prerouting"] = nft.Chain{Hook: nft.Prerouting(nft.BeforeConntrack), Rules: []nft.Rule{
		{nft.Is(nft.InName, encrypted), nft.Jump("groups")},
	}}
	// A port is isolated only once it is up.
	t.Chains["forward"] = nft.Chain{Hook: nft.Forward(nft.BeforeConntrack), Rules: []nft.Rule{
		{nft.Is(nft.InName, encrypted), nft.Is(nft.OutName, plain), nft.Drop},
		{nft.Is(nft.InName, plain), nft.Is(nft.OutName, encrypted), nft.Drop},
	}}
}
