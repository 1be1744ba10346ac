package netutil

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const (
	probeAttempts = 3
	probeTimeout  = 100 * time.Millisecond // for each attempt
)

// An addressProbe asks a link who has an address, as duplicate address detection does: from no address of its own.
type addressProbe struct {
	etherType uint16
	to        [8]byte // a MAC
	packet    []byte
	isAnswer  func(packet []byte) bool
}

func arpProbe(from net.HardwareAddr, addr netip.Addr) addressProbe {
	const senderAt = 14
	requestHeader := []byte{0, 1, 8, 0, 6, 4, 0, 1} // for Ethernet and IPv4
	return addressProbe{
		etherType: unix.ETH_P_ARP,
		to:        [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
		packet:    slices.Concat(requestHeader, from, make([]byte, 4+6), addr.AsSlice()),
		isAnswer:  func(packet []byte) bool { return hasAt(packet, senderAt, addr.AsSlice()...) },
	}
}

func neighbourProbe(addr netip.Addr) addressProbe {
	const nextHeaderAt, targetAt, hopLimit = 6, ipv6.HeaderLen + 8, 255
	target := addr.AsSlice()
	group := net.IP{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: target[13], 14: target[14], 15: target[15]} // its solicited-node address
	message := icmp.Message{Type: ipv6.ICMPTypeNeighborSolicitation, Body: &icmp.RawBody{Data: append(make([]byte, 4), target...)}}
	body, _ := message.Marshal(icmp.IPv6PseudoHeader(net.IPv6unspecified, group)) // a raw body always encodes
	header := []byte{ipv6.Version << 4, 0, 0, 0, 0, byte(len(body)), unix.IPPROTO_ICMPV6, hopLimit}
	return addressProbe{
		etherType: unix.ETH_P_IPV6,
		to:        [8]byte{0x33, 0x33, group[12], group[13], group[14], group[15]},
		packet:    slices.Concat(header, net.IPv6unspecified, group, body),
		isAnswer: func(packet []byte) bool {
			return hasAt(packet, nextHeaderAt, unix.IPPROTO_ICMPV6) &&
				hasAt(packet, ipv6.HeaderLen, byte(ipv6.ICMPTypeNeighborAdvertisement)) && hasAt(packet, targetAt, target...)
		},
	}
}

func hasAt(packet []byte, offset int, want ...byte) bool {
	return bytes.HasPrefix(packet[min(offset, len(packet)):], want)
}

// ProbeAddress returns the MAC of a machine on the link that answers for addr.
// If none does, it returns nil after 300 ms. The link must be up, and needs no address.
func (ns *Namespace) ProbeAddress(link Link, addr netip.Addr) (holder net.HardwareAddr, err error) {
	probe := arpProbe(link.MAC, addr)
	if addr.Is6() {
		probe = neighbourProbe(addr)
	}
	err = ns.Do(func() error {
		holder, err = probe.send(link)
		return err
	})
	return holder, wrap(err, "ask who has %s on %q", addr, link.Name)
}

func (p addressProbe) send(link Link) (net.HardwareAddr, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	networkOrder := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, p.etherType))
	to := &unix.SockaddrLinklayer{Protocol: networkOrder, Ifindex: link.Index, Halen: 6, Addr: p.to}
	if err := unix.Bind(fd, to); err != nil {
		return nil, err
	}
	for range probeAttempts {
		if err := unix.Sendto(fd, p.packet, 0, to); err != nil {
			return nil, err
		}
		if holder, err := p.awaitAnswer(fd); holder != nil || err != nil {
			return holder, err
		}
	}
	return nil, nil
}

func (p addressProbe) awaitAnswer(fd int) (net.HardwareAddr, error) {
	packet := make([]byte, 128)
	for deadline := time.Now().Add(probeTimeout); time.Now().Before(deadline); {
		// Whatever ends the wait, the read tells whether a packet came.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, max(1, int(time.Until(deadline).Milliseconds())))
		size, from, err := unix.Recvfrom(fd, packet, 0)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return nil, err
		}
		if sender, ok := from.(*unix.SockaddrLinklayer); ok && p.isAnswer(packet[:size]) {
			return sender.Addr[:6], nil
		}
	}
	return nil, nil
}
