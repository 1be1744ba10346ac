package api

import (
	"fmt"
	"net/netip"
	"strings"
)

// The states of a connection.
const (
	Established = "established"
	Pending     = "pending"
	Failed      = "failed"
)

// A Report is the agent's state at one moment.
type Report struct {
	Version   string     `json:"version"`
	Ready     bool       `json:"ready"`
	Problems  []string   `json:"problems"`
	Node      string     `json:"node"`
	MAC       string     `json:"mac"`
	Address   netip.Addr `json:"address"`
	MTU       int        `json:"mtu"`
	Ranges    []Range    `json:"ranges"`
	Peers     []Peer     `json:"peers"`
	StalePods []StalePod `json:"stalePods"`
	Policy    Policy     `json:"policy"`
}

// A Range is the pod range of one family, and this node's part of it.
type Range struct {
	CIDR      netip.Prefix   `json:"cidr"`
	Gateway   netip.Addr     `json:"gateway"`
	Blocks    []netip.Prefix `json:"blocks"`
	Used      int            `json:"used"`
	Free      int            `json:"free"`
	Unclaimed uint64         `json:"unclaimedBlocks"`
	Exhausted bool           `json:"exhausted"` // the node needs a block, and none is left
}

// A Peer is another node, and the connection to it.
type Peer struct {
	Node    string         `json:"node"`
	MAC     string         `json:"mac"`
	Address netip.AddrPort `json:"address"`
	Blocks  []netip.Prefix `json:"blocks"`
	State   string         `json:"state"`
	Cause   string         `json:"cause,omitempty"`
}

// A StalePod runs here, and will not reach the whole cluster until it is restarted.
type StalePod struct {
	Pod     string     `json:"pod"` // namespace/name, or "" if it is no Pod that the agent knows
	Address netip.Addr `json:"address"`
	Cause   string     `json:"cause"`
}

// Policy is the state of NetworkPolicy on the node.
type Policy struct {
	Enabled bool `json:"enabled"`
	Cluster int  `json:"inCluster"`
	Local   int  `json:"onThisNode"`
	// Held lists the host veths that pass no packets yet, and why.
	Held []string `json:"held"`
}

// An Explanation says what NetworkPolicy does with a connection.
type Explanation struct {
	Allowed  bool    `json:"allowed"`
	From     string  `json:"from"`
	To       string  `json:"to"`
	Port     int     `json:"port"`
	Protocol string  `json:"protocol"`
	Egress   Verdict `json:"egress"`
	Ingress  Verdict `json:"ingress"`
}

// A Verdict is one direction of an explanation.
type Verdict struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
	// Policies are those that allow the connection or, if it is denied, all that isolate the pod.
	Policies []string `json:"policies"`
}

// Lines puts the explanation in words.
func (e Explanation) Lines() []string {
	line := func(direction string, v Verdict) string {
		text := fmt.Sprintf("%-8s %s: %s", direction, verdictWord(v.Allowed), v.Reason)
		if len(v.Policies) > 0 {
			text += " in " + strings.Join(v.Policies, ", ")
		}
		return text
	}
	return []string{
		fmt.Sprintf("%s: %s -> %s, port %d/%s", verdictWord(e.Allowed), e.From, e.To, e.Port, e.Protocol),
		"  " + line("egress", e.Egress), "  " + line("ingress", e.Ingress),
	}
}

func verdictWord(allowed bool) string {
	if allowed {
		return "allowed"
	}
	return "denied"
}
