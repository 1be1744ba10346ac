package ipam

import (
	"errors"
	"fmt"
	"net/netip"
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
	Network     string
	ContainerID string
	IfName      string
}

// String names the attachment for an operator.
func (a Attachment) String() string {
	return fmt.Sprintf("interface %q of container %q on network %q", a.IfName, a.ContainerID, a.Network)
}

// A Holder is an attachment, and what is known about it when it takes a lease.
type Holder struct {
	Attachment
	Pod     string // namespace/name, for operators
	PodUID  string // distinguishes the pod from an earlier one with the same name
	Sandbox string // the path of its network namespace, for operators
	// Link, if set, must exist before the lease is taken. The lease then ends with it.
	Link Link
}

// A Link identifies the host's end of a container's interface.
type Link struct {
	Name      string
	Index     int
	Namespace uint64
}

// A Lease is a holder's claim on one address from each pool it asked for.
type Lease struct {
	Holder
	Addrs []netip.Addr
	// Fresh is set by Acquire if none of Addrs has been leased since the boot, so no ARP cache has them.
	Fresh bool
}

// LinkState says whether a lease's link still exists.
type LinkState int

// The states of a link.
const (
	LinkUnknown LinkState = iota // it cannot be seen from here
	LinkAlive
	LinkGone // and cannot come back
)

// A Witness is the store's view of the kernel, which keeps a second copy of every lease that has a link.
type Witness interface {
	// State reports whether the link still exists.
	State(Link) (LinkState, error)
	// Survey returns a snapshot of the leases that existing links carry, and the ranges of those leases.
	Survey() ([]Lease, []Range, error)
}

// A Host is a [Witness] that also knows the host's own addresses. A store with such a witness leases none of them.
type Host interface {
	Witness
	// Holds reports whether the host has the address. Acquire usually asks once for each pool.
	Holds(netip.Addr) bool
	// Addrs lists the host's addresses, for counting.
	Addrs() ([]netip.Addr, error)
}

func (s *Store) hostHolds(addr netip.Addr) bool {
	host, ok := s.witness.(Host)
	return ok && host.Holds(addr)
}

// noWitness is the witness of a store that was given none.
type noWitness struct{}

func (noWitness) State(Link) (LinkState, error)     { return LinkUnknown, nil }
func (noWitness) Survey() ([]Lease, []Range, error) { return nil, nil, nil }
