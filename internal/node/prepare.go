package node

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/netutil"
)

// Needs lists what Prepare must set up for a segment.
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
	if err == nil {
		err = n.refuseTakenGateways(s, bridge, needs.gateways)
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

// Prepare sets up what Assess found missing, and returns the bridge. Whatever broke the node for
// this segment broke it for the running pods too, so Prepare also repairs their segments.
func (n *Node) Prepare(needs Needs) (netutil.Link, error) {
	s, bridge := needs.segment, needs.bridge
	if !s.Masquerade {
		if err := s.StopMasquerading(); err != nil {
			return bridge, err
		}
	}
	bridgeReady := bridge.Up && len(needs.gateways) == 0
	if bridgeReady && len(needs.chains) == 0 && len(needs.forwarding) == 0 {
		return bridge, nil
	}
	veths, err := n.HostVeths()
	if err != nil {
		return bridge, err
	}
	veths = slices.DeleteFunc(veths, func(veth HostVeth) bool { return veth.Label.Bridge != s.Bridge })
	segments := segmentsInUse(s, veths)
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
	return n.repairBridge(s.Bridge, needs.mtu, segments, veths)
}

// segmentsInUse returns current, then one segment for each other gateway that an attached pod uses.
func segmentsInUse(current Segment, veths []HostVeth) []Segment {
	segments := []Segment{current}
	for _, veth := range veths {
		for _, gateway := range veth.Label.Gateways {
			older := veth.Label.Segment
			older.Gateways, older.BackEnd = []netip.Prefix{gateway}, current.BackEnd
			if older.Network == current.Network {
				older.Masquerade = current.Masquerade
			}
			known := slices.ContainsFunc(segments, func(s Segment) bool {
				return s.Network == older.Network && slices.Contains(s.Gateways, gateway)
			})
			// Skip an older gateway in a cluster's range: it may belong to another node by now.
			if veth.Up && !known && !veth.Label.Adopted && !current.inClusterRange(gateway) {
				segments = append(segments, older)
			}
		}
	}
	return segments
}

// Check returns everything that the segment lacks on the node, as one error.
func (n *Node) Check(s Segment, bridge netutil.Link) error {
	needs, err := n.compare(s, bridge)
	problems := []error{err}
	switch {
	case bridge.Index == 0:
		problems = append(problems, fmt.Errorf("the bridge %q is missing", s.Bridge))
		needs.gateways = nil
	case !bridge.Up:
		problems = append(problems, fmt.Errorf("the bridge %q is down", s.Bridge))
	}
	for _, gateway := range needs.gateways {
		problems = append(problems, fmt.Errorf("the bridge %q lacks %s", s.Bridge, describeGateway(gateway)))
	}
	for _, key := range needs.forwarding {
		problems = append(problems, fmt.Errorf("forwarding is off (%s)", SysctlName(key)))
	}
	for _, c := range slices.DeleteFunc(needs.chains, podsWorkWithout) {
		if err := c.Check(); err != nil {
			problems = append(problems, fmt.Errorf("firewall: %w", err))
		}
	}
	return errors.Join(problems...)
}

// CheckRoom fails if the bridge can take no more ports.
func (n *Node) CheckRoom(bridge netutil.Link) error {
	ports, err := n.Ports(bridge)
	if len(ports) >= netutil.MaxBridgePorts {
		return fmt.Errorf("the bridge %q has %d ports, the kernel's limit; delete some containers", bridge.Name, len(ports))
	}
	return err
}
