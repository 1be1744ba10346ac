package node

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strings"
	"time"

	"weave-cni/internal/failpoint"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// teardownPatience bounds, for a whole call, the wait for the kernel to remove the links of dead namespaces.
const teardownPatience = 2 * time.Second

// A HostVeth is the host's end of a pod's veth pair.
type HostVeth struct {
	netutil.Link
	Label Label
}

// Addrs returns the addresses that the port guards for its pod.
func (p HostVeth) Addrs() []netip.Addr {
	var addrs []netip.Addr
	for _, name := range p.AltNames {
		if addr, ok := guardedAddress(p.Label.Bridge, name); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// PodMAC returns the MAC that the pod was given, or nil.
func (p HostVeth) PodMAC() net.HardwareAddr {
	for _, name := range p.AltNames {
		if digits, ok := strings.CutPrefix(name, macGuard(p.Label.Bridge, nil)); ok {
			mac, _ := hex.DecodeString(digits)
			return mac
		}
	}
	return nil
}

// LeaseLink names the port in a lease.
func (n *Node) LeaseLink(p HostVeth) ipam.Link {
	return ipam.Link{Name: p.Name, Index: p.Index, Namespace: n.ID()}
}

// HostVeths lists the labelled ports of all networks.
func (n *Node) HostVeths() ([]HostVeth, error) {
	failpoint.Step("port.list")
	links, err := n.Links()
	return HostVethsAmong(links), err
}

// HostVethsAmong returns the links that are labelled ports.
func HostVethsAmong(links []netutil.Link) (ports []HostVeth) {
	for _, link := range links {
		if label, ok := parseLabel(link.Alias); ok && link.Kind == "veth" {
			ports = append(ports, HostVeth{link, label})
		}
	}
	return ports
}

// FindHostVeth returns the attachment's port. The error wraps [netutil.ErrNoLink] if
// there is none, or if another's link has its name.
func (n *Node) FindHostVeth(a ipam.Attachment) (HostVeth, error) {
	failpoint.Step("port.find")
	link, err := n.Link(portName(a))
	if err != nil {
		return HostVeth{}, err
	}
	label, _ := parseLabel(link.Alias)
	if label.Attachment() != a && !bytes.Equal(link.MAC, portMAC(a)) {
		return HostVeth{}, fmt.Errorf("link %q belongs to someone else: %w", link.Name, netutil.ErrNoLink)
	}
	return HostVeth{link, label}, nil
}

// CreateHostVeth makes the attachment's veth pair, down and on no bridge, and returns both ends.
func (n *Node) CreateHostVeth(a ipam.Attachment, sandbox *netutil.Namespace, mtu int) (HostVeth, netutil.Link, error) {
	veth := netutil.Veth{Name: portName(a), MAC: portMAC(a), MTU: mtu, PeerName: a.IfName, PeerIn: sandbox}
	failpoint.Step("port.create")
	link, peer, err := n.AddVeth(veth)
	if errors.Is(err, fs.ErrExist) {
		if err = n.explainClash(a, sandbox); err == nil {
			link, peer, err = n.AddVeth(veth)
		}
	}
	return HostVeth{Link: link}, peer, err
}

// explainClash says which name of the pair is taken, or returns nil if it is free again.
func (n *Node) explainClash(a ipam.Attachment, sandbox *netutil.Namespace) error {
	if _, err := sandbox.Link(a.IfName); err == nil {
		return fmt.Errorf("the name %q is %w in the container; delete that interface first, or choose another CNI_IFNAME",
			a.IfName, ipam.ErrInUse)
	}
	link, err := n.Link(portName(a))
	label, _ := parseLabel(link.Alias)
	if err == nil && label.ContainerID != a.ContainerID && !bytes.Equal(link.MAC, portMAC(a)) {
		return fmt.Errorf("the host link name %q is %w by something else; create the container again, with a new ID", link.Name, ipam.ErrInUse)
	}
	if err == nil {
		err = n.awaitRemoval(link) // its earlier namespace may have been deleted this very moment
	}
	if err == nil {
		return fmt.Errorf("%s is %w in another network namespace; delete it first", a, ipam.ErrInUse)
	}
	if errors.Is(err, netutil.ErrNoLink) {
		return nil
	}
	return err
}

// outlast is awaitRemoval for a link whose pod's namespace is being torn down, and returns at once for any other.
func (n *Node) outlast(link netutil.Link) error {
	if !n.PeerDying(link) {
		return nil
	}
	return n.awaitRemoval(link)
}

// awaitRemoval fails with [netutil.ErrNoLink] once the link is gone, and returns nil if it stays.
func (n *Node) awaitRemoval(link netutil.Link) error {
	if n.teardownDeadline.IsZero() {
		n.teardownDeadline = time.Now().Add(teardownPatience)
	}
	_, err := await(n.teardownDeadline, func() (bool, error) {
		_, err := n.LinkAt(link.Index)
		return false, err
	})
	return err
}

// SetLabel writes the port's label.
func (n *Node) SetLabel(p *HostVeth, label Label) error {
	failpoint.Step("port.label")
	p.Label = label
	return n.SetAlias(p.Link, label.String())
}

// GuardAddress has the kernel refuse addr to every other port of the bridge, for
// as long as this one exists. The error wraps [ipam.ErrInUse] if another has it.
func (n *Node) GuardAddress(p HostVeth, addr netip.Addr) error {
	return n.guard(p, addressGuard(p.Label.Bridge, addr), "address "+addr.String())
}

// GuardMAC is like GuardAddress, for the pod's MAC.
func (n *Node) GuardMAC(p HostVeth, mac net.HardwareAddr) error {
	return n.guard(p, macGuard(p.Label.Bridge, mac), "MAC "+mac.String())
}

func (n *Node) guard(p HostVeth, name, what string) error {
	failpoint.Step("port.guard")
	err := n.AddAltName(p.Link, name)
	if errors.Is(err, fs.ErrExist) {
		holder, lookupErr := n.Link(name)
		if lookupErr == nil {
			lookupErr = n.outlast(holder)
		}
		if lookupErr == nil {
			return fmt.Errorf("%s is %w by %s", what, ipam.ErrInUse, describe(holder))
		}
		if err = n.AddAltName(p.Link, name); errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s is %w by another container", what, ipam.ErrInUse)
		}
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // before Linux 5.5 the store is the only guard
	}
	return err
}

func describe(link netutil.Link) string {
	if label, ok := parseLabel(link.Alias); ok {
		return label.Attachment().String()
	}
	return fmt.Sprintf("link %q", link.Name)
}

// RemoveHostVeth deletes the port, and with it the pod's interface and the guards.
func (n *Node) RemoveHostVeth(p HostVeth) error {
	failpoint.Step("port.remove")
	return n.DeleteLink(p.Link)
}
