// Package netcheck is what runs in the pods of kubectl weave check. It needs no privileges.
package netcheck

import (
	"fmt"
	"net"
	"net/netip"

	"weave-cni/internal/api"
)

const (
	podLink     = "eth0"
	maxDatagram = 1 << 16
)

// The groups are in the ranges that each site has for itself.
var group4, group6 = netip.MustParseAddrPort("239.255.87.67:8082"), netip.MustParseAddrPort("[ff05::87:67]:8082")

// Serve accepts connections on both ports, and echoes datagrams and multicast. It returns only if that fails.
func Serve() error {
	failed := make(chan error)
	unicast, err := net.ListenUDP("udp", &net.UDPAddr{Port: api.CheckOpenPort})
	if err != nil {
		return err
	}
	go func() { failed <- echo(unicast) }()
	link, err := net.InterfaceByName(podLink)
	if err != nil {
		return fmt.Errorf("find %s: %w", podLink, err)
	}
	multicast, err := net.ListenMulticastUDP("udp4", link, net.UDPAddrFromAddrPort(group4))
	if err != nil {
		return err
	}
	go func() { failed <- echo(multicast) }()
	// A pod may have no IPv6. If it should, its clients find out.
	if multicast6, err := net.ListenMulticastUDP("udp6", link, net.UDPAddrFromAddrPort(group6)); err == nil {
		go func() { failed <- echo(multicast6) }()
	}
	for _, port := range []int{api.CheckOpenPort, api.CheckGuardedPort} {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: port})
		if err != nil {
			return err
		}
		go func() { failed <- accept(listener) }()
	}
	return <-failed
}

func accept(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		_ = conn.Close() // the handshake was the test
	}
}

func echo(conn *net.UDPConn) error {
	for buffer := make([]byte, maxDatagram); ; {
		size, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return err
		}
		_, _ = conn.WriteToUDPAddrPort(buffer[:size], from) // the sender notices
	}
}
