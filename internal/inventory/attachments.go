package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/failpoint"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// The states of an attachment.
const (
	Attached = "attached"
	Lent     = "lent"     // weave-ipam gave the addresses to another plugin
	Detached = "detached" // its namespace is there, but its link is not
	Leaked   = "leaked"   // its namespace is gone, but its lease is not

	ended = "ended" // while it was being listed
)

// Together far longer than an ADD or DEL takes on a busy node.
const (
	settleLooks = 10
	settlePause = 100 * time.Millisecond
)

// An Attachment is one interface of one container, as its port and its lease describe it.
type Attachment struct {
	Network   string       `json:"network"`
	Container string       `json:"container"`
	Pod       string       `json:"pod"`
	Interface string       `json:"interface"`
	Addresses []netip.Addr `json:"addresses"`
	MAC       string       `json:"mac"`
	HostLink  string       `json:"hostLink"`
	State     string       `json:"state"`

	Fault   string `json:"-"` // of the interface inside its namespace
	DataDir string `json:"-"` // of its lease, if we keep one

	linkIndex int
}

func (a Attachment) broken() bool {
	return a.State == Detached || a.State == Leaked || (a.State == Attached && a.Fault != "")
}

// Key is how the store knows the attachment.
func (a Attachment) Key() ipam.Attachment {
	return ipam.Attachment{Network: a.Network, ContainerID: a.Container, IfName: a.Interface}
}

// Attachments lists those of all networks, in order of address. With an error it still returns what it could read.
func (inv *Inventory) Attachments() ([]Attachment, error) {
	ports, err := inv.Node.HostVeths()
	all := []Attachment{}
	for _, p := range ports {
		all = append(all, Attachment{
			Network: p.Label.Network, Container: p.Label.ContainerID, Interface: p.Label.IfName,
			Addresses: append([]netip.Addr{}, p.Addrs()...), MAC: p.PodMAC().String(), HostLink: p.Name, State: Attached,
			linkIndex: p.Index,
		})
	}
	for _, dir := range inv.DataDirs() {
		err = errors.Join(err, inv.WithStore(dir, func(store *ipam.Store) error {
			leased, err := inv.leased(store, dir)
			for _, a := range leased {
				i := slices.IndexFunc(all[:len(ports)], func(p Attachment) bool { return p.Key() == a.Key() })
				switch {
				case i < 0:
					all = append(all, a)
				case a.State == Attached || a.linkIndex == all[i].linkIndex: // the port may have gone since it was listed
					a.MAC = cmp.Or(a.MAC, all[i].MAC)
					all[i] = a
				}
			}
			return err
		}))
	}
	all = slices.DeleteFunc(all, func(a Attachment) bool { return a.State == ended })
	slices.SortStableFunc(all, func(a, b Attachment) int { return slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare) })
	return all, err
}

// leased describes a store's leases. Half way through its ADD or DEL an attachment
// looks broken, so one that does is given time to settle.
func (inv *Inventory) leased(store *ipam.Store, dataDir string) ([]Attachment, error) {
	leases, err := store.Leases()
	all := make([]Attachment, len(leases))
	for i, lease := range leases {
		all[i] = inv.describe(lease, dataDir)
	}
	for range settleLooks {
		if !slices.ContainsFunc(all, Attachment.broken) {
			break
		}
		failpoint.Step("inventory.settle")
		time.Sleep(settlePause)
		for i, a := range all {
			if !a.broken() {
				continue
			}
			if lease, err := store.Lookup(a.Key()); err == nil {
				all[i] = inv.describe(lease, dataDir)
			} else if errors.Is(err, ipam.ErrNoLease) {
				all[i].State = ended
			}
		}
	}
	return all, err
}

func (inv *Inventory) describe(lease ipam.Lease, dataDir string) Attachment {
	a := Attachment{
		Network: lease.Network, Container: lease.ContainerID, Pod: lease.Pod, Interface: lease.IfName,
		Addresses: lease.Addrs, HostLink: lease.Link.Name, DataDir: dataDir, linkIndex: lease.Link.Index,
	}
	sandbox, err := inv.Node.Open(lease.Sandbox)
	hasSandbox := err == nil
	if hasSandbox {
		defer sandbox.Close()
		a.lookInside(sandbox)
	}
	switch state, _ := inv.Node.LinkState(lease.Link); {
	case a.HostLink == "" && hasSandbox:
		a.State = Lent
	case a.HostLink != "" && state != ipam.LinkGone:
		a.State = Attached
	case hasSandbox:
		a.State = Detached
	default:
		a.State = Leaked
	}
	return a
}

func (a *Attachment) lookInside(sandbox *netutil.Namespace) {
	link, err := sandbox.Link(a.Interface)
	if err != nil {
		return
	}
	a.MAC = link.MAC.String() // a later plugin may have changed it
	held, err := sandbox.Addresses(link)
	for _, addr := range a.Addresses {
		if err == nil && !slices.ContainsFunc(held, func(p netip.Prefix) bool { return p.Addr() == addr }) {
			a.Fault = fmt.Sprintf("%s lacks its address %s", a.Interface, addr)
		}
	}
	if !link.Up {
		a.Fault = a.Interface + " is down"
	}
}
