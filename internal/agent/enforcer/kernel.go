package enforcer

import (
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"

	"weave-cni/internal/agent/nft"
	"weave-cni/internal/node"
	"weave-cni/internal/node/admission"
	"weave-cni/ipam"
)

// NodeKernel returns the real kernel.
func NodeKernel(host *node.Node, features nft.Features) Kernel {
	return Kernel{
		Tables: nft.NewKeeper(node.PolicyTable, features), IsLocal: host.IsLocal, Features: features,
		Heartbeat: &admission.Heartbeat{},
		LinkName: func(index int) string {
			link, _ := host.LinkAt(index) // a link that is gone has no name
			return link.Name
		},
		Announce: func(leases []ipam.Lease) {
			go func() { // closing a packet socket takes milliseconds
				for _, lease := range leases {
					// This fails for a pod that is gone, or whose ADD is still running. Its neighbours' caches then have to expire.
					_ = announce(host, lease)
				}
			}()
		},
	}
}

// announce tells a pod's neighbours its MAC. ADD's own announcement came before the pod was admitted and was dropped,
// so the neighbours would go on sending to the address's last holder for half a minute.
// ADD announces by setting the MAC again; here that would race with a later plugin that changes the MAC.
func announce(host *node.Node, lease ipam.Lease) error {
	sandbox, err := host.Open(lease.Sandbox)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	link, err := sandbox.Link(lease.IfName)
	if err != nil || link.Peer != lease.Link.Index {
		return err
	}
	device := &net.Interface{Index: link.Index, Name: link.Name, HardwareAddr: link.MAC}
	return sandbox.Do(func() (err error) {
		for _, addr := range lease.Addrs {
			if addr.Is4() {
				err = errors.Join(err, sendGratuitousARP(device, addr))
			} else {
				err = errors.Join(err, sendNeighbourAdvertisement(device, addr))
			}
		}
		return err
	})
}

func sendGratuitousARP(device *net.Interface, addr netip.Addr) error {
	request, err := arp.NewPacket(arp.OperationRequest, device.HardwareAddr, addr, make(net.HardwareAddr, 6), addr)
	if err != nil {
		return err
	}
	conn, err := packet.Listen(device, packet.Raw, int(ethernet.EtherTypeARP), nil) // arp.Dial leaks the socket if it fails
	if err != nil {
		return err
	}
	defer conn.Close()
	client, err := arp.New(device, conn)
	if err != nil {
		return err
	}
	return client.WriteTo(request, ethernet.Broadcast)
}

// sendNeighbourAdvertisement names the link by index. ndp.Conn names it by zone, which Go caches across namespaces.
func sendNeighbourAdvertisement(device *net.Interface, addr netip.Addr) error {
	message, err := ndp.MarshalMessage(&ndp.NeighborAdvertisement{
		Override: true, TargetAddress: addr,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: device.HardwareAddr}},
	})
	if err != nil {
		return err
	}
	conn, err := icmp.ListenPacket("ip6:ipv6-icmp", addr.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.IPv6PacketConn().SetMulticastLoopback(false); err != nil {
		return err
	}
	control := &ipv6.ControlMessage{HopLimit: ndp.HopLimit, IfIndex: device.Index}
	_, err = conn.IPv6PacketConn().WriteTo(message, control, &net.IPAddr{IP: net.IPv6linklocalallnodes})
	return err
}
