package kube

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/node"
)

const (
	// headStart is how long the kernel's own choice of source address gets, before the host's other addresses are tried.
	headStart  = time.Second
	maxSources = 8
)

// dial connects from whichever of the host's addresses gets an answer. The kernel picks the source for a Service address
// by the default route, before kube-proxy translates it. If that route leaves by a NAT adapter, as under VirtualBox, the API
// server cannot answer that source, and only a kube-proxy with a clusterCIDR would masquerade it.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	connected := make(chan net.Conn)
	try := func(source net.Addr) error {
		conn, err := (&net.Dialer{LocalAddr: source}).DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		select {
		case connected <- conn:
			return nil
		case <-ctx.Done():
			_ = conn.Close() // another source was first
			return ctx.Err()
		}
	}
	failed := make(chan error, 1)
	go func() { failed <- try(nil) }()
	for others := time.After(headStart); ; {
		select {
		case conn := <-connected:
			return conn, nil
		case err := <-failed:
			return nil, err
		case <-others:
			for _, source := range hostAddrs() {
				go func() { _ = try(&net.TCPAddr{IP: source.AsSlice()}) }() // the first attempt's error stands for all
			}
		}
	}
}

// hostAddrs leaves out our own links, and those that are down, such as the one on which kube-proxy keeps Service addresses.
func hostAddrs() (addrs []netip.Addr) {
	links, _ := net.Interfaces() // with none, only the first attempt is made
	for _, link := range links {
		ours := strings.HasPrefix(link.Name, node.ClusterBridge) || strings.HasPrefix(link.Name, node.HostVethPrefix)
		if ours || link.Flags&net.FlagUp == 0 {
			continue
		}
		assigned, _ := link.Addrs()
		for _, a := range assigned {
			addrs = append(addrs, prefixAddr(a.String()))
		}
	}
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return !addr.IsGlobalUnicast() })
	return addrs[:min(len(addrs), maxSources)]
}

func prefixAddr(text string) netip.Addr {
	parsed, _ := netip.ParsePrefix(text)
	return parsed.Addr()
}
