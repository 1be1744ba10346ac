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
	Detached = "detached" // the namespace exists, but the veth pair is gone
	Leaked   = "leaked"   // the namespace is gone, but the lease remains

	ended = "ended" // deleted while it was being listed
)

// An attachment that looks broken is checked again for a second, far longer than an ADD or DEL takes on a busy node.
const (
	settleAttempts = 10
	settleInterval = 100 * time.Millisecond
)

// An Attachment is one interface of one container, as its host veth and its lease describe it.
type Attachment struct {
	Network   string       `json:"network"`
	Container string       `json:"container"`
	Pod       string       `json:"pod"`
	Interface string       `json:"interface"`
	Addresses []netip.Addr `json:"addresses"`
	MAC       string       `json:"mac"`
	HostLink  string       `json:"hostLink"`
	State     string       `json:"state"`

	Fault   string `json:"-"` // what is wrong with the interface inside the container
	DataDir string `json:"-"` // where its lease is, or "" if another plugin allocated the addresses

	linkIndex int
}

func (a Attachment) broken() bool {
	return a.State == Detached || a.State == Leaked || (a.State == Attached && a.Fault != "")
}

// Key identifies the attachment in the lease store.
func (a Attachment) Key() ipam.Attachment {
	return ipam.Attachment{Network: a.Network, ContainerID: a.Container, IfName: a.Interface}
}

// Attachments lists the attachments of all networks, in order of address. With an error it still returns what it could read.
func (inv *Inventory) Attachments() ([]Attachment, error) {
	veths, err := inv.Node.HostVeths()
	var linked, leased []Attachment
	for _, v := range veths {
		linked = append(linked, Attachment{
			Network: v.Label.Network, Container: v.Label.ContainerID, Interface: v.Label.IfName,
			Addresses: append([]netip.Addr{}, v.Addrs()...), MAC: v.PodMAC().String(), HostLink: v.Name, State: Attached,
			linkIndex: v.Index,
		})
	}
	for _, dir := range inv.DataDirs() {
		err = errors.Join(err, inv.WithStore(dir, func(store *ipam.Store) error {
			inStore, err := inv.leased(store, dir)
			leased = append(leased, inStore...)
			return err
		}))
	}
	return merge(linked, leased), err
}

// merge makes one list of the attachments that host veths describe and those that leases describe.
func merge(linked, leased []Attachment) []Attachment {
	all := append([]Attachment{}, linked...)
	for _, a := range leased {
		i := slices.IndexFunc(linked, func(other Attachment) bool { return other.Key() == a.Key() })
		switch {
		case i < 0:
			all = append(all, a)
		case a.State == Attached || a.linkIndex == all[i].linkIndex: // the host veth may have gone since it was listed
			a.MAC = cmp.Or(a.MAC, all[i].MAC)
			all[i] = a
		}
	}
	all = slices.DeleteFunc(all, func(a Attachment) bool { return a.State == ended })
	slices.SortStableFunc(all, func(a, b Attachment) int { return slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare) })
	return all
}

// leased returns an attachment for each lease. Half way through its ADD or DEL an attachment
// looks broken, so check such attachments again before reporting them.
func (inv *Inventory) leased(store *ipam.Store, dataDir string) ([]Attachment, error) {
	leases, err := store.Leases()
	all := make([]Attachment, len(leases))
	for i, lease := range leases {
		all[i] = inv.describe(lease, dataDir)
	}
	for range settleAttempts {
		if !slices.ContainsFunc(all, Attachment.broken) {
			break
		}
		failpoint.Step("inventory.settle")
		time.Sleep(settleInterval)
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
		a.readPodInterface(sandbox)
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

func (a *Attachment) readPodInterface(sandbox *netutil.Namespace) {
	link, err := sandbox.Link(a.Interface)
	if err != nil {
		return
	}
	a.MAC = link.MAC.String() // a later plugin may have changed it
	assigned, err := sandbox.Addresses(link)
	for _, addr := range a.Addresses {
		if err == nil && !slices.ContainsFunc(assigned, func(p netip.Prefix) bool { return p.Addr() == addr }) {
			a.Fault = fmt.Sprintf("%s lacks its address %s", a.Interface, addr)
		}
	}
	if !link.Up {
		a.Fault = a.Interface + " is down"
	}
}
