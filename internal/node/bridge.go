package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"weave-cni/internal/failpoint"
	"weave-cni/internal/node/settings"
	"weave-cni/netutil"
)

const (
	ethernetMTU = 1500
	// The kernel adjusts a bridge's MTU to its bridge ports until the MTU has been changed once. So create the bridge
	// with this MTU, then set the real one. A bridge that is down with this MTU is not fully set up.
	placeholderMTU = settings.MinMTU
)

// ErrConflict is returned, wrapped, when a configuration does not suit this node.
var ErrConflict = errors.New("conflicts with this node")

// An OverlapError says that a pod range overlaps a network that the host is on.
type OverlapError struct{ error }

func (e OverlapError) Unwrap() error { return e.error }

// FindBridge returns the named bridge. Its Index is 0 if it does not exist yet.
func (n *Node) FindBridge(name string) (netutil.Link, error) {
	link, err := n.Link(name)
	if errors.Is(err, netutil.ErrNoLink) {
		return netutil.Link{Name: name}, nil
	}
	if err == nil && link.Kind != "bridge" {
		err = fmt.Errorf("bridge %q %w: that link is a %s; remove it, or name another bridge", name, ErrConflict, link.Kind)
	}
	return link, err
}

func isConfigured(bridge netutil.Link) bool {
	return bridge.Index != 0 && (bridge.Up || bridge.MTU != placeholderMTU)
}

// PodMTU returns the configured MTU, or if that is 0, the bridge's. A new bridge gets
// the MTU in the node's settings, else that of the default route's link, else 1500.
func (n *Node) PodMTU(configured int, bridge netutil.Link) (int, error) {
	if configured != 0 {
		return configured, nil
	}
	if isConfigured(bridge) {
		return bridge.MTU, nil
	}
	if stored, err := settings.Load(settings.Path); err != nil || stored.MTU != 0 {
		return stored.MTU, err
	}
	uplink, err := n.Uplink()
	if uplink.Index == 0 {
		return ethernetMTU, err
	}
	return min(uplink.MTU, settings.MaxMTU), nil
}

// Uplink returns the link of the best default route, IPv4 before IPv6. Its Index is 0 if there is none.
func (n *Node) Uplink() (netutil.Link, error) {
	defaults, err := n.Routes(func(r netutil.Route) bool {
		return r.Dst.Bits() == 0 && r.Table == unix.RT_TABLE_MAIN && r.Link != 0
	})
	if len(defaults) == 0 {
		return netutil.Link{}, err
	}
	// The kernel lists IPv4 first, and the lowest metric first.
	return n.LinkAt(defaults[0].Link)
}

// refuseOverlap fails if a new gateway's subnet covers a network that the host is on, which would become unreachable.
func (n *Node) refuseOverlap(bridge string, gateways []netip.Prefix) error {
	for _, gateway := range gateways {
		subnet := gateway.Masked()
		covered, err := n.Routes(func(r netutil.Route) bool {
			return r.Table == unix.RT_TABLE_MAIN && !r.Refuses && !r.Gateway.IsValid() &&
				r.Dst.Bits() >= subnet.Bits() && subnet.Overlaps(r.Dst) && !n.IsOwnAddressRoute(r)
		})
		if err != nil {
			return err
		}
		for _, r := range covered {
			// Compare names, not indexes: another caller may have created the bridge just now.
			if link, err := n.LinkAt(r.Link); err == nil && link.Name != bridge {
				return OverlapError{fmt.Errorf("range %s %w, which is on %s dev %s; "+
					"choose a range that is free here, with IPALLOC_RANGE, ipam.subnet or weave install --range",
					subnet, ErrConflict, r.Dst, link.Name)}
			}
		}
	}
	return nil
}

// IsOwnAddressRoute reports whether r is the route that IPv6 adds for a /128 of the host's.
// It is no network: the allocator skips that address.
func (n *Node) IsOwnAddressRoute(r netutil.Route) bool {
	return r.Dst.IsSingleIP() && n.HasAddress(r.Dst.Addr())
}

// repairBridge creates or repairs the bridge. Every step is safe to repeat or to run concurrently,
// and the bridge comes up last, so the next caller finishes what a killed one began.
func (n *Node) repairBridge(name string, mtu int, segments []Segment, veths []HostVeth) (netutil.Link, error) {
	bridge, err := n.createBridge(name, mtu)
	if err != nil {
		return bridge, err
	}
	for _, veth := range veths {
		if veth.Master != 0 || !veth.Up { // a veth that is down belongs to an ADD in progress
			continue
		}
		failpoint.Step("bridge.adopt")
		if err := n.JoinBridge(veth.Link, bridge, veth.Label.Hairpin); err != nil && !errors.Is(err, netutil.ErrNoLink) {
			return bridge, err
		}
	}
	missing, err := n.addGateways(bridge, segments)
	if err != nil {
		return bridge, err
	}
	if len(segments[0].Blocks) > 0 {
		if err := n.FilterBridged(bridge); err != nil {
			return bridge, err
		}
	}
	failpoint.Step("bridge.up")
	if err := n.SetUp(bridge); err != nil {
		return bridge, err
	}
	return bridge, errors.Join(n.routeSubnets(bridge, missing), n.routeBlocks(bridge, segments[0].Blocks))
}

// addGateways gives the bridge the segments' addresses, and returns the entries that it lacked.
// It adds the caller's own, segments[0], last: a later ADD that finds them assumes that all the others are there.
func (n *Node) addGateways(bridge netutil.Link, segments []Segment) (lacked []netip.Prefix, err error) {
	for i, s := range slices.Backward(segments) {
		missing, err := n.missingGateways(bridge, s)
		if i > 0 && errors.Is(n.refuseTakenGateways(s, bridge, missing), ErrConflict) { // Assess has judged the caller's own
			continue
		}
		err = errors.Join(err, n.enableForwarding(s)) // a new bridge may not forward
		for _, gateway := range gatewayAddresses(missing) {
			err = errors.Join(err, n.addGateway(bridge, gateway, !s.inClusterRange(gateway)))
		}
		if err != nil {
			return nil, err
		}
		lacked = append(lacked, missing...)
	}
	return lacked, nil
}

func (n *Node) createBridge(name string, mtu int) (netutil.Link, error) {
	failpoint.Step("bridge.create")
	if err := n.AddBridge(name, n.bridgeMAC(name), placeholderMTU); err != nil && !errors.Is(err, fs.ErrExist) {
		return netutil.Link{}, err
	}
	bridge, err := n.FindBridge(name)
	if err != nil {
		return bridge, err
	}
	if bridge.Index == 0 {
		return bridge, fmt.Errorf("the bridge %q was deleted as soon as it was created; try again", name)
	}
	if !isConfigured(bridge) {
		failpoint.Step("bridge.mtu")
		if err := n.SetMTU(bridge, mtu); err != nil {
			return bridge, err
		}
		bridge.MTU = mtu
	}
	if !n.IsOwnBridge(bridge) {
		return n.pinMAC(bridge)
	}
	// Ignore router advertisements, so that no pod can become the host's router. This fails harmlessly without IPv6.
	_ = n.SetSysctl("ipv6/conf/"+name+"/accept_ra", "0")
	return bridge, nil
}

// pinMAC sets the MAC of another program's bridge, so that the kernel stops changing it as bridge ports come and go.
// It leaves the MTU alone: pinning that takes two steps, which a race or a kill could split.
func (n *Node) pinMAC(bridge netutil.Link) (netutil.Link, error) {
	failpoint.Step("bridge.mac")
	mac, err := n.BridgeID(bridge)
	if err != nil {
		return bridge, err
	}
	bridge.MAC = mac
	if mac == nil {
		// A bridge without ports has the zero MAC or its initial random one. Give it a new MAC:
		// on Linux 5.10, a bridge pinned to its initial MAC never receives what is sent to it.
		bridge.MAC = n.bridgeMAC("for " + bridge.Name)
	}
	return bridge, n.SetMAC(bridge, bridge.MAC)
}

// IsOwnBridge reports whether the link is a bridge that we created.
func (n *Node) IsOwnBridge(link netutil.Link) bool {
	return link.Kind == "bridge" && slices.Equal(link.MAC, n.bridgeMAC(link.Name))
}

// bridgeMAC stays the same if the bridge is recreated, so that pods' ARP caches stay
// valid. It differs between nodes, even cloned ones.
func (n *Node) bridgeMAC(name string) net.HardwareAddr {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return append(net.HardwareAddr{0x06}, digest(string(boot), strconv.FormatUint(n.ID(), 10), name)[:5]...)
}
