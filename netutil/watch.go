package netutil

import (
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Change is the kernel's news of one object. The zero Change says that news has been lost.
type Change struct {
	Object   string // "link", "address", "route" or "neighbour"
	Link     int    // its index, for all but a route
	Protocol int    // of a route
	Added    bool   // or, unless it is a route, altered
	Replaced bool   // a route took another's place
}

// Watch reports changes in the caller's namespace, starting with the zero Change, until it fails.
func Watch(report func(Change)) error {
	s, err := dial(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer s.close()
	err = unix.Bind(s.fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK | unix.RTMGRP_NEIGH |
		unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE})
	for err == nil || errors.Is(err, unix.ENOBUFS) {
		report(Change{})
		for err = nil; err == nil; {
			var messages []syscall.NetlinkMessage
			messages, err = s.receive()
			for _, m := range messages {
				if change := parseChange(m); change.Object != "" {
					report(change)
				}
			}
		}
	}
	return wrap(err, "watch the network")
}

func parseChange(m syscall.NetlinkMessage) (c Change) {
	switch m.Header.Type {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		c = Change{Object: "link", Added: m.Header.Type == unix.RTM_NEWLINK}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		c = Change{Object: "address", Added: m.Header.Type == unix.RTM_NEWADDR}
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH:
		c = Change{Object: "neighbour", Added: m.Header.Type == unix.RTM_NEWNEIGH}
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		c = Change{Object: "route", Protocol: int(nl.DeserializeRtMsg(m.Data).Protocol), Replaced: m.Header.Flags&unix.NLM_F_REPLACE != 0}
		c.Added = m.Header.Type == unix.RTM_NEWROUTE && !c.Replaced
		return c
	default:
		return c
	}
	c.Link = int(binary.NativeEndian.Uint32(m.Data[4:])) // the three headers have it in the same place
	return c
}
