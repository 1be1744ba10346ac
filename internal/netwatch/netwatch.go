// Package netwatch reports changes to the kernel's links, addresses, routes and neighbours.
package netwatch

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The objects that a [Change] can be about.
const (
	Link      = "link"
	Address   = "address"
	Route     = "route"
	Neighbour = "neighbour"
)

// A Change is one netlink notification. The zero Change means that notifications were lost, so anything may have changed.
type Change struct {
	Object   string
	Link     int        // the link's index, for all but a route
	Protocol int        // of a route
	Addr     netip.Addr // of a neighbour
	MAC      [6]byte    // of a neighbour
	Added    bool       // added or modified, not deleted; false for a replaced route
	Up       bool       // of a link
	Replaced bool       // a route took another route's place
}

// A Watcher passes changes on to its subscribers, which must not block. Subscribe before Run.
type Watcher struct{ subscribers []func(Change) }

// SubscribeAll calls notify for every change.
func (w *Watcher) SubscribeAll(notify func(Change)) { w.subscribers = append(w.subscribers, notify) }

// Subscribe calls notify when a link may have changed.
func (w *Watcher) Subscribe(notify func()) {
	w.SubscribeAll(func(c Change) {
		if c.Object == Link || c == (Change{}) {
			notify()
		}
	})
}

// Run watches the caller's network namespace until ctx is done. It first sends the zero Change.
func (w *Watcher) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := w.runUntilOverflow(ctx); err != nil {
			return fmt.Errorf("watch the network: %w", err)
		}
	}
	return nil
}

// runUntilOverflow returns nil when a subscription ends, which happens when its socket's buffer overflows.
func (w *Watcher) runUntilOverflow(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	changes := make(chan Change)
	err := errors.Join(
		forward(ctx, stop, changes, netlink.LinkSubscribe, func(u netlink.LinkUpdate) Change {
			exists := u.Header.Type == unix.RTM_NEWLINK
			return Change{Object: Link, Link: int(u.Index), Added: exists, Up: exists && u.Flags&unix.IFF_UP != 0}
		}),
		forward(ctx, stop, changes, netlink.AddrSubscribe, func(u netlink.AddrUpdate) Change {
			return Change{Object: Address, Link: u.LinkIndex, Added: u.NewAddr}
		}),
		forward(ctx, stop, changes, netlink.NeighSubscribe, func(u netlink.NeighUpdate) Change {
			addr, _ := netip.AddrFromSlice(u.IP)
			change := Change{Object: Neighbour, Link: u.LinkIndex, Addr: addr.Unmap(), Added: u.Type == unix.RTM_NEWNEIGH}
			copy(change.MAC[:], u.HardwareAddr)
			return change
		}),
		forward(ctx, stop, changes, netlink.RouteSubscribe, routeChange),
	)
	if err != nil {
		return err
	}
	for change := (Change{}); ; {
		for _, notify := range w.subscribers {
			notify(change)
		}
		select {
		case change = <-changes:
		case <-ctx.Done():
			return nil
		}
	}
}

func routeChange(u netlink.RouteUpdate) Change {
	replaced := u.NlFlags&unix.NLM_F_REPLACE != 0
	return Change{Object: Route, Protocol: int(u.Protocol), Replaced: replaced, Added: u.Type == unix.RTM_NEWROUTE && !replaced}
}

// forward sends one subscription's updates to changes, and calls ended when there are no more.
func forward[U any](
	ctx context.Context, ended func(), changes chan<- Change, subscribe func(chan<- U, <-chan struct{}) error, convert func(U) Change,
) error {
	updates := make(chan U)
	if err := subscribe(updates, ctx.Done()); err != nil {
		return err
	}
	go func() {
		defer ended()
		for update := range updates {
			select {
			case changes <- convert(update):
			case <-ctx.Done():
			}
		}
	}()
	return nil
}
