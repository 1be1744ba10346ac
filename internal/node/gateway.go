package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/failpoint"
	"weave-cni/netutil"
)

// AddGateway adds to s.Gateways what a subnet with that gateway needs. Set s.IsGateway first.
func (s *Segment) AddGateway(subnet netip.Prefix, gateway netip.Addr) {
	entries := []netip.Prefix{subnet.Masked()}
	if subnet.Contains(gateway) {
		entries[0] = netip.PrefixFrom(gateway, subnet.Bits())
	}
	if s.IsGateway && gateway.IsValid() && isBareSubnet(entries[0]) {
		entries = append(entries, netip.PrefixFrom(gateway, gateway.BitLen()))
	}
	for _, entry := range entries {
		if !slices.Contains(s.Gateways, entry) {
			s.Gateways = append(s.Gateways, entry)
		}
	}
}

// isBareSubnet reports whether an entry of Segment.Gateways is a subnet in which the bridge has no address, and so needs a route.
func isBareSubnet(entry netip.Prefix) bool { return entry == entry.Masked() && !entry.IsSingleIP() }

// gatewayAddresses returns the entries that are addresses for the bridge.
func gatewayAddresses(entries []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(entries), isBareSubnet)
}

func describeGateway(entry netip.Prefix) string {
	if isBareSubnet(entry) {
		return fmt.Sprint("the route to ", entry)
	}
	return fmt.Sprint("the gateway address ", entry)
}

// missingGateways returns the segment's gateways that the bridge should have but lacks.
func (n *Node) missingGateways(bridge netutil.Link, s Segment) ([]netip.Prefix, error) {
	if !s.IsGateway {
		return nil, nil
	}
	if bridge.Index == 0 {
		return s.Gateways, nil
	}
	assigned, err := n.Addresses(bridge)
	var onLink []netutil.Route
	if err == nil && slices.ContainsFunc(s.Gateways, isBareSubnet) {
		onLink, err = n.Routes(func(r netutil.Route) bool {
			return r.Link == bridge.Index && r.Table == unix.RT_TABLE_MAIN && !r.Gateway.IsValid()
		})
	}
	return slices.DeleteFunc(slices.Clone(s.Gateways), func(entry netip.Prefix) bool { return isInPlace(entry, assigned, onLink) }), err
}

// isInPlace reports whether the bridge's addresses or routes provide an entry. Those of a wider subnet do.
func isInPlace(entry netip.Prefix, assigned []netip.Prefix, onLink []netutil.Route) bool {
	if isBareSubnet(entry) {
		return slices.ContainsFunc(onLink, func(r netutil.Route) bool { return r.Dst.Overlaps(entry) && r.Dst.Bits() <= entry.Bits() })
	}
	return slices.ContainsFunc(assigned, func(h netip.Prefix) bool { return h.Addr() == entry.Addr() && h.Bits() <= entry.Bits() })
}

func (n *Node) addGateway(bridge netutil.Link, gateway netip.Prefix, onLink bool) error {
	failpoint.Step("bridge.gateway")
	if gateway.Addr().Is6() {
		if err := n.prepareIPv6Gateway(bridge, gateway); err != nil {
			return err
		}
	}
	if err := n.AddAddress(bridge, gateway, onLink); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (n *Node) prepareIPv6Gateway(bridge netutil.Link, gateway netip.Prefix) error {
	if err := enableIPv6(n.Namespace, bridge, "accept_dad=0"); err != nil {
		return err
	}
	// A link can have an IPv6 address only once, so delete the gateway of a narrower range first.
	assigned, err := n.Addresses(bridge)
	for _, h := range assigned {
		if h.Addr() == gateway.Addr() && h.Bits() > gateway.Bits() {
			err = errors.Join(err, n.DeleteAddress(bridge, h))
		}
	}
	return err
}

// routeSubnets routes the bare subnets among the entries to the bridge, which must be up.
func (n *Node) routeSubnets(bridge netutil.Link, entries []netip.Prefix) error {
	for _, entry := range entries {
		if !isBareSubnet(entry) {
			continue
		}
		r := netutil.OnLinkRoute(entry)
		r.Link = bridge.Index
		if err := n.AddRoute(r); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
