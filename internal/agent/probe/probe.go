// Package probe finds out whether the path to each peer carries small packets, MTU-sized ones, and TCP.
package probe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"time"

	"weave-cni/internal/node"

	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/ping"
)

const (
	// perRound bounds the probes that start each tick, however large the cluster.
	perRound = 10
	interval = 10 * time.Second
	timeout  = time.Second
	// retryAfter is the shorter interval after a failure, since the peer may just be starting.
	retryAfter = 2 * timeout
)

// A Network sends the probes.
type Network struct {
	// Ping sends packets of a size until one is answered or the timeout passes, as [ping.Until] does.
	Ping func(addr netip.Addr, size int, timeout time.Duration) error
	// Knock reports whether anything at all answers a TCP connection, as [Knock] does.
	Knock func(netip.AddrPort) bool
}

// Knock waits long enough for the kernel to send a second SYN.
func Knock(to netip.AddrPort) (answered bool) {
	conn, err := net.DialTimeout("tcp", to.String(), timeout*3/2)
	if err == nil {
		_ = conn.Close()
	}
	failure, _ := errors.AsType[net.Error](err)
	return failure == nil || !failure.Timeout()
}

type outcome struct {
	target paths.Target
	result paths.Result
}

type controller struct {
	network  Network
	in       reconcile.Input[datapath.Status]
	out      *reconcile.Output[paths.Probes]
	loop     *reconcile.Loop
	outcomes chan outcome // from the probes in flight

	probes    paths.Probes
	started   map[paths.Target]time.Time
	next      int // the place among the paths at which the last round stopped
	lastRound time.Time
}

// New returns the controller.
func New(network Network, in reconcile.Input[datapath.Status], out *reconcile.Output[paths.Probes]) *reconcile.Loop {
	p := &controller{network: network, in: in, out: out, outcomes: make(chan outcome, perRound), started: map[paths.Target]time.Time{}}
	p.probes.Results = map[paths.Target]paths.Result{}
	p.loop = &reconcile.Loop{Name: "probe", Interval: reconcile.Tick, Reconcile: p.reconcile}
	return p.loop
}

func (p *controller) reconcile(ctx context.Context) error {
	all, changed := p.in.Value().Paths, false
	for len(p.outcomes) > 0 {
		changed = p.record(<-p.outcomes) || changed
	}
	if len(p.started) > 2*len(all) {
		p.prune(all)
		changed = true
	}
	if changed {
		p.out.Publish(&paths.Probes{Results: maps.Clone(p.probes.Results), Terminations: p.probes.Terminations})
	}
	if time.Since(p.lastRound) < reconcile.Tick*9/10 { // this run is for an outcome, and not a tick
		return nil
	}
	p.lastRound = time.Now()
	for _, target := range p.takeDue(all, p.lastRound) {
		go func() {
			select {
			case p.outcomes <- outcome{target, probe(p.network, target)}:
				p.loop.Trigger(reconcile.Settle)
			case <-ctx.Done():
			}
		}()
	}
	return nil
}

// takeDue returns the next targets to probe, round-robin, and marks them as started.
func (p *controller) takeDue(all []paths.Path, now time.Time) (due []paths.Target) {
	for looked := 0; looked < len(all) && len(due) < perRound; looked++ {
		p.next = (p.next + 1) % len(all)
		target := all[p.next].Target
		age, failed := now.Sub(p.started[target]), p.probes.Results[target].State == api.Failed
		if target != (paths.Target{}) && (age >= interval || (failed && age > retryAfter)) {
			p.started[target] = now
			due = append(due, target)
		}
	}
	return due
}

func (p *controller) record(o outcome) (changed bool) {
	last := p.probes.Results[o.target]
	p.probes.Results[o.target] = o.result
	if last.State == api.Established && o.result.State == api.Failed {
		p.probes.Terminations++
	}
	if o.result.Cause != last.Cause {
		slog.Info("connection "+o.result.State, "peer", o.target.Peer, "address", o.target.Underlay, "cause", o.result.Cause)
	}
	return o.result != last
}

// prune drops what is known of targets that no path has any more.
func (p *controller) prune(all []paths.Path) {
	current := map[paths.Target]bool{}
	for _, path := range all {
		current[path.Target] = true
	}
	maps.DeleteFunc(p.started, func(t paths.Target, _ time.Time) bool { return !current[t] })
	maps.DeleteFunc(p.probes.Results, func(t paths.Target, _ paths.Result) bool { return !current[t] })
}

func probe(network Network, to paths.Target) paths.Result {
	var cause string
	switch err := network.Ping(to.Gateway, ping.Small, timeout); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		cause = fmt.Sprintf("no answer through the tunnel: the node is down, or a firewall drops UDP %d or pings to %s",
			paths.VXLANPort, to.Gateway)
	case err != nil:
		cause = "cannot send through the tunnel: " + err.Error()
	case network.Ping(to.Gateway, to.MTU, timeout) != nil:
		cause = fmt.Sprintf("small packets pass, but large ones are dropped: the path must carry %d bytes; "+
			"raise its MTU, or lower WEAVE_MTU", to.MTU+paths.VXLANOverhead(to.Underlay))
	case to.ProbePort != 0 && !network.Knock(netip.AddrPortFrom(to.Gateway, to.ProbePort)):
		cause = fmt.Sprintf("pings pass, but TCP does not, as when a NIC such as vmxnet3 gets the tunnel's checksums wrong; "+
			"on this node, run: ethtool -K %s tx-checksum-ip-generic off; ethtool -K %s tx-checksum-ip-generic off",
			node.UnicastTunnel, node.FloodTunnel)
	default:
		return paths.Result{State: api.Established}
	}
	return paths.Result{State: api.Failed, Cause: cause}
}
