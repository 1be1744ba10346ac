package datapath

import (
	"errors"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// ensureBridge sets up the bridge as ADD would, and deletes the gateway addresses of earlier installs.
func (k *kernel) ensureBridge(s *State) (netutil.Link, error) {
	if s.Stage.Beside {
		return k.findOldBridge(s)
	}
	bridge, err := k.host.FindBridge(node.ClusterBridge)
	if err == nil && bridge.Index != 0 {
		err = k.deleteStaleGateways(s, bridge)
	}
	if err != nil {
		return bridge, err
	}
	needs, err := k.host.Assess(s.Segment, bridge, s.MTU)
	if err != nil {
		return bridge, err
	}
	if bridge, err = k.host.Prepare(needs); err != nil {
		return bridge, err
	}
	return bridge, errors.Join(
		k.host.EnsureMTU(bridge, s.MTU), // new pods get the bridge's MTU
		k.host.FilterBridged(bridge),
		// Pods in two blocks of this node talk through the gateway, and must get no ICMP redirect for that.
		// Linux sends redirects if either the link's or all's setting is on, so clear both.
		k.host.EnsureSysctl("ipv4/conf/"+bridge.Name+"/send_redirects", "0"),
		k.host.EnsureSysctl("ipv4/conf/all/send_redirects", "0"),
	)
}

func (k *kernel) deleteStaleGateways(s *State, bridge netutil.Link) (err error) {
	var veths []node.HostVeth
	starting := k.installedOn.bridge == 0
	if starting {
		if veths, err = k.host.HostVeths(); err != nil {
			return err
		}
	}
	_, err = k.host.DeleteAddresses(bridge, func(address netip.Prefix) bool { return isStaleGateway(address, s, starting, veths) })
	return err
}

// isStaleGateway reports whether to delete an address from the bridge. An address outside the ranges is another network's:
// delete it only if no pod uses it, and only while the agent starts, since later an ADD may be about to use it.
func isStaleGateway(address netip.Prefix, s *State, starting bool, veths []node.HostVeth) bool {
	if cluster.InAny(s.Ranges, address.Addr()) {
		return !slices.Contains(s.Gateways, address) && !s.isOldGateway(address.Addr())
	}
	return starting && !slices.ContainsFunc(veths, func(v node.HostVeth) bool { return slices.Contains(v.Label.Gateways, address) })
}
