package node

import (
	"errors"
	"net/netip"

	"weave-cni/internal/failpoint"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// witness is the store's view of the kernel: it reads leases back from the host veths' labels and alternative names.
type witness struct {
	node          *Node
	store, bridge string
}

var _ ipam.Host = witness{}

func (w witness) State(leased ipam.Link) (ipam.LinkState, error) { return w.node.LinkState(leased) }

func (w witness) Holds(addr netip.Addr) bool { return w.node.HasAddress(addr) }

func (w witness) Addrs() (addrs []netip.Addr, err error) {
	assigned, err := w.node.AllAddresses()
	for _, address := range assigned {
		addrs = append(addrs, address.Addr())
	}
	return addrs, err
}

// LinkState reports whether a lease's link exists. It asks for that one link: a dump could miss it.
func (n *Node) LinkState(leased ipam.Link) (ipam.LinkState, error) {
	if leased.Namespace != n.ID() {
		return ipam.LinkUnknown, nil
	}
	failpoint.Step("veth.state")
	link, err := n.LinkAt(leased.Index)
	if err == nil {
		if _, labelled := parseLabel(link.Alias); link.Name != leased.Name && !labelled {
			return ipam.LinkGone, nil // an unrelated link has reused the index
		}
		err = n.awaitRemovalIfDying(link)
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
	veths, err := w.node.HostVeths()
	seen := map[ipam.Range]bool{}
	for _, veth := range veths {
		addrs := veth.Addrs()
		if len(addrs) == 0 || (veth.Label.Store != w.store && veth.Label.Bridge != w.bridge) {
			continue
		}
		holder := ipam.Holder{Attachment: veth.Label.Attachment(), Link: w.node.LeaseLink(veth)}
		leases = append(leases, ipam.Lease{Holder: holder, Addrs: addrs})
		for _, gateway := range veth.Label.Gateways {
			r, err := ipam.NewRange(gateway)
			r.Gateway = gateway.Addr()
			if err == nil && !seen[r] {
				seen[r] = true
				ranges = append(ranges, r)
			}
		}
	}
	return leases, ranges, err
}
