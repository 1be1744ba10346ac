package agent

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/ipam"
	"weave-cni/netutil"
)

// announce tells a pod's neighbours its MAC. ADD has, but before the port was admitted,
// so they would go on sending to the address's last holder for half a minute.
func announce(host *netutil.Namespace, lease ipam.Lease) error {
	sandbox, err := host.Open(lease.Sandbox)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	link, err := sandbox.Link(lease.IfName)
	if err != nil || link.Peer != lease.Link.Index {
		return err
	}
	// By hand: ADD's way sets the MAC again, and would race with a later plugin that changes it.
	return sandbox.Do(func() (err error) {
		for _, addr := range lease.Addrs {
			if addr.Is4() {
				err = errors.Join(err, sendGratuitousARP(link, addr))
			} else {
				err = errors.Join(err, sendAdvertisement(link, addr))
			}
		}
		return err
	})
}

func sendGratuitousARP(link netutil.Link, addr netip.Addr) error {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	everyone := [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	request := []byte{0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1} // ARP, for Ethernet and IPv4
	frame := slices.Concat(everyone[:6], link.MAC, request, link.MAC, addr.AsSlice(), make([]byte, 6), addr.AsSlice())
	return unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index})
}

func sendAdvertisement(link netutil.Link, addr netip.Addr) error {
	const advertisement, override, targetMAC, unrouted = 136, 0x20, 2, 255
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	message := slices.Concat([]byte{advertisement, 0, 0, 0, override, 0, 0, 0}, addr.AsSlice(), []byte{targetMAC, 1}, link.MAC)
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, unrouted),
		unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0),
		unix.Bind(fd, &unix.SockaddrInet6{Addr: addr.As16()}),
		unix.Sendto(fd, message, 0, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link.Index)}))
}
