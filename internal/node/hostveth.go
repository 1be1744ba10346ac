package node

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/failpoint"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// teardownTimeout is the total time that one call waits for the kernel to remove the links of deleted namespaces.
const teardownTimeout = 2 * time.Second

// A HostVeth is the host's end of a pod's veth pair.
type HostVeth struct {
	netutil.Link
	Label Label
}

// Addrs returns the addresses of the veth's pod, from its alternative names.
func (veth HostVeth) Addrs() []netip.Addr {
	var addrs []netip.Addr
	for _, name := range veth.AltNames {
		if addr, ok := guardedAddress(veth.Label.Bridge, name); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// PodMAC returns the MAC that the pod was given, or nil.
func (veth HostVeth) PodMAC() net.HardwareAddr {
	for _, name := range veth.AltNames {
		if digits, ok := strings.CutPrefix(name, macGuard(veth.Label.Bridge, nil)); ok {
			mac, _ := hex.DecodeString(digits)
			return mac
		}
	}
	return nil
}

// LeaseLink returns the reference to the host veth that a lease stores.
func (n *Node) LeaseLink(veth HostVeth) ipam.Link {
	return ipam.Link{Name: veth.Name, Index: veth.Index, Namespace: n.ID()}
}

// HostVeths lists the labelled host veths of all networks.
func (n *Node) HostVeths() ([]HostVeth, error) {
	failpoint.Step("veth.list")
	links, err := n.Links()
	return HostVethsAmong(links), err
}

// HostVethsAmong returns the links that are labelled host veths.
func HostVethsAmong(links []netutil.Link) (veths []HostVeth) {
	for _, link := range links {
		if label, ok := parseLabel(link.Alias); ok && link.Kind == "veth" {
			veths = append(veths, HostVeth{link, label})
		}
	}
	return veths
}

// FindHostVeth returns the attachment's host veth. The error wraps [netutil.ErrNoLink] if
// there is none, or if an unrelated link has its name.
func (n *Node) FindHostVeth(a ipam.Attachment) (HostVeth, error) {
	failpoint.Step("veth.find")
	link, err := n.Link(hostVethName(a))
	if err != nil {
		return HostVeth{}, err
	}
	label, _ := parseLabel(link.Alias)
	if label.Attachment() != a && !bytes.Equal(link.MAC, hostVethMAC(a)) {
		return HostVeth{}, fmt.Errorf("link %q belongs to someone else: %w", link.Name, netutil.ErrNoLink)
	}
	return HostVeth{link, label}, nil
}

// CreateHostVeth creates the attachment's veth pair, down and on no bridge, and returns both ends.
func (n *Node) CreateHostVeth(a ipam.Attachment, sandbox *netutil.Namespace, mtu int) (HostVeth, netutil.Link, error) {
	veth := netutil.Veth{Name: hostVethName(a), MAC: hostVethMAC(a), MTU: mtu, PeerName: a.IfName, PeerIn: sandbox}
	failpoint.Step("veth.create")
	link, peer, err := n.AddVeth(veth)
	if errors.Is(err, fs.ErrExist) {
		if err = n.explainNameConflict(a, sandbox); err == nil {
			link, peer, err = n.AddVeth(veth)
		}
	}
	return HostVeth{Link: link}, peer, err
}

// explainNameConflict says which name of the pair is taken, or returns nil if both are free by now.
func (n *Node) explainNameConflict(a ipam.Attachment, sandbox *netutil.Namespace) error {
	if _, err := sandbox.Link(a.IfName); err == nil {
		return fmt.Errorf("the name %q is %w in the container; delete that interface first, or choose another CNI_IFNAME",
			a.IfName, ipam.ErrInUse)
	}
	link, err := n.Link(hostVethName(a))
	label, _ := parseLabel(link.Alias)
	if err == nil && label.ContainerID != a.ContainerID && !bytes.Equal(link.MAC, hostVethMAC(a)) {
		return fmt.Errorf("the host link name %q is %w by something else; create the container again, with a new ID",
			link.Name, ipam.ErrInUse)
	}
	if err == nil {
		err = n.awaitRemoval(link) // the container's previous namespace may be being torn down
	}
	if err == nil {
		return fmt.Errorf("%s is %w in another network namespace; delete it first", a, ipam.ErrInUse)
	}
	if errors.Is(err, netutil.ErrNoLink) {
		return nil
	}
	return err
}

// awaitRemovalIfDying calls awaitRemoval if the namespace of the link's peer is being torn down.
func (n *Node) awaitRemovalIfDying(link netutil.Link) error {
	if !n.PeerDying(link) {
		return nil
	}
	return n.awaitRemoval(link)
}

// awaitRemoval fails with [netutil.ErrNoLink] once the link is gone, and returns nil if it stays.
func (n *Node) awaitRemoval(link netutil.Link) error {
	if n.teardownDeadline.IsZero() {
		n.teardownDeadline = time.Now().Add(teardownTimeout)
	}
	_, err := poll(n.teardownDeadline, func() (bool, error) {
		_, err := n.LinkAt(link.Index)
		return false, err
	})
	return err
}

// SetLabel writes the host veth's label.
func (n *Node) SetLabel(veth *HostVeth, label Label) error {
	failpoint.Step("veth.label")
	veth.Label = label
	return n.SetAlias(veth.Link, label.String())
}

// Adopt makes another network's host veth one of ours. The label comes last, so one that has it lacks nothing.
func (n *Node) Adopt(link netutil.Link, label Label, addrs []netip.Addr) error {
	names := []string{hostVethName(label.Attachment())} // by which DEL finds it
	for _, addr := range addrs {
		names = append(names, addressGuard(label.Bridge, addr))
	}
	for _, name := range names {
		if slices.Contains(link.AltNames, name) {
			continue
		}
		if err := n.AddAltName(link, name); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	label.Adopted = true
	return n.SetAlias(link, label.String())
}

// GuardAddress gives the host veth an alternative name made from the bridge and addr. Link names
// are unique, so no other pod can take addr. The error wraps [ipam.ErrInUse] if another pod has it.
func (n *Node) GuardAddress(veth HostVeth, addr netip.Addr) error {
	return n.guard(veth, addressGuard(veth.Label.Bridge, addr), "address "+addr.String())
}

// GuardMAC is like GuardAddress, for the pod's MAC.
func (n *Node) GuardMAC(veth HostVeth, mac net.HardwareAddr) error {
	return n.guard(veth, macGuard(veth.Label.Bridge, mac), "MAC "+mac.String())
}

func (n *Node) guard(veth HostVeth, name, what string) error {
	failpoint.Step("veth.guard")
	err := n.AddAltName(veth.Link, name)
	if errors.Is(err, fs.ErrExist) {
		holder, lookupErr := n.Link(name)
		if lookupErr == nil {
			lookupErr = n.awaitRemovalIfDying(holder)
		}
		if lookupErr == nil {
			return fmt.Errorf("%s is %w by %s", what, ipam.ErrInUse, describeHolder(holder))
		}
		err = n.AddAltName(veth.Link, name) // the holder is gone by now
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s is %w by another container", what, ipam.ErrInUse)
		}
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // Linux has no alternative names before 5.5, so only the store prevents duplicates
	}
	return err
}

func describeHolder(link netutil.Link) string {
	if label, ok := parseLabel(link.Alias); ok {
		return label.Attachment().String()
	}
	return fmt.Sprintf("link %q", link.Name)
}

// RemoveHostVeth deletes the host veth, and with it the pod's interface and the alternative names.
func (n *Node) RemoveHostVeth(veth HostVeth) error {
	failpoint.Step("veth.remove")
	return n.DeleteLink(veth.Link)
}
