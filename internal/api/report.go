package api

import "net/netip"

// The states of a connection.
const (
	Established = "established"
	Pending     = "pending"
	Failed      = "failed"
)

// The kinds of path to a peer.
const (
	PathNone      = "none"
	PathVXLAN     = "vxlan"
	PathDirect    = "direct"
	PathWireGuard = "wireguard"
)

// The words that a peer's Note or Cause starts with, where the doctor knows a remedy.
const (
	WrongPassword = "wrong password"
	NotEncrypted  = "not encrypted"
	NotDirect     = "not direct"
	NoAnswer      = "no answer through the tunnel"
	LargeDropped  = "small packets pass, but large ones are dropped"
)

// AgentProblem is the symptom of a doctor's warning that is one of [Report.Problems].
const AgentProblem = "the agent reports a problem"

// ToPodsOn and a peer's name end the symptom of a doctor's finding about the connection to that peer.
const ToPodsOn = " to pods on "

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
	// Unprobed is how many peers a request with [Request.Probe] has left out. Their state is that of an earlier probe.
	Unprobed int `json:"unprobed,omitempty"`

	Encryption    Encryption `json:"encryption"`
	DirectRouting bool       `json:"directRouting"`
	Move          Move       `json:"migration,omitzero"`
	// Advice is there only for a request with [Request.Probe].
	Advice Advice `json:"advice,omitzero"`
}

// Encryption is its state on the node.
type Encryption struct {
	Mode             string         `json:"mode"`             // required, optional or off
	Userspace        bool           `json:"userspace"`        // wireguard-go runs in the agent, since the kernel has no WireGuard
	PreviousPassword bool           `json:"previousPassword"` // whether it has one
	TrustedSubnets   []netip.Prefix `json:"trustedSubnets"`
}

// Advice is what would work on this cluster, and is not in use.
type Advice struct {
	DirectRouting   []string `json:"directRouting,omitempty"` // some of the peers that it would reach
	AdmissionPolicy bool     `json:"admissionPolicy,omitempty"`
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
	Path    string         `json:"path"`
	Via     string         `json:"via,omitempty"`  // the relay
	Note    string         `json:"note,omitempty"` // why the path is not the one that the settings ask for
	// SuggestedRelay is a node that reaches both this one and a peer that has failed.
	SuggestedRelay string `json:"suggestedRelay,omitempty"`
}

// A StalePod runs here, and will not reach the whole cluster until it is restarted.
type StalePod struct {
	Pod     string     `json:"pod"` // namespace/name, or "" if it is no Pod that the agent knows
	Address netip.Addr `json:"address"`
	Cause   string     `json:"cause"`
}

// StaleMTU is the cause of a [StalePod] that started when the cluster had another MTU.
const StaleMTU = "its MTU is no longer the node's"

// Policy is the state of NetworkPolicy on the node.
type Policy struct {
	Enabled bool `json:"enabled"`
	Cluster int  `json:"inCluster"`
	Local   int  `json:"onThisNode"`
	// Held lists the host veths that pass no packets yet, and why.
	Held []string `json:"held"`
	// Refused lists the policies that are over a limit on this node, and so allow nothing.
	Refused []string `json:"refused,omitempty"`
}
