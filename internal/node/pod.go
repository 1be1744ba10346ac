package node

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/failpoint"
	"weave-cni/netutil"
)

// carrierTimeout is longer than the second by which the kernel may delay a carrier event.
const carrierTimeout = 3 * time.Second

// A Pod is the container's end of a veth pair.
type Pod struct {
	*netutil.Namespace
	Interface netutil.Link
}

// Configure brings the pod's interface up with its addresses. If the node is the
// gateway, the pod ignores router advertisements.
func (p Pod) Configure(addresses []netip.Prefix, s Segment) error {
	failpoint.Step("pod.configure")
	var err error
	if slices.ContainsFunc(addresses, func(a netip.Prefix) bool { return a.Addr().Is6() }) {
		settings := []string{"accept_dad=0"}
		if s.IsGateway {
			settings = append(settings, "accept_ra=0")
		}
		err = enableIPv6(p.Namespace, p.Interface, settings...)
	} else if s.IsGateway {
		err = p.SuppressLinkLocal(p.Interface)
	}
	if err == nil {
		err = p.SetUp(p.Interface)
	}
	for _, address := range addresses {
		if err == nil {
			err = p.AddAddress(p.Interface, address, !s.inClusterRange(address))
		}
	}
	return err
}

// Connect puts the host veth on the bridge, and returns once packets pass.
func (n *Node) Connect(veth HostVeth, pod Pod, bridge netutil.Link) error {
	failpoint.Step("veth.connect")
	// Disable IPv6 on the host veth: its link-local routes would slow the setup of every later link.
	// This fails harmlessly without IPv6.
	_ = n.SetSysctl("ipv6/conf/"+veth.Name+"/disable_ipv6", "1")
	if err := n.JoinBridge(veth.Link, bridge, veth.Label.Hairpin); err != nil {
		return err
	}
	deadline := time.Now().Add(carrierTimeout)
	if err := awaitRunning(n.Namespace, veth.Link, deadline); err != nil {
		return err
	}
	return awaitRunning(pod.Namespace, pod.Interface, deadline)
}

func awaitRunning(ns *netutil.Namespace, link netutil.Link, deadline time.Time) error {
	running, err := poll(deadline, func() (bool, error) {
		now, err := ns.LinkAt(link.Index)
		return now.Running, err
	})
	if err == nil && !running {
		return fmt.Errorf("link %q did not come up within %v; try again", link.Name, carrierTimeout)
	}
	return err
}

// Activate brings lo up, and waits until the pod's addresses and its gateway's are usable.
func (n *Node) Activate(veth HostVeth, pod Pod, bridge netutil.Link, addresses []netip.Prefix) error {
	failpoint.Step("pod.activate")
	if err := pod.SetUp(netutil.Link{Index: 1, Name: "lo"}); err != nil {
		return err
	}
	deadline := time.Now().Add(carrierTimeout)
	awaitIPv6Addresses(pod.Namespace, addresses, deadline)
	if veth.Label.IsGateway {
		// Ignore a timeout: a bridge that runs STP takes far longer to forward.
		_ = awaitRunning(n.Namespace, bridge, deadline)
		awaitIPv6Addresses(n.Namespace, gatewayAddresses(veth.Label.Gateways), deadline)
		if !bridge.Running && slices.Contains(veth.Label.families(), true) {
			n.awaitLinkLocal(bridge, deadline)
		}
	}
	return nil
}

// awaitLinkLocal waits for the address that a bridge gets with its carrier. To forward a packet, the kernel solicits from that one.
func (n *Node) awaitLinkLocal(bridge netutil.Link, deadline time.Time) {
	assigned, _ := n.Addresses(bridge) // without the wait, a first packet may take a second longer
	linkLocal := slices.DeleteFunc(assigned, func(p netip.Prefix) bool { return !p.Addr().IsLinkLocalUnicast() })
	awaitIPv6Addresses(n.Namespace, linkLocal, deadline)
}

// awaitIPv6Addresses gives the kernel time to finish adding IPv6 addresses, which it does in the background.
func awaitIPv6Addresses(ns *netutil.Namespace, addresses []netip.Prefix, deadline time.Time) {
	for _, address := range addresses {
		if addr := address.Addr(); addr.Is6() {
			_, _ = poll(deadline, func() (bool, error) { return ns.IsLocal(addr), nil })
		}
	}
}
