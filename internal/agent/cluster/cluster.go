// Package cluster is what the agent keeps of Kubernetes' objects: small values that
// are never changed once made, so that any goroutine may read them.
package cluster

import (
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/api"
)

// DefaultPort is WEAVE_PORT's default. It must be the same in all releases.
const DefaultPort = 6783

// A Node is a member of the cluster.
type Node struct {
	Name, UID string
	Created   time.Time
	Addrs     []netip.Addr // its InternalIPs, or if it has none its ExternalIPs
	External  []netip.Addr // its ExternalIPs
	Silent    bool         // its kubelet has stopped reporting
	Tainted   bool         // ordinary pods are not scheduled to it
	Unlisted  bool         // the API no longer has it, but did not say that it was deleted
	Relay     bool         // it is labelled to carry the traffic of others
	Published Published
}

// Published is what an agent writes on its Node: annotations and a condition.
type Published struct {
	Gateways  []netip.Addr
	MTU       int    // the largest pod MTU that its link allows
	ProbePort uint16 // the TCP port at which its gateways answer probes, or 0
	Holding   Holding
	Testimony Testimony
	Condition Condition

	Port       uint16      // WEAVE_PORT, or 0 for the default
	Encryption *Encryption // nil if it has no key
	DirectMAC  MAC         // of the link on which it takes pods' packets with no tunnel; zero if it does not
	Detours    []string    // the peers that it does not reach the short way, in order

	OldAddrs     []netip.Addr // of the pods that another network attached, and the gateways that it keeps for old pods
	Fixed        []FixedAddress
	Pods         *PodSummary // nil if it does not tell
	RangeChanges []RangeChange
	Move         api.Move
}

// The messages of the condition of a node that is up. Each release overwrites the other's.
const (
	UpMessage             = "weave-cni has joined this node to the pods' network"
	firstReleaseUpMessage = "weave-cni has joined this node to the pod network"
)

// IsFirstRelease reports whether the node is known to run that release. After a rollback it leaves what later ones have published.
func (p Published) IsFirstRelease() bool { return p.Condition.Message == firstReleaseUpMessage }

// A MAC is an Ethernet address.
type MAC [6]byte

// A Holding is a node's own word on which blocks it has. It is still there when their objects are lost.
type Holding struct {
	// Serial grows with each change, so that an older holding which a restore of etcd brings back is ignored. It is 0 if there is none.
	Serial int64                           `json:"serial"`
	Blocks map[netip.Prefix][]netip.Prefix `json:"blocks"` // by range
}

// A Testimony names peers that do not answer a node's probes. From it they learn what they cannot find out alone.
type Testimony []Unanswered

// Unanswered is one peer in a [Testimony].
type Unanswered struct {
	Node         string `json:"node"`
	Heard        bool   `json:"heard,omitempty"`        // its own probes arrive
	OthersAnswer bool   `json:"othersAnswer,omitempty"` // so the fault is not the witness's, nor the whole cluster's
}

// About returns what the testimony says of a node, or the zero value.
func (t Testimony) About(node string) Unanswered {
	if i := slices.IndexFunc(t, func(u Unanswered) bool { return u.Node == node }); i >= 0 {
		return t[i]
	}
	return Unanswered{}
}

// A Condition is a Node's NetworkUnavailable condition.
type Condition struct {
	Unavailable     bool
	Reason, Message string
}

// OfFamily returns the first of addrs in one family, or the zero address.
func OfFamily(addrs []netip.Addr, ipv6 bool) netip.Addr {
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is6() == ipv6 }); i >= 0 {
		return addrs[i]
	}
	return netip.Addr{}
}

// RangeOfFamily returns the first of the ranges that is of an address's family, or the zero prefix.
func RangeOfFamily(ranges []netip.Prefix, addr netip.Addr) netip.Prefix {
	if i := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == addr.Is4() }); i >= 0 {
		return ranges[i]
	}
	return netip.Prefix{}
}

// An Order is what the ConfigMap of a move asks for.
type Order struct{ Step, Through, Attempt string }

// A Block is a node's claim on a part of the range.
type Block struct {
	Name, UID   string
	CIDR, Range netip.Prefix
	Node        string
	Created     time.Time
	Revision    uint64 // orders blocks that were created in the same second
	Terminating bool   // it has been deleted, but a finalizer keeps it
	// Vanished means that the claim has no object, and stands all the same until its node makes another.
	Vanished bool
	// Obsolete is the object that has a vanished block's name: an earlier claim, which a restore of etcd has brought back.
	Obsolete *Block
}

// A MalformedBlock is an AddressBlock that no agent would have made. It claims nothing, but its name is taken.
type MalformedBlock struct {
	Name string
	CIDR netip.Prefix // the block that has this name, if any has
}

// Services say where the cluster's Service addresses are, as far as the API tells.
type Services struct {
	Ranges []netip.Prefix
	API    []netip.Addr // the API's Service address, and the one at which this agent reaches it
}

// A Pod is a Kubernetes Pod that has neither succeeded nor failed.
type Pod struct {
	Namespace, Name string
	UID             string // as the runtime knows it: for a static pod, not the mirror Pod's UID
	Node            string
	HostNetwork     bool
	Labels          Labels
	Addrs           []netip.Addr
	Ports           []NamedPort
	OldNetwork      string        // the network whose daemon it is, if a cluster can move from that
	OldPassword     bool          // it is such a daemon, and is given a password
	Fixed           *FixedRequest // nil unless it has the annotation
}

// A FixedRequest is a Pod's annotation that asks for fixed addresses.
type FixedRequest struct {
	Addrs   []netip.Addr // none if it cannot be read
	Created time.Time    // the Pod
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// A Report is what a node says of its Pods' addresses ahead of their status.
type Report struct {
	Node string
	Pods []ReportedPod // in order of UID
}

// A ReportedPod is an entry in a [Report].
type ReportedPod struct {
	UID   string
	Addrs []netip.Addr
}

// A NamedPort is a container's port that has a name.
type NamedPort struct {
	Name     string
	Protocol Protocol
	Number   uint16
}

// A Protocol is an IP protocol's number.
type Protocol uint8

// The protocols that have ports in a policy.
const (
	TCP  Protocol = 6
	UDP  Protocol = 17
	SCTP Protocol = 132
)

// Protocols maps the API's protocol names to their numbers.
var Protocols = map[string]Protocol{"TCP": TCP, "UDP": UDP, "SCTP": SCTP}

// A Namespace has labels for policies to select.
type Namespace struct {
	Name   string
	Labels Labels
}
