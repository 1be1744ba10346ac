//go:build e2e

package scale

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

// An end is a network namespace, and one of its addresses.
type end struct {
	*harness.Pod
	addr netip.Addr
}

func (p *pod) end() end { return end{p.Pod, p.Addrs[0]} }

func (n *node) outsideAt(addr string) end { return end{n.outside, netip.MustParseAddr(addr)} }

// A flow is a TCP connection that policy judges.
type flow struct {
	from, to end
	port     uint16
}

// passes needs no listener: policy drops what it denies, so a refusal comes from the other end.
func (f flow) passes() (answered bool) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: f.from.addr.AsSlice()}, Timeout: 100 * time.Millisecond}
	f.from.Do(func() {
		conn, err := dialer.Dial("tcp4", netip.AddrPortFrom(f.to.addr, f.port).String())
		if err == nil {
			err = conn.Close()
		}
		answered = err == nil || errors.Is(err, unix.ECONNREFUSED)
		if !answered && !os.IsTimeout(err) && !errors.Is(err, unix.EHOSTUNREACH) {
			f.from.Node.Must(fmt.Errorf("try a flow: %w", err))
		}
	})
	return answered
}

// An effect is two flows that differ as little as can be, of which a policy allows only one.
type effect struct{ allowed, denied flow }

func (e effect) isInForce() bool {
	return !e.denied.passes() && e.allowed.passes() && !e.denied.passes()
}

func (e effect) isAbsent() bool { return e.denied.passes() && e.allowed.passes() }
