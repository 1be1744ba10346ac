package doctor

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"

	"weave-cni/internal/nftrace"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// outsidePort is the port that a firewall with a list of allowed ones is likeliest to have.
const outsidePort = 443

// A trial is one TCP connection from a scratch pod. A ping would prove less, since most firewalls accept ICMP.
type trial struct {
	from   *scratchPod
	source netip.Addr
	to     netip.AddrPort
	hook   string // the hook that it passes on the node: input or forward
	hold   bool   // its packets must not leave the machine
	again  bool   // it has failed before
}

// A verdict is what became of a trial. If it neither passed nor has a culprit, the cause is unknown.
type verdict struct {
	passed, untried bool
	culprit         *culprit
}

func (t trial) connect(ctx context.Context, port uint16) bool {
	dialer := net.Dialer{Timeout: probeTimeout}
	if t.again {
		dialer.Timeout /= 2 // still time for one retransmission
	}
	err := t.from.Do(func() error {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(t.source, port), t.to)
		if err != nil {
			return err
		}
		_ = conn.SetLinger(0) // or the socket would outlive the pod, in TIME_WAIT
		return conn.Close()
	})
	return err == nil
}

// attempt runs the trial once, under the kernel's trace if there is one.
func (t trial) attempt() (v verdict) {
	const firstEphemeral = 32768
	port := uint16(firstEphemeral + rand.N(1<<14))
	flow := nftrace.Flow{Client: netip.AddrPortFrom(t.source, port), Hold: t.hold, Ignore: node.PolicyTable}
	if t.again && t.source.Is6() && !t.hold { // unlike ARP, neighbour discovery passes through the firewall
		flow.Client = netip.AddrPortFrom(t.source, 0)
	}
	outcome, err := nftrace.Run(flow, func(ctx context.Context) bool {
		v.passed = t.connect(ctx, port)
		return v.passed
	})
	switch {
	case err != nil && !t.hold:
		v.passed = t.connect(context.Background(), port)
	case v.passed || outcome.Held:
		v.passed = true
	case outcome.Drop != nil:
		v.culprit = nftCulprit(*outcome.Drop)
	default:
		v.untried = err != nil || outcome.Ignored // NetworkPolicy does as it was told
	}
	return v
}

func (t trial) run() verdict {
	if v := t.attempt(); v.passed || v.untried || v.culprit != nil {
		return v
	}
	return t.repeat()
}

// repeat looks further for the cause of a failure: at neighbour discovery, and at the counters of iptables' legacy back end.
func (t trial) repeat() (v verdict) {
	t.again = true
	_ = t.from.Do(forgetSilentNeighbours) // without this, the cause may stay unknown
	legacy := findLegacyCulprit(t.source.Is6(), t.hook, func() { v = t.attempt() })
	if !v.passed && v.culprit == nil {
		v.culprit = legacy
	}
	return v
}

// runAgainst runs the trial against a listener at addr in the server's namespace.
func (t trial) runAgainst(server *netutil.Namespace, addr netip.Addr, run func(trial) verdict) verdict {
	var listener *net.TCPListener
	err := server.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
		return err
	})
	if err != nil {
		return verdict{untried: true}
	}
	defer listener.Close()
	t.to = netip.AddrPortFrom(addr, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	return run(t)
}

// judge reports a trial that has failed, and returns the name of its destination if it has passed.
func (e *exam) judge(v verdict, severity, symptom, destination string) (reached []string) {
	switch {
	case v.passed:
		return []string{destination}
	case v.culprit != nil:
		e.reportCulprit(v.culprit, severity, symptom)
	case !v.untried:
		cause := "a pod gets no connection to " + destination + ", and no firewall rule shows why"
		e.report(Finding{severity, symptom, cause, e.tcpdump(), nil})
	}
	return nil
}

func (e *exam) tcpdump() string {
	return "tcpdump -ni " + quote(e.Network.Bridge) + "   # while you run this again"
}

func (e *exam) reachGateway(pod *scratchPod, own podAddress) (answers bool) {
	if pod.awaitGateway(own.gateway) {
		return true
	}
	var found *culprit
	if own.addr.Is6() && e.Node.IsLocal(own.gateway) {
		found = trial{from: pod, source: own.addr, hook: "input"}.runAgainst(e.Node.Namespace, own.gateway, trial.repeat).culprit
	}
	if found != nil {
		e.reportCulprit(found, Failure, "no route to host")
	} else {
		e.fail("no route to host", fmt.Sprintf("the gateway %s does not answer a pod", own.gateway), e.tcpdump())
	}
	return false
}

// reachNode only warns: a host may have been closed to its pods on purpose, or open only on some ports.
func (e *exam) reachNode(pod *scratchPod, own podAddress) []string {
	if !own.gateway.IsValid() {
		return nil
	} else if !e.Node.IsLocal(own.gateway) {
		return []string{own.gateway.String()}
	}
	v := trial{from: pod, source: own.addr, hook: "input"}.runAgainst(e.Node.Namespace, own.gateway, trial.run)
	return e.judge(v, Warning, "pods cannot reach services on their node", own.gateway.String())
}

func (e *exam) reachPeer(pod *scratchPod, own podAddress, peer *scratchPod, theirs podAddress) []string {
	if own.addr.Is6() != theirs.addr.Is6() {
		return nil
	}
	peer.awaitGateway(theirs.gateway)
	v := trial{from: pod, source: own.addr, hook: "forward"}.runAgainst(peer.Namespace, theirs.addr, trial.run)
	return e.judge(v, Failure, unreachable+" to each other", "a second pod")
}

// reachOutside sends a packet along the node's real route to the outside, and takes it back at the last moment.
func (e *exam) reachOutside(pod *scratchPod, own podAddress) []string {
	far := documentationAddress(own.addr)
	// If the pod's router is another machine, the packet would be bridged to it, and we could not hold it back.
	if !own.gateway.IsValid() || !e.Node.IsLocal(own.gateway) || !pod.routesVia(own.gateway, far) {
		return nil
	}
	routes, err := netlink.RouteGet(far.AsSlice())
	if err != nil || len(routes) == 0 {
		return nil // the node has no way out either
	}
	uplink, _ := e.Node.LinkAt(routes[0].LinkIndex)
	t := trial{from: pod, source: own.addr, to: netip.AddrPortFrom(far, outsidePort), hook: "forward", hold: true}
	v := t.run()
	// Some firewalls drop the addresses for documentation, and nothing else.
	if router, ok := netip.AddrFromSlice(routes[0].Gw); ok && !v.passed && pod.routesVia(own.gateway, router.Unmap()) {
		t.to = netip.AddrPortFrom(router.Unmap(), outsidePort)
		v.passed = t.attempt().passed
	}
	if v.passed {
		e.checkReplies(pod, own, uplink.Name)
	}
	return e.judge(v, Failure, unreachable+" to the outside", "the way out by "+uplink.Name)
}

// documentationAddress returns an address of the same family as like, from a range that no real host is in.
func documentationAddress(like netip.Addr) netip.Addr {
	bytes := netip.MustParseAddr("198.51.100.0").AsSlice()
	if like.Is6() {
		bytes = netip.MustParseAddr("2001:db8:ffff::").AsSlice()
	}
	bytes[len(bytes)-1] = byte(2 + 2*rand.N(126)) // so that two doctors seldom meet; even, so that it starts a pair
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func (s scratch) routesVia(gateway, destination netip.Addr) bool {
	var routes []netlink.Route
	err := s.Do(func() (err error) {
		routes, err = netlink.RouteGet(destination.AsSlice())
		return err
	})
	return err == nil && len(routes) > 0 && routes[0].Gw.Equal(gateway.AsSlice())
}
