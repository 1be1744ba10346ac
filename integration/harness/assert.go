package harness

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
)

// WantAttached fails unless the node has exactly so many host veths and leases.
func (n *Node) WantAttached(hostVeths, leases int) {
	n.T.Helper()
	if p, l := n.HostVeths(), n.Leases(); len(p) != hostVeths || len(l) != leases {
		n.T.Fatalf("want %d host veths and %d leases, have %v and %v", hostVeths, leases, p, l)
	}
}

var unstableInRules = regexp.MustCompile(`(?m)^#.*\n?|\[\d+:\d+\]`)

// Rules returns the iptables rules of both families, without counters and comment lines.
func (n *Node) Rules() string {
	return unstableInRules.ReplaceAllString(n.Sh("iptables-save; ip6tables-save"), "")
}

// Snapshot is all that a failed call must leave as it was.
func (n *Node) Snapshot() string {
	var links []string
	for _, l := range n.Links() {
		links = append(links, fmt.Sprintln(l.Index, l.Name, l.MAC, l.MTU, l.Master, l.Up, l.AltNames))
	}
	return fmt.Sprintln(links, n.Leases(), n.Rules(),
		n.Sh("ip -o address show scope global; ip route | sed s/linkdown.//"),
		n.Sh("cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"))
}

// WantUnchanged fails unless the node still matches an earlier Snapshot.
func (n *Node) WantUnchanged(before string) {
	n.T.Helper()
	if after := n.Snapshot(); after != before {
		n.T.Fatalf("the node changed from\n%s\nto\n%s", before, after)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// Mentions fails the test unless the text contains each wanted string.
func Mentions(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("want %q in:\n%s", want, text)
		}
	}
}

// Omits fails the test if the text contains the unwanted string.
func Omits(t testing.TB, text, unwanted string) {
	t.Helper()
	if strings.Contains(text, unwanted) {
		t.Fatalf("do not want %q in:\n%s", unwanted, text)
	}
}

// WantDistinct goes by the addresses that the pods really hold.
func (n *Node) WantDistinct(pods []*Pod) {
	n.T.Helper()
	holders := map[netip.Addr]*Pod{}
	for _, p := range pods {
		for _, addr := range p.HeldAddrs() {
			if other := holders[addr]; other != nil {
				n.T.Fatalf("%s and %s both hold %s", other.Name, p.Name, addr)
			}
			holders[addr] = p
		}
	}
}

// Fill attaches exactly room more pods, beside the live ones, before the range is full.
func (n *Node) Fill(c Config, room int, live ...*Pod) []*Pod {
	n.T.Helper()
	pods := n.AttachAll(c, room)
	n.Call("ADD", c, n.NewPod()).Fails(11, "no free address")
	n.WantDistinct(append(live, pods...))
	return pods
}
