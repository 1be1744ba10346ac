package policy

import (
	"fmt"
	"net/netip"
)

// Held is a host veth that passes no packets yet.
type Held struct {
	Veth   string
	Addrs  []netip.Addr
	Reason string
}

func (h Held) String() string { return fmt.Sprintf("%s %v: %s", h.Veth, h.Addrs, h.Reason) }

func reasonsByAddr(held []Held) map[netip.Addr]string {
	reasons := map[netip.Addr]string{}
	for _, h := range held {
		for _, addr := range h.Addrs {
			reasons[addr] = h.Reason
		}
	}
	return reasons
}

// whyHeld returns "" unless the end is known to pass nothing.
func (x *explainer) whyHeld(e end) string {
	if e.node != nil || x.AdmittedHere[e.addr()] != "" {
		return ""
	}
	if reason := x.held[e.addr()]; reason != "" && (e.home == x.Node || e.home == "") {
		return reason
	}
	// Any node can tell that the address's own node admits neither.
	if holder, listed := x.holders.holder(e.addr()); listed && holder == nil && len(x.Policies) > 0 {
		return "two Pods list its address"
	}
	return ""
}
