package node

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/netutil"
)

// Needs is what a segment lacks on the node.
type Needs struct {
	segment    Segment
	bridge     netutil.Link
	mtu        int // for a new bridge
	gateways   []netip.Prefix
	forwarding []string
	chains     []netutil.Chain
}

// Assess compares the node with the segment, and changes nothing. It fails if
// Prepare would. On a node that is ready it costs a few requests to the kernel.
func (n *Node) Assess(s Segment, bridge netutil.Link, mtu int) (Needs, error) {
	if mtu < minIPv6MTU && slices.Contains(s.families(), true) {
		return Needs{}, fmt.Errorf("an IPv6 range %w: mtu %d is below IPv6's minimum of %d; raise mtu", ErrConflict, mtu, minIPv6MTU)
	}
	needs, err := n.compare(s, bridge)
	needs.mtu = mtu
	if err == nil {
		err = n.refuseOverlap(s.Bridge, needs.gateways)
	}
	return needs, err
}

func (n *Node) compare(s Segment, bridge netutil.Link) (needs Needs, err error) {
	needs = Needs{segment: s, bridge: bridge, forwarding: n.forwardingOff(s)}
	if needs.gateways, err = n.missingGateways(bridge, s); err != nil {
		return needs, err
	}
	needs.chains, err = s.missingChains()
	return needs, err
}

// Prepare meets the needs, and returns the bridge. Whatever broke the node for
// this segment broke it for the pods already there, so it mends theirs too.
func (n *Node) Prepare(needs Needs) (netutil.Link, error) {
	s, bridge := needs.segment, needs.bridge
	if !s.Masquerade {
		if err := s.stopMasquerading(); err != nil {
			return bridge, err
		}
	}
	bridgeReady := bridge.Up && len(needs.gateways) == 0
	if bridgeReady && len(needs.chains) == 0 && len(needs.forwarding) == 0 {
		return bridge, nil
	}
	ports, err := n.HostVeths()
	if err != nil {
		return bridge, err
	}
	ports = slices.DeleteFunc(ports, func(p HostVeth) bool { return p.Label.Bridge != s.Bridge })
	segments := segmentsInUse(s, ports)
	if err := repairFirewall(segments); err != nil {
		return bridge, err
	}
	for _, s := range segments {
		if err := n.enableForwarding(s); err != nil {
			return bridge, err
		}
	}
	if bridgeReady {
		return bridge, nil
	}
	return n.repairBridge(s.Bridge, needs.mtu, segments, ports)
}

// segmentsInUse returns current, then one segment for each other gateway that an attached pod uses.
func segmentsInUse(current Segment, ports []HostVeth) []Segment {
	segments := []Segment{current}
	for _, p := range ports {
		for _, gateway := range p.Label.Gateways {
			older := p.Label.Segment
			older.Gateways, older.BackEnd = []netip.Prefix{gateway}, current.BackEnd
			if older.Network == current.Network {
				older.Masquerade = current.Masquerade
			}
			known := slices.ContainsFunc(segments, func(s Segment) bool {
				return s.Network == older.Network && slices.Contains(s.Gateways, gateway)
			})
			// An older gateway in a cluster's range may be another node's by now.
			if p.Up && !known && !current.shared(gateway) {
				segments = append(segments, older)
			}
		}
	}
	return segments
}

// Check returns everything that the segment lacks on the node, as one error.
func (n *Node) Check(s Segment, bridge netutil.Link) error {
	needs, err := n.compare(s, bridge)
	faults := []error{err}
	switch {
	case bridge.Index == 0:
		faults = append(faults, fmt.Errorf("the bridge %q is missing", s.Bridge))
		needs.gateways = nil
	case !bridge.Up:
		faults = append(faults, fmt.Errorf("the bridge %q is down", s.Bridge))
	}
	for _, gateway := range needs.gateways {
		faults = append(faults, fmt.Errorf("the bridge %q lacks the gateway address %s", s.Bridge, gateway))
	}
	for _, key := range needs.forwarding {
		faults = append(faults, fmt.Errorf("forwarding is off (%s)", sysctlName(key)))
	}
	for _, c := range needs.chains {
		if err := c.Check(); err != nil {
			faults = append(faults, fmt.Errorf("firewall: %w", err))
		}
	}
	return errors.Join(faults...)
}

// CheckRoom fails if the bridge can take no more ports.
func (n *Node) CheckRoom(bridge netutil.Link) error {
	if bridge.Index == 0 {
		return nil
	}
	links, err := n.Links()
	ports := slices.DeleteFunc(links, func(l netutil.Link) bool { return l.Master != bridge.Index })
	if len(ports) >= netutil.MaxBridgePorts {
		return fmt.Errorf("the bridge %q has %d ports, the kernel's limit; delete some containers", bridge.Name, len(ports))
	}
	return err
}
