package node

import (
	"errors"
	"net/netip"

	"weave-cni/netutil"
)

// EnsureMTU gives the link an MTU, unless it has that one.
func (n *Node) EnsureMTU(link netutil.Link, mtu int) error {
	if link.MTU == mtu {
		return nil
	}
	return n.SetMTU(link, mtu)
}

// EnsureSysctl sets a key below /proc/sys/net, unless it has that value.
func (n *Node) EnsureSysctl(key, value string) error {
	if now, _ := n.Sysctl(key); now == value {
		return nil
	}
	return n.SetSysctl(key, value)
}

// DeleteAddresses deletes the link's stale global addresses, and returns the others.
// Call it before adding any: the kernel deletes a subnet's secondary addresses with its primary.
func (n *Node) DeleteAddresses(link netutil.Link, isStale func(netip.Prefix) bool) (kept []netip.Prefix, err error) {
	addresses, err := n.Addresses(link)
	for _, address := range addresses {
		if address.Addr().IsGlobalUnicast() && isStale(address) {
			err = errors.Join(err, n.DeleteAddress(link, address))
		} else {
			kept = append(kept, address)
		}
	}
	return kept, err
}
