package node

import (
	"errors"

	"weave-cni/internal/failpoint"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// witness tells a store what the kernel knows of its leases.
type witness struct {
	node          *Node
	store, bridge string
}

func (w witness) State(anchor ipam.Link) (ipam.LinkState, error) { return w.node.LinkState(anchor) }

// LinkState reports whether a lease's link exists. It asks for that one link: a dump could miss it.
func (n *Node) LinkState(anchor ipam.Link) (ipam.LinkState, error) {
	if anchor.Namespace != n.ID() {
		return ipam.LinkUnknown, nil
	}
	failpoint.Step("port.state")
	link, err := n.LinkAt(anchor.Index)
	if err == nil {
		if _, labelled := parseLabel(link.Alias); link.Name != anchor.Name && !labelled {
			return ipam.LinkGone, nil // a stranger has its index now
		}
		err = n.outlast(link)
	}
	switch {
	case errors.Is(err, netutil.ErrNoLink):
		return ipam.LinkGone, nil
	case err != nil:
		return ipam.LinkUnknown, err
	}
	return ipam.LinkAlive, nil
}

func (w witness) Survey() (leases []ipam.Lease, ranges []ipam.Range, err error) {
	ports, err := w.node.HostVeths()
	seen := map[ipam.Range]bool{}
	for _, p := range ports {
		addrs := p.Addrs()
		if len(addrs) == 0 || (p.Label.Store != w.store && p.Label.Bridge != w.bridge) {
			continue
		}
		holder := ipam.Holder{Attachment: p.Label.Attachment(), Link: w.node.LeaseLink(p)}
		leases = append(leases, ipam.Lease{Holder: holder, Addrs: addrs})
		for _, gateway := range p.Label.Gateways {
			r, err := ipam.NewRange(gateway)
			if r.Gateway = gateway.Addr(); err == nil && !seen[r] {
				seen[r] = true
				ranges = append(ranges, r)
			}
		}
	}
	return leases, ranges, err
}
