// Package node manages the host's side of the pod network: the bridge, forwarding
// and firewall that pods share, and each pod's host veth.
// Host veths carry labels, so the kernel alone can say who holds which address.
package node

import (
	"time"

	"weave-cni/ipam"
	"weave-cni/netutil"
)

// A Node is the network namespace that the plugin runs in. It is not safe for concurrent use.
type Node struct {
	*netutil.Namespace
	teardownDeadline time.Time
}

// Open returns the caller's node.
func Open() (*Node, error) {
	ns, err := netutil.Current()
	if err != nil {
		return nil, err
	}
	return &Node{Namespace: ns}, nil
}

// OpenStore opens the leases in dataDir, which the store checks against this node's host veths.
// Addresses on the given bridge count as taken, whichever store leased them.
func (n *Node) OpenStore(dataDir, bridge string) (*ipam.Store, error) {
	return ipam.Open(dataDir, witness{node: n, store: StoreTag(dataDir), bridge: bridge})
}

// poll calls ready until it is true or the deadline passes. It is for work that the
// kernel has already queued, which is usually done by the first call.
func poll(deadline time.Time, ready func() (bool, error)) (bool, error) {
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if ok, err := ready(); ok || err != nil || time.Now().After(deadline) {
			return ok, err
		}
		time.Sleep(pause)
	}
}
