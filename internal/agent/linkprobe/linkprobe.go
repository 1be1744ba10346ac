// Package linkprobe finds out whether the link between two nodes carries packets with pods' addresses. It sends frames straight to
// the peer's MAC, so it works whichever path the routes take, and the peer's kernel answers.
package linkprobe

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/ping"
)

const (
	// perRound bounds the peers that are probed each tick, however large the cluster.
	perRound = 10
	interval = 3*time.Second - reconcile.Tick/2
)

// An Echo is a ping that goes out on the link.
type Echo struct {
	Link     int
	To       cluster.MAC
	From, At netip.Addr // its source and destination
	Size     int
	// OnLink means that only a reply by the same link counts.
	OnLink bool
}

type record struct {
	paths.LinkResult
	at time.Time
}

type prober struct {
	send    func(Echo) bool
	in      reconcile.Input[datapath.Status]
	out     *reconcile.Output[paths.LinkProbes]
	records map[string]record
}

// New returns the controller. send reports whether an echo is answered, as [Send] does.
func New(enabled bool, send func(Echo) bool, in reconcile.Input[datapath.Status], out *reconcile.Output[paths.LinkProbes]) *reconcile.Loop {
	p := &prober{send: send, in: in, out: out}
	loop := &reconcile.Loop{Name: "link", Reconcile: p.reconcile}
	if enabled {
		loop.Interval = reconcile.Tick
	}
	return loop
}

func (p *prober) reconcile(context.Context) error {
	routed, kept, now := p.in.Value(), map[string]record{}, time.Now()
	var due []paths.Path
	for _, path := range routed.Paths {
		if !path.MayBeDirect || !path.Kind.IsClear() || len(path.Gateways()) == 0 {
			continue
		}
		r, known := p.records[path.Name]
		if known {
			kept[path.Name] = r
		}
		if now.Sub(r.at) >= interval || r.isUnconfirmed() {
			due = append(due, path)
		}
	}
	slices.SortStableFunc(due, func(a, b paths.Path) int { return byTurn(kept[a.Name], kept[b.Name]) })
	due = due[:min(len(due), perRound)]
	for i, result := range inParallel(due, func(path paths.Path) paths.LinkResult { return probe(p.send, &routed.State, path) }) {
		last := kept[due[i].Name]
		result.Repeated = !result.Passed && !last.Passed && !last.at.IsZero()
		kept[due[i].Name] = record{result, now}
	}
	p.records = kept
	results := make(paths.LinkProbes, len(kept))
	for name, r := range kept {
		results[name] = r.LinkResult
	}
	if !maps.Equal(results, p.out.Value()) {
		p.out.Publish(&results)
	}
	return nil
}

// isUnconfirmed reports whether the peer has failed once, or has not been probed.
func (r record) isUnconfirmed() bool { return !r.Passed && !r.Repeated }

// byTurn orders the peers that are due: first those that have failed once, then those that have waited longest.
func byTurn(a, b record) int {
	rank := func(r record) int {
		if r.isUnconfirmed() && !r.at.IsZero() {
			return 0
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), a.at.Compare(b.at))
}

// probe sends two echoes in each family. One goes from gateway to gateway at full size, and may be answered by any path.
// The other goes from the link's own address, so that the peer's gateway answers on the link.
func probe(send func(Echo) bool, s *datapath.State, path paths.Path) paths.LinkResult {
	var echoes []Echo
	for _, gateway := range path.Gateways() {
		echo := Echo{Link: s.Underlay.Link.Index, To: path.Published.DirectMAC, At: gateway, Size: s.MTU}
		if echo.From = firstOfFamily(s.Gateways, gateway); echo.From.IsValid() {
			echoes = append(echoes, echo)
		}
		echo.Size, echo.OnLink = ping.Small, true
		if echo.From = linkAddr(s, gateway); echo.From.IsValid() {
			echoes = append(echoes, echo)
		}
	}
	there, back, sent := true, true, false
	for i, answered := range inParallel(echoes, send) {
		if echoes[i].OnLink {
			back = back && answered
		} else {
			there, sent = there && answered, true
		}
	}
	return paths.LinkResult{Passed: sent && there && back, OneWay: sent && !there && back}
}

// linkAddr returns the node's address on the link in the family of another address, or zero.
func linkAddr(s *datapath.State, like netip.Addr) netip.Addr {
	if s.Underlay.Addr.Is6() == like.Is6() {
		return s.Underlay.Addr
	}
	return firstOfFamily(s.Underlay.Link.Subnets, like)
}

func firstOfFamily(addresses []netip.Prefix, like netip.Addr) netip.Addr {
	if i := slices.IndexFunc(addresses, func(p netip.Prefix) bool { return p.Addr().Is6() == like.Is6() }); i >= 0 {
		return addresses[i].Addr()
	}
	return netip.Addr{}
}

func inParallel[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { results[i] = do(item) })
	}
	group.Wait()
	return results
}
