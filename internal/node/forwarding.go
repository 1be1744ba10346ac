package node

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"weave-cni/internal/failpoint"
	"weave-cni/netutil"
)

const (
	forwardIPv4 = "ipv4/ip_forward"
	forwardIPv6 = "ipv6/conf/all/forwarding"
	minIPv6MTU  = 1280
)

// forwardingOff returns the forwarding settings that the segment needs and that are off.
func (n *Node) forwardingOff(s Segment) (keys []string) {
	for _, ipv6 := range s.families() {
		key := forwardIPv4
		if ipv6 {
			key = forwardIPv6
		}
		if value, _ := n.Sysctl(key); s.IsGateway && (value == "" || value == "0") {
			keys = append(keys, key)
		}
	}
	return keys
}

func (n *Node) enableForwarding(s Segment) error {
	for _, key := range n.forwardingOff(s) {
		failpoint.Step("forwarding")
		if key == forwardIPv6 {
			if err := n.raiseAcceptRA(); err != nil {
				return err
			}
		}
		if err := n.SetSysctl(key, "1"); err != nil {
			return fmt.Errorf("turn on forwarding (or set %s=1 yourself): %w", sysctlName(key), err)
		}
	}
	return nil
}

// raiseAcceptRA raises accept_ra from 1 to 2 on the host's links.
// At 1, turning forwarding on deletes the routes that a link has learned.
func (n *Node) raiseAcceptRA() error {
	links, err := n.Links()
	for _, link := range links {
		if n.IsOwnBridge(link) || link.Master != 0 || strings.HasPrefix(link.Name, HostVethPrefix) {
			continue
		}
		key := "ipv6/conf/" + link.Name + "/accept_ra"
		if value, _ := n.Sysctl(key); value == "1" {
			if err := n.SetSysctl(key, "2"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("keep router advertisements on %q: %w", link.Name, err)
			}
		}
	}
	return err
}

func sysctlName(key string) string { return "net." + strings.ReplaceAll(key, "/", ".") }

// enableIPv6 turns IPv6 on for a link, after applying settings such as "accept_dad=0".
func enableIPv6(ns *netutil.Namespace, link netutil.Link, settings ...string) error {
	for _, setting := range append(settings, "disable_ipv6=0") {
		key, value, _ := strings.Cut(setting, "=")
		if err := ns.SetSysctl("ipv6/conf/"+link.Name+"/"+key, value); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("an IPv6 range %w: %q has no IPv6, which needs kernel support and an mtu of %d or more: %w",
				ErrConflict, link.Name, minIPv6MTU, err)
		} else if err != nil {
			return fmt.Errorf("set up IPv6 on %q: %w", link.Name, err)
		}
	}
	return nil
}
