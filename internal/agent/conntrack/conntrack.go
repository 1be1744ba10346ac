// Package conntrack flushes the conntrack entries of addresses that pods have given up, so that the next holder cannot
// inherit the connections. A flush reads the whole table, so it has a controller of its own and policy does not wait for it.
package conntrack

import (
	"context"
	"maps"
	"net/netip"
	"time"

	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// pauseFactor limits flushes that are not urgent to a fiftieth of a core.
const pauseFactor = 49

// A Serial numbers the additions to a [Request]. The flusher publishes the highest serial that it has flushed.
type Serial uint64

// A Request is the addresses still to flush. It is immutable: its methods return changed copies.
type Request struct {
	Urgent bool // a pod is held back until the flush is done

	last  Serial
	addrs map[netip.Addr]Serial
}

// With adds addresses. Remove them from the policy tables first, or new entries could appear after the flush.
func (r Request) With(addrs []netip.Addr) Request {
	if len(addrs) == 0 {
		return r
	}
	next := Request{r.Urgent, r.last + 1, make(map[netip.Addr]Serial, len(r.addrs)+len(addrs))}
	maps.Copy(next.addrs, r.addrs)
	for _, addr := range addrs {
		next.addrs[addr] = next.last
	}
	return next
}

// After returns what is left to flush once the flusher has reached the serial done.
func (r Request) After(done Serial) Request {
	r.addrs = maps.Clone(r.addrs)
	maps.DeleteFunc(r.addrs, func(_ netip.Addr, added Serial) bool { return added <= done })
	return r
}

// Cancelled returns an empty request that continues the same serials.
func (r Request) Cancelled() Request { return Request{last: r.last} }

// Has reports whether addr is still to be flushed.
func (r Request) Has(addr netip.Addr) bool { return r.addrs[addr] != 0 }

// Len returns how many addresses are still to be flushed.
func (r Request) Len() int { return len(r.addrs) }

// New returns the flusher. It calls flush to delete the entries that have a matching address at either end.
func New(flush func(match func(netip.Addr) bool) error, in reconcile.Input[Request], out *reconcile.Output[Serial]) *reconcile.Loop {
	var done Serial
	var throttle reconcile.Throttle
	loop := &reconcile.Loop{Name: "conntrack", Reason: api.ReasonPolicyFailed, StrictBackoff: true}
	loop.Reconcile = func(context.Context) error {
		// Skip the addresses that are flushed already: they may have a new holder by now.
		todo := in.Value().After(done)
		if todo.Len() == 0 {
			return nil
		}
		if pause := throttle.Remaining(); pause > 0 && !todo.Urgent {
			loop.Trigger(pause)
			return nil
		}
		start := time.Now()
		if err := flush(todo.Has); err != nil {
			return err
		}
		throttle.Pause(start, pauseFactor)
		done = todo.last
		out.Publish(new(done))
		return nil
	}
	return loop.Watch(0, in)
}
