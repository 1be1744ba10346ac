package node

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/netutil"
)

// weaveNetLinkPrefix starts the names of our host veths, and of all the veths that Weave Net put on its bridge.
const weaveNetLinkPrefix = "vethwe"

// surroundings are what the host knows of the other machines that a bridge's gateway address might belong to.
type surroundings struct {
	bridge   netutil.Link
	ours     bool            // we created the bridge
	assigned []netip.Prefix  // the bridge's addresses
	ports    []netutil.Link  // its ports that may lead to other machines
	routes   []netutil.Route // the host's, of all tables
}

func (n *Node) readSurroundings(bridge netutil.Link) (s surroundings, err error) {
	s.bridge, s.ours = bridge, n.IsOwnBridge(bridge)
	// Our own routes lead to the gateways of other nodes, one of which becomes this node's when it takes over a block.
	s.routes, err = n.Routes(func(r netutil.Route) bool { return r.Protocol != RouteProtocol })
	if err != nil || bridge.Index == 0 {
		return s, err
	}
	ports, portsErr := n.ForeignPorts(bridge)
	s.ports = ports
	s.assigned, err = n.Addresses(bridge)
	return s, errors.Join(portsErr, err)
}

// Ports lists the bridge's ports, if it exists.
func (n *Node) Ports(bridge netutil.Link) ([]netutil.Link, error) {
	if bridge.Index == 0 {
		return nil, nil
	}
	links, err := n.Links()
	return slices.DeleteFunc(links, func(l netutil.Link) bool { return l.Master != bridge.Index }), err
}

// ForeignPorts lists the bridge's ports that may lead to other machines, or to another plugin's containers.
func (n *Node) ForeignPorts(bridge netutil.Link) ([]netutil.Link, error) {
	ports, err := n.Ports(bridge)
	return slices.DeleteFunc(ports, func(l netutil.Link) bool {
		_, labelled := parseLabel(l.Alias)
		return labelled || strings.HasPrefix(l.Name, weaveNetLinkPrefix) || slices.Contains(Tunnels(), l.Name) || l.Kind == "dummy"
	}), err
}

// IsShared reports whether the named bridge has foreign ports, or may have.
func (n *Node) IsShared(name string) bool {
	bridge, findErr := n.FindBridge(name)
	ports, err := n.ForeignPorts(bridge)
	return len(ports) > 0 || err != nil || findErr != nil
}

// refuseTakenGateways fails if one of the addresses that the bridge is about to get may be another machine's.
func (n *Node) refuseTakenGateways(s Segment, bridge netutil.Link, gateways []netip.Prefix) error {
	if gateways = gatewayAddresses(gateways); len(gateways) == 0 {
		return nil
	}
	around, err := n.readSurroundings(bridge)
	if err != nil {
		return err
	}
	if len(s.Blocks) > 0 {
		around.ports = nil // the agent has chosen the gateway, and the bridge is its own
	}
	for _, gateway := range gateways {
		reason, err := n.whyTaken(around, gateway)
		if err != nil {
			return err
		}
		if reason != "" {
			return fmt.Errorf(`isGateway true %w: the bridge %q would take the address %s, but %s; `+
				`set "isGateway": false if pods are to use that router, and otherwise choose another range or gateway, `+
				"or give the bridge its address yourself", ErrConflict, bridge.Name, gateway.Addr(), reason)
		}
	}
	return nil
}

// whyTaken says why the gateway may be another machine's, or returns "". It asks on the bridge only if the host cannot tell.
func (n *Node) whyTaken(s surroundings, gateway netip.Prefix) (string, error) {
	if n.HasAddress(gateway.Addr()) {
		return "", nil
	}
	if reason := s.whyTaken(gateway); reason != "" || len(s.ports) == 0 || !s.bridge.Running {
		return reason, nil
	}
	holder, err := n.ProbeAddress(s.bridge, gateway.Addr())
	if holder == nil {
		return "", err
	}
	return fmt.Sprintf("the machine %s answers for it", holder), nil
}

func (s surroundings) whyTaken(gateway netip.Prefix) string {
	addr := gateway.Addr()
	for _, r := range s.routes {
		switch {
		case r.Gateway == addr:
			return fmt.Sprintf("that is the next hop of the route %s", r.Dst)
		case r.Link != s.bridge.Index && gateway.IsSingleIP() && isConnected(r) && r.Dst.Contains(addr):
			// A gateway outside its subnet. refuseOverlap judges the others.
			return fmt.Sprintf("that is in the network %s of another link", r.Dst)
		}
	}
	if s.ours || len(s.ports) == 0 {
		return ""
	}
	if i := slices.IndexFunc(s.assigned, func(p netip.Prefix) bool { return p.Contains(addr) }); i >= 0 {
		return fmt.Sprintf("its port %q leads to a network on which this host is %s", s.ports[0].Name, s.assigned[i])
	}
	// A tap device has no carrier while its virtual machine is off, which may be for good.
	if i := slices.IndexFunc(s.ports, func(l netutil.Link) bool { return l.Kind != "tuntap" }); i >= 0 && !s.bridge.Running {
		return fmt.Sprintf("it has no carrier, so nothing tells whether a machine behind its port %q has that address", s.ports[i].Name)
	}
	return ""
}

// isConnected reports whether r is the route to a network that the host is on, and not a tunnel's default route.
func isConnected(r netutil.Route) bool {
	return !r.Refuses && !r.Gateway.IsValid() && !IsDefaultRoute(r)
}

// IsDefaultRoute is true too for the two /1 routes that a VPN uses as one.
func IsDefaultRoute(r netutil.Route) bool { return r.Dst.Bits() <= 1 }
