package plugin

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/node"
	"weave-cni/ipam"
)

// Neighbours go on sending to the MAC of an address's last holder. A broadcast corrects them, but costs time for each bridge port.
// So a pod takes over that MAC where it can, and announces its own only where it cannot.

// picksMAC reports whether the pod's MAC is ours to choose, and to hand on. On a bridge that leads to an outside network it is not:
// the addresses may have holders there that the store knows nothing of.
func (a *addition) picksMAC() bool {
	return a.requested.mac == nil && a.IsGateway && !a.allocator.delegated()
}

// guardMAC gives the pod its MAC, unless that depends on its addresses.
func (a *addition) guardMAC() error {
	switch {
	case a.requested.mac != nil:
		return a.setMAC(a.requested.mac)
	case a.picksMAC():
		return nil
	}
	return a.node.GuardMAC(a.veth, a.pod.Interface.MAC)
}

// pickMAC takes the MAC of the addresses' last holder, or else keeps the random one.
func (a *addition) pickMAC() error {
	if !a.picksMAC() {
		return nil
	}
	if last := a.allocation.lastMAC; last != nil {
		if err := a.setMAC(last); !errors.Is(err, ipam.ErrInUse) {
			return err
		}
	}
	return a.node.GuardMAC(a.veth, a.pod.Interface.MAC)
}

func (a *addition) setMAC(mac net.HardwareAddr) error {
	if err := a.node.GuardMAC(a.veth, mac); err != nil {
		return err
	}
	a.pod.Interface.MAC = mac
	return a.pod.SetMAC(a.pod.Interface, mac)
}

// announce makes sure that neighbours reach the pod at once.
func (a *addition) announce() error {
	if a.allocation.fresh && a.IsGateway {
		return nil // no neighbour has cached these addresses
	}
	link, ipv6 := a.pod.Interface, slices.ContainsFunc(a.allocation.addrs(), netip.Addr.Is6)
	// The bridge has forgotten the MAC, and would flood the pod's frames until it sends one. It learns nothing while STP blocks the port.
	if a.IsGateway && slices.Equal(link.MAC, a.allocation.lastMAC) && a.node.LearnMAC(a.veth.Link, link.MAC) == nil {
		return a.pod.AnnounceChanges(link, ipv6) // a later plugin may set another MAC
	}
	return a.pod.Announce(link, ipv6)
}

// macToHandOn returns the MAC for the next holder of a pod's addresses, or nil. It must be one that we picked, since a requested one may
// be requested again. And it must be the only one that neighbours know: neither the pod nor a later plugin may have set another.
// Such a plugin may have undone that by now, but it shows in the chain's result.
func macToHandOn(veth node.HostVeth, current net.HardwareAddr, chain result) net.HardwareAddr {
	inResult := func(i resultInterface) bool {
		return i.Sandbox != "" && i.Name == veth.Label.IfName && strings.EqualFold(i.MAC, current.String())
	}
	if veth.Label.PickedMAC && slices.Equal(current, veth.PodMAC()) && slices.ContainsFunc(chain.interfaces, inResult) {
		return current
	}
	return nil
}
