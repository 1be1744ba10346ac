package probe

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sort"
	"syscall"
	"time"

	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
	"weave-cni/internal/ping"
)

const timeout = time.Second

// A Network sends the probes.
type Network struct {
	// Ping sends packets of a size until one is answered or the timeout passes, as [ping.Until] does.
	Ping func(addr netip.Addr, size int, timeout time.Duration) error
	// Knock opens a TCP connection and closes it.
	Knock func(netip.AddrPort) error
	// Hear reports whether an address pings this node within the timeout, as [ping.Heard] does.
	Hear func(addr netip.Addr, timeout time.Duration) bool
}

// Sockets returns the real network. All that it sends has the mark.
func Sockets(mark ping.Mark) Network {
	dialer := mark.Dialer()
	dialer.Timeout = timeout * 3 / 2 // long enough for the kernel to send a second SYN
	knock := func(to netip.AddrPort) error {
		conn, err := dialer.Dial("tcp", to.String())
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
	return Network{Ping: mark.Until, Knock: knock, Hear: ping.Heard}
}

// check probes one target. last is its result from before, which saves searching for the same path MTU again.
func (n Network) check(to paths.Target, last paths.Result) paths.Result {
	failed := func(format string, args ...any) paths.Result {
		return paths.Result{State: api.Failed, Cause: fmt.Sprintf(format, args...)}
	}
	switch err := n.Ping(to.Gateway, ping.Small, timeout); {
	case err != nil && to.ProbePort != 0 && errors.Is(n.knock(to), syscall.ECONNREFUSED):
		// The tunnel works: either the peer has just come up, or a host's firewall drops pings to that host alone.
	case errors.Is(err, os.ErrDeadlineExceeded):
		result := failed("%s", to.Silence())
		result.Unanswered = true
		return result
	case err != nil:
		result := failed("cannot send through the tunnel: %v", err)
		result.Unanswered = true
		return result
	case n.Ping(to.Gateway, to.MTU, timeout) != nil:
		mtu := n.findMTU(to, last.MTU)
		if mtu == 0 {
			return failed("some pings are lost: the path is failing, or overloaded")
		}
		overhead := to.Kind.Overhead(to.Underlay)
		result := failed(api.LargeDropped+": the path carries %d bytes, and must carry %d; "+
			"raise its MTU, or set WEAVE_MTU=%d", mtu+overhead, to.MTU+overhead, mtu)
		result.MTU = mtu
		return result
	case to.ProbePort == 0 || !os.IsTimeout(n.knock(to)):
	case to.Kind != paths.VXLAN:
		return failed("pings pass, but TCP does not: a firewall drops it, on one of the two nodes or between them")
	default:
		return failed("pings pass, but TCP does not, as when a NIC such as vmxnet3 gets the tunnel's checksums wrong; "+
			"on this node, run: ethtool -K %s tx-checksum-ip-generic off; ethtool -K %s tx-checksum-ip-generic off",
			node.UnicastTunnel, node.FloodTunnel)
	}
	return paths.Result{State: api.Established}
}

func (n Network) knock(to paths.Target) error {
	return n.Knock(netip.AddrPortFrom(to.Gateway, to.ProbePort))
}

// findMTU returns the size of the largest packet that passes, or 0 if losses that do not depend on size have misled the search.
func (n Network) findMTU(to paths.Target, guess int) int {
	passes := func(size int, timeout time.Duration) bool { return n.Ping(to.Gateway, size, timeout) == nil }
	isLimit := func(size int) bool { return size >= ping.Small && passes(size, timeout) && !passes(size+1, timeout) }
	if isLimit(guess) {
		return guess
	}
	found := ping.Small + sort.Search(to.MTU-ping.Small-1, func(i int) bool { return !passes(ping.Small+1+i, timeout/2) })
	if isLimit(found) {
		return found
	}
	return 0
}
