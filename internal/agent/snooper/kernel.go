package snooper

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/multicast"
)

// sendQueries sends straight to each port, so that no firewall is in the way, and nobody else is asked.
// One that is lost counts as unanswered. It is a plain socket because one serves all links.
func (s *snooper) sendQueries(ports []int) error {
	if len(ports) == 0 {
		return nil
	}
	if s.socket == 0 { // it stays open: closing one waits for the kernel's readers, for milliseconds
		socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return fmt.Errorf("open a socket for multicast queries: %w", err)
		}
		s.socket = socket
	}
	send := func(query []byte, etherType uint16, group netip.Addr) {
		mac := cluster.GroupMAC(group)
		to := unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType)), Halen: 6}
		copy(to.Addr[:], mac[:])
		for _, to.Ifindex = range ports {
			_ = unix.Sendto(s.socket, query, 0, &to) // the pod may have gone
		}
	}
	send(igmpGeneralQuery(), unix.ETH_P_IP, multicast.AllHosts4)
	if s.ipv6 {
		send(mldGeneralQuery(), unix.ETH_P_IPV6, multicast.AllHosts6)
	}
	return nil
}

// groupsOfHost returns those that the node, or a pod with hostNetwork, has joined on the bridge.
func (s *snooper) groupsOfHost(bridge net.Interface) (groups []netip.Addr) {
	addrs, _ := bridge.MulticastAddrs() // it fails only for a nil interface
	for _, addr := range addrs {
		if group, _ := netip.ParseAddr(addr.String()); multicast.IsReported(group) && (s.ipv6 || group.Is4()) {
			groups = append(groups, group)
		}
	}
	slices.SortFunc(groups, netip.Addr.Compare)
	return groups
}
