package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/failpoint"
	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// maxDuplicates bounds the fresh starts of an ADD to which the kernel refuses its address.
const maxDuplicates = 16

// An addition is one ADD of weave-net.
type addition struct {
	*call
	netConfig
	allocator allocator
	wishes    wishes
	previous  result
	avoid     []netip.Addr // offered by the store, but live

	bridge     netutil.Link
	port       node.HostVeth
	pod        node.Pod
	leased     bool
	allocation allocation
	needs      node.Needs
}

func netAdd(c *call) (err error) {
	a := &addition{call: c}
	if err := a.parse(); err != nil {
		return err
	}
	if a.pod.Namespace, err = c.openSandbox(); err != nil {
		return err
	}
	defer a.pod.Close()
	if err := a.plan(); err != nil {
		return err
	}
	for {
		duplicates := len(a.avoid)
		if err = a.attach(); err == nil {
			return nil
		}
		if undoErr := a.undo(); undoErr != nil {
			return fmt.Errorf("%w; and cleaning up failed, so run DEL: %w", err, undoErr)
		}
		if len(a.avoid) == duplicates || len(a.avoid) > maxDuplicates {
			return err
		}
	}
}

// attach does all that can fail for this pod's own reasons before it touches what
// pods share, so that undo has only the link and the lease to take back.
func (a *addition) attach() error {
	for _, step := range []func() error{
		a.createLink, // before the lease, so that a lease without a link is dead
		a.takeLease,
		a.assessNode,
		a.guardAddresses,
		a.configurePod,
		a.addRoutes,
		a.prepareNode,
		a.connect,
		a.printResult,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (a *addition) parse() (err error) {
	if a.netConfig, err = parseNetConfig(a.document, a.network); err != nil {
		return err
	}
	if a.wishes, err = parseWishes(a.document, a.getenv("CNI_ARGS")); err != nil {
		return err
	}
	a.previous = parseResult(a.document.get("prevResult").object())
	if a.allocator, err = a.call.allocator(a.Bridge); err != nil {
		return err
	}
	if err := a.allocator.configure(a.wishes); err != nil {
		return err
	}
	return a.allocator.describeNode(&a.Segment)
}

// plan looks at the node. It changes nothing.
func (a *addition) plan() (err error) {
	if a.bridge, err = a.node.FindBridge(a.Bridge); err != nil {
		return err
	}
	if a.wishes.mac != nil && bytes.Equal(a.wishes.mac, a.bridge.MAC) {
		return fmt.Errorf("MAC %s is %w by the bridge %q", a.wishes.mac, ipam.ErrInUse, a.Bridge)
	}
	if a.mtu == 0 {
		if a.mtu, err = a.node.DefaultMTU(a.bridge); err != nil {
			return err
		}
	}
	a.needs, err = a.node.Assess(a.Segment, a.bridge, a.mtu)
	return err
}

func (a *addition) label() node.Label {
	label := node.Label{Segment: a.Segment, ContainerID: a.attachment.ContainerID, IfName: a.attachment.IfName, Store: a.allocator.tag()}
	label.Gateways = a.allocation.gateways()
	return label
}

func (a *addition) createLink() (err error) {
	if a.port, a.pod.Interface, err = a.node.CreateHostVeth(a.attachment, a.pod.Namespace, a.mtu); err != nil {
		return err
	}
	if err := a.node.SetLabel(&a.port, a.label()); err != nil {
		return err
	}
	if a.wishes.mac != nil {
		a.pod.Interface.MAC = a.wishes.mac
	}
	if err := a.node.GuardMAC(a.port, a.pod.Interface.MAC); err != nil || a.wishes.mac == nil {
		return err
	}
	return a.pod.SetMAC(a.pod.Interface, a.wishes.mac)
}

func (a *addition) takeLease() (err error) {
	if a.allocator.delegated() && !a.IsGateway && a.bridge.Up {
		// The bridge leads to someone else's network, which the plugin may ask (dhcp does).
		if err := errors.Join(a.pod.SetUp(a.pod.Interface), a.node.Connect(a.port, a.pod, a.bridge)); err != nil {
			return err
		}
	}
	a.allocation, err = a.allocator.acquire(a.node.LeaseLink(a.port), a.avoid)
	a.leased = len(a.allocation.addresses) > 0 || a.allocator.delegated() // a plugin that fails is owed a DEL
	return err
}

// assessNode catches up with the gateways, if only the allocator's answer could tell them.
func (a *addition) assessNode() (err error) {
	if len(a.Gateways) > 0 {
		return nil
	}
	for i := range a.allocation.addresses {
		if err := a.allocation.addresses[i].settleGateway(a.IsGateway); err != nil {
			return err
		}
	}
	a.Gateways = a.allocation.gateways()
	a.needs, err = a.node.Assess(a.Segment, a.bridge, a.mtu)
	return err
}

// settleGateway makes sure that there is a gateway for the bridge to be, if it is to be one.
func (a *address) settleGateway(onBridge bool) error {
	if onBridge && !a.gateway.IsValid() {
		a.gateway = a.prefix.Masked().Addr().Next()
	}
	if onBridge && (!a.prefix.Contains(a.gateway) || a.gateway == a.prefix.Addr()) {
		return errorf(types.ErrInvalidNetworkConfig,
			`isGateway true: the bridge cannot be the gateway %s of the address %s; name another gateway, or set "isGateway": false`,
			a.gateway, a.prefix)
	}
	return nil
}

func (a *addition) guardAddresses() error {
	if err := a.node.SetLabel(&a.port, a.label()); err != nil { // now with its gateways
		return err
	}
	for _, addr := range a.allocation.addrs() {
		err := a.node.GuardAddress(a.port, addr)
		if !a.allocator.delegated() && errors.Is(err, ipam.ErrInUse) && !slices.Contains(a.wishes.addrs, addr) {
			a.avoid = append(a.avoid, addr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *addition) configurePod() error { return a.pod.Configure(a.allocation.prefixes(), a.Segment) }

// addRoutes leaves in the allocation the routes that the pod really got.
func (a *addition) addRoutes() error {
	for _, address := range a.allocation.addresses {
		for _, r := range address.blockRoutes() {
			r.Link = a.pod.Interface.Index
			if err := a.pod.AddRoute(r); err != nil {
				return err
			}
		}
	}
	planned := planRoutes(a.allocation, a.document.get("ipam").object().get("routes").present())
	a.allocation.routes = nil
	for _, r := range planned {
		if r.implied && a.pod.HasDefaultRoute(r.Dst.Addr().Is6()) {
			continue
		}
		r.Link = a.pod.Interface.Index
		if err := a.pod.AddRoute(r.Route); err != nil && !errors.Is(err, fs.ErrExist) {
			return errorf(types.ErrInvalidNetworkConfig, "ipam.routes: %w; a route's gw must be on the container's subnet", err)
		}
		a.allocation.routes = append(a.allocation.routes, r)
	}
	return nil
}

func (a *addition) prepareNode() (err error) {
	a.bridge, err = a.node.Prepare(a.needs)
	return err
}

func (a *addition) connect() (err error) {
	if err := a.node.Connect(a.port, a.pod, a.bridge); err != nil {
		return err
	}
	if err := a.node.Activate(a.port, a.pod, a.bridge, a.allocation.addrs()); err != nil {
		return err
	}
	if a.allocation.fresh && a.IsGateway {
		return nil // no neighbour can have an older MAC for them, and a broadcast costs time for every port
	}
	return a.pod.Announce(a.pod.Interface, slices.ContainsFunc(a.allocation.addrs(), netip.Addr.Is6))
}

func (a *addition) printResult() error {
	if !a.dns.IsEmpty() {
		a.allocation.dns = a.dns
	}
	failpoint.Step("result")
	return a.print(a.previous.extend(a.allocation, a.netns, a.bridge, a.port.Link, a.pod.Interface).inVersion(a.cniVersion))
}

// undo removes the link, and only then frees its addresses.
func (a *addition) undo() error {
	if a.port.Index != 0 {
		if err := a.node.RemoveHostVeth(a.port); err != nil {
			return err
		}
	}
	if a.leased {
		if err := a.allocator.release(); err != nil {
			warn(fmt.Errorf("release the addresses of a failed ADD: %w", err))
		}
	}
	a.port, a.allocation, a.leased = node.HostVeth{}, allocation{}, false
	return nil
}
