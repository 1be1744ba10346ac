// Package probe finds out whether the tunnel to each peer carries packets, and packets of full size.
package probe

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"weave-cni/internal/agent/overlay"
	"weave-cni/internal/api"
	"weave-cni/internal/ping"
)

const (
	// At most perRound peers are probed each time Round is called, however large the cluster.
	perRound = 10
	interval = 10 * time.Second
	patience = time.Second
)

// A path is what a result holds for.
type path struct {
	peer              string
	underlay, gateway netip.Addr
	mtu               int
}

type result struct {
	state, cause string
	started      time.Time
}

// A Prober remembers the last result for each peer. It is safe for concurrent use.
type Prober struct {
	mutex        sync.Mutex
	results      map[path]result
	next         int
	terminations int
}

// pathTo returns one without a gateway if the peer has none that we route to it.
func pathTo(peer overlay.Peer, mtu int) path {
	p := path{peer: peer.Name, underlay: peer.Addr, mtu: mtu}
	for _, gateway := range slices.Backward(peer.Published.Gateways) {
		if peer.Addr.IsValid() && slices.ContainsFunc(peer.Blocks, func(b netip.Prefix) bool { return b.Contains(gateway) }) {
			p.gateway = gateway
		}
	}
	return p
}

// Round starts the probes that are due, going on from where the last round stopped.
func (p *Prober) Round(peers []overlay.Peer, mtu int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.results == nil || len(p.results) > 2*len(peers) {
		p.forgetAllBut(peers, mtu)
	}
	for looked, started := 0, 0; looked < len(peers) && started < perRound; looked++ {
		p.next = (p.next + 1) % len(peers)
		to := pathTo(peers[p.next], mtu)
		if last := p.results[to]; to.gateway.IsValid() && last.due() {
			last.started = time.Now()
			p.results[to] = last
			started++
			go p.probe(to)
		}
	}
}

// due comes sooner after a failure, which may only be a peer that was starting.
func (r result) due() bool {
	age := time.Since(r.started)
	return age >= interval || (r.state == api.Failed && age > 2*patience)
}

func (p *Prober) forgetAllBut(peers []overlay.Peer, mtu int) {
	kept := map[path]result{}
	for _, peer := range peers {
		if last, ok := p.results[pathTo(peer, mtu)]; ok {
			kept[pathTo(peer, mtu)] = last
		}
	}
	p.results = kept
}

func (p *Prober) probe(to path) {
	state, cause := api.Failed, ""
	switch err := ping.Until(to.gateway, ping.Small, patience); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		cause = fmt.Sprintf("no answer through the tunnel: the node is down, or a firewall drops UDP %d, or ping to %s", overlay.Port, to.gateway)
	case err != nil:
		cause = "cannot send through the tunnel: " + err.Error()
	case ping.Until(to.gateway, to.mtu, patience) != nil:
		cause = fmt.Sprintf("small packets pass, but large ones are dropped: the path must carry %d bytes; raise its MTU, or lower WEAVE_MTU",
			to.mtu+overlay.Overhead(to.underlay))
	default:
		state = api.Established
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	last := p.results[to]
	if last.state == api.Established && state == api.Failed {
		p.terminations++
	}
	if cause != last.cause {
		slog.Info("connection "+state, "peer", to.peer, "address", to.underlay, "cause", cause)
	}
	p.results[to] = result{state, cause, last.started}
}

// State returns that of the connection to a peer, and the cause if it is not established.
func (p *Prober) State(peer overlay.Peer, mtu int) (state, cause string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	to := pathTo(peer, mtu)
	switch last := p.results[to]; {
	case !peer.Addr.IsValid():
		return api.Failed, "its Node has no InternalIP in this node's family"
	case !to.gateway.IsValid():
		return api.Pending, "its agent has not claimed a block and a gateway yet"
	case last.state == "":
		return api.Pending, "not probed yet"
	default:
		return last.state, last.cause
	}
}

// Terminations counts the connections that have failed after being established.
func (p *Prober) Terminations() int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.terminations
}
