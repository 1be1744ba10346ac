package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"
)

// Errors that a caller may want to tell apart, with [errors.Is].
var (
	ErrFull       = errors.New("no free address")
	ErrInUse      = errors.New("already in use")
	ErrBadRequest = errors.New("cannot be granted")
	ErrNoLease    = errors.New("no lease")
)

// An Attachment is one interface of one container on one network. It holds at most one lease.
type Attachment struct {
	Network     string `json:"network"`
	ContainerID string `json:"containerID"`
	IfName      string `json:"ifName"`
}

// String names the attachment for an operator.
func (a Attachment) String() string {
	return fmt.Sprintf("interface %q of container %q on network %q", a.IfName, a.ContainerID, a.Network)
}

// valid reports whether the names survive a trip through JSON and into a slot's name.
func (a Attachment) valid() bool {
	return !slices.ContainsFunc([]string{a.Network, a.ContainerID, a.IfName}, func(name string) bool {
		return !utf8.ValidString(name) || strings.ContainsRune(name, 0)
	})
}

// A Holder is an attachment, and what is known about it when it takes a lease.
type Holder struct {
	Attachment
	Pod     string `json:"pod,omitempty"`     // namespace/name, for operators
	Sandbox string `json:"sandbox,omitempty"` // the path of its network namespace, for operators
	// Link, if set, must exist before the lease is taken. The lease then ends with it.
	Link Link `json:"link,omitzero"`
}

// A Link identifies the host's end of a container's interface.
type Link struct {
	Name      string `json:"name"`
	Index     int    `json:"index"`
	Namespace uint64 `json:"namespace"`
}

// A Lease is a holder's claim on one address from each pool it asked for.
type Lease struct {
	Holder
	Addrs []netip.Addr `json:"addrs"`
}

// LinkState is what can be proved about a link.
type LinkState int

// The states of a link.
const (
	LinkUnknown LinkState = iota // it cannot be seen from here
	LinkAlive
	LinkGone // for good
)

// A Witness is the store's view of the kernel, which keeps a second copy of every lease that has a link.
type Witness interface {
	// State reports whether the link still exists.
	State(Link) (LinkState, error)
	// Survey returns the leases that live links bear, and the ranges those came from.
	Survey() ([]Lease, []Range, error)
}

// blind is the witness of a store that was given none.
type blind struct{}

func (blind) State(Link) (LinkState, error)     { return LinkUnknown, nil }
func (blind) Survey() ([]Lease, []Range, error) { return nil, nil, nil }
