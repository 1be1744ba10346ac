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
	if !s.IsGateway {
		return nil
	}
	for _, ipv6 := range s.families() {
		key := forwardIPv4
		if ipv6 {
			key = forwardIPv6
		}
		if value, _ := n.Sysctl(key); value == "" || value == "0" {
			keys = append(keys, key)
		} else if !ipv6 && !n.Forwards(s.Bridge) {
			keys = append(keys, LinkForwarding(s.Bridge))
		}
	}
	return keys
}

// LinkForwarding returns the key of the setting that lets IPv4 forward what arrives on a link. A new link copies it from
// conf.default, whatever ip_forward says. IPv6 has no such setting: it goes by conf.all alone.
func LinkForwarding(link string) string { return "ipv4/conf/" + link + "/forwarding" }

// Forwards reports whether IPv4 forwards what arrives on the link. It is true if there is no such link.
func (n *Node) Forwards(link string) bool {
	value, _ := n.Sysctl(LinkForwarding(link))
	return value != "0"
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
			return fmt.Errorf("turn on forwarding (or set %s=1 yourself): %w", SysctlName(key), err)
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

// SysctlName spells a key as sysctl(8) does, which writes the dot in a link's name as a slash.
func SysctlName(key string) string {
	return "net." + strings.NewReplacer("/", ".", ".", "/").Replace(key)
}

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
