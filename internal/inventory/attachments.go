package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/ipam"
	"weave-cni/netutil"
)

// The states of an attachment.
const (
	Attached = "attached"
	Lent     = "lent"     // weave-ipam gave the addresses to another plugin
	Detached = "detached" // its namespace is there, but its link is not
	Leaked   = "leaked"   // its namespace is gone, but its lease is not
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
}

// Key is how the store knows the attachment.
func (a Attachment) Key() ipam.Attachment {
	return ipam.Attachment{Network: a.Network, ContainerID: a.Container, IfName: a.Interface}
}

// Attachments lists those of all networks, in order of address. With an error it still returns what it could read.
func (inv *Inventory) Attachments() ([]Attachment, error) {
	ports, err := inv.Node.Ports()
	all := []Attachment{}
	for _, p := range ports {
		all = append(all, Attachment{
			Network: p.Label.Network, Container: p.Label.ContainerID, Interface: p.Label.IfName,
			Addresses: append([]netip.Addr{}, p.Addrs()...), MAC: p.PodMAC().String(), HostLink: p.Name, State: Attached,
		})
	}
	for _, dir := range inv.DataDirs() {
		err = errors.Join(err, inv.WithStore(dir, func(store *ipam.Store) error {
			leases, err := store.Leases()
			for _, lease := range leases {
				a := inv.describe(lease, dir)
				if i := slices.IndexFunc(all[:len(ports)], func(p Attachment) bool { return p.Key() == lease.Attachment }); i < 0 {
					all = append(all, a)
				} else if a.State == Attached {
					if a.MAC == "" {
						a.MAC = all[i].MAC
					}
					all[i] = a
				}
			}
			return err
		}))
	}
	slices.SortStableFunc(all, func(a, b Attachment) int { return slices.CompareFunc(a.Addresses, b.Addresses, netip.Addr.Compare) })
	return all, err
}

func (inv *Inventory) describe(lease ipam.Lease, dataDir string) Attachment {
	a := Attachment{
		Network: lease.Network, Container: lease.ContainerID, Pod: lease.Pod, Interface: lease.IfName,
		Addresses: lease.Addrs, HostLink: lease.Link.Name, DataDir: dataDir,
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
