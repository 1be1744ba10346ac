package netutil

import (
	"context"

	"weave-cni/internal/netwatch"
)

// A Change is one netlink notification. The zero Change means that notifications were lost.
type Change struct {
	Object   string // "link", "address", "route" or "neighbour"
	Link     int    // the link's index, for all but a route
	Protocol int    // of a route
	Added    bool   // or, unless it is a route, altered
	Replaced bool   // a route took another route's place
}

// Watch reports changes in the caller's namespace, starting with the zero Change, until it fails.
func Watch(report func(Change)) error {
	var watcher netwatch.Watcher
	watcher.SubscribeAll(func(c netwatch.Change) { report(Change{c.Object, c.Link, c.Protocol, c.Added, c.Replaced}) })
	return watcher.Run(context.Background())
}
