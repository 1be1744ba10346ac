// Package device has the changes to a link that the datapath and its drivers share. Each writes only if something differs.
package device

import (
	"errors"
	"net/netip"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// EnsureMTU gives the link an MTU.
func EnsureMTU(host *node.Node, link netutil.Link, mtu int) error {
	if link.MTU == mtu {
		return nil
	}
	return host.SetMTU(link, mtu)
}

// EnsureSysctl sets a key below /proc/sys/net.
func EnsureSysctl(host *node.Node, key, value string) error {
	if now, _ := host.Sysctl(key); now == value {
		return nil
	}
	return host.SetSysctl(key, value)
}

// DeleteAddresses deletes the link's stale global addresses, and returns the others.
// Call it before adding any: the kernel deletes a subnet's secondary addresses with its primary.
func DeleteAddresses(host *node.Node, link netutil.Link, isStale func(netip.Prefix) bool) (kept []netip.Prefix, err error) {
	addresses, err := host.Addresses(link)
	for _, address := range addresses {
		if address.Addr().IsGlobalUnicast() && isStale(address) {
			err = errors.Join(err, host.DeleteAddress(link, address))
		} else {
			kept = append(kept, address)
		}
	}
	return kept, err
}
