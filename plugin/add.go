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

// maxAddressConflicts limits how often an ADD starts again because another pod turns out to have its address.
const maxAddressConflicts = 16

// An addition is one ADD of weave-net.
type addition struct {
	*call
	netConfig
	bridgeOptions
	allocator  allocator
	requested  requested
	previous   result       // from prevResult
	avoid      []netip.Addr // the store offered these, but a running pod has them, or they cannot be admitted
	unadmitted error        // why the last attempt could not be admitted

	bridge     netutil.Link
	veth       node.HostVeth
	pod        node.Pod
	leased     bool
	allocation allocation
	needs      node.Needs
}

func netAdd(c *call) (err error) {
	go warmUp()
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
		conflicts := len(a.avoid)
		err := a.attach()
		if err == nil {
			return nil
		}
		if undoErr := a.undo(); undoErr != nil {
			return fmt.Errorf("%w; and cleaning up failed, so run DEL: %w", err, undoErr)
		}
		if a.unadmitted != nil && errors.Is(err, ipam.ErrFull) {
			return a.unadmitted
		}
		if len(a.avoid) == conflicts || len(a.avoid) > maxAddressConflicts {
			return err
		}
	}
}

// attach runs the steps that can fail for this pod alone before those that change what
// all pods share. So undo has only to delete the veth and release the lease.
func (a *addition) attach() error {
	for _, step := range []func() error{
		a.createVeth, // before the lease, so that a lease without a veth is known to be dead
		a.guardMAC,
		a.takeLease,
		a.pickMAC,
		a.useDelegateGateways,
		a.guardAddresses,
		a.configurePod,
		a.addRoutes,
		a.prepareNode,
		a.connect,
		a.admit,
		a.announce,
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
	if a.bridgeOptions, err = parseSiblingKeys(a.document); err != nil {
		return err
	}
	if a.requested, err = parseRequested(a.document, a.getenv("CNI_ARGS"), true); err != nil {
		return err
	}
	a.previous = parseResult(a.document.get("prevResult").object())
	if a.allocator, err = a.call.allocator(a.Bridge); err != nil {
		return err
	}
	if err := a.allocator.configure(a.requested); err != nil {
		return err
	}
	return a.allocator.fillSegment(&a.Segment)
}

// plan works out the MTU and what the node lacks. It changes nothing.
func (a *addition) plan() (err error) {
	if a.bridge, err = a.node.FindBridge(a.Bridge); err != nil {
		return err
	}
	if a.requested.mac != nil && bytes.Equal(a.requested.mac, a.bridge.MAC) {
		return fmt.Errorf("MAC %s is %w by the bridge %q", a.requested.mac, ipam.ErrInUse, a.Bridge)
	}
	if a.mtu, err = a.node.PodMTU(a.mtu, a.bridge); err != nil {
		return err
	}
	if err := a.allocator.avoidForeignPods(a.bridge); err != nil {
		return err
	}
	a.needs, err = a.node.Assess(a.Segment, a.bridge, a.mtu)
	return err
}

func (a *addition) label() node.Label {
	label := node.Label{Segment: a.Segment, ContainerID: a.attachment.ContainerID, IfName: a.attachment.IfName, PickedMAC: a.picksMAC()}
	label.Store, label.Gateways = a.allocator.storeTag(), a.allocation.gateways(a.IsGateway)
	return label
}

func (a *addition) createVeth() (err error) {
	if a.veth, a.pod.Interface, err = a.node.CreateHostVeth(a.attachment, a.pod.Namespace, a.mtu); err != nil {
		return err
	}
	return a.node.SetLabel(&a.veth, a.label())
}

func (a *addition) takeLease() (err error) {
	if a.allocator.delegated() && !a.IsGateway && a.bridge.Up {
		// Connect early: the bridge leads to an outside network, which an IPAM plugin such as dhcp must reach.
		if err := errors.Join(a.pod.SetUp(a.pod.Interface), a.node.Connect(a.veth, a.pod, a.bridge)); err != nil {
			return err
		}
	}
	a.allocation, err = a.allocator.acquire(a.node.LeaseLink(a.veth), a.avoid)
	a.leased = len(a.allocation.addresses) > 0 || a.allocator.delegated() // CNI requires a DEL even after a failed ADD
	return err
}

// useDelegateGateways takes the gateways from another IPAM plugin's result, and assesses the node again with them.
func (a *addition) useDelegateGateways() (err error) {
	if len(a.Gateways) > 0 {
		return nil
	}
	if a.IsGateway {
		for i := range a.allocation.addresses {
			if err := a.allocation.addresses[i].ensureGateway(); err != nil {
				return err
			}
		}
	}
	a.Gateways = a.allocation.gateways(a.IsGateway)
	a.needs, err = a.node.Assess(a.Segment, a.bridge, a.mtu)
	return err
}

// ensureGateway checks that the bridge can hold the gateway, which defaults to the subnet's first address.
func (a *address) ensureGateway() error {
	if !a.gateway.IsValid() {
		a.gateway = a.prefix.Masked().Addr().Next()
	}
	if !a.prefix.Contains(a.gateway) || a.gateway == a.prefix.Addr() {
		return errorf(types.ErrInvalidNetworkConfig,
			`isGateway true: the bridge cannot be the gateway %s of the address %s; name another gateway, or set "isGateway": false`,
			a.gateway, a.prefix)
	}
	return nil
}

func (a *addition) guardAddresses() error {
	if err := a.node.SetLabel(&a.veth, a.label()); err != nil { // the label now includes the gateways
		return err
	}
	for _, addr := range a.allocation.addrs() {
		if a.allocator.delegated() && a.node.HasAddress(addr) {
			return fmt.Errorf("address %s is %w by this host; take it out of the IPAM plugin's range", addr, ipam.ErrInUse)
		}
		err := a.node.GuardAddress(a.veth, addr)
		if !a.allocator.delegated() && errors.Is(err, ipam.ErrInUse) && !slices.Contains(a.requested.addrs, addr) {
			a.avoid = append(a.avoid, addr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *addition) configurePod() error { return a.pod.Configure(a.allocation.prefixes(), a.Segment) }

// addRoutes adds the pod's routes, and keeps in the allocation only those that it added.
func (a *addition) addRoutes() error {
	for _, address := range a.allocation.addresses {
		for _, r := range address.ownRoutes() {
			r.Link = a.pod.Interface.Index
			if err := a.pod.AddRoute(r); err != nil && !errors.Is(err, fs.ErrExist) { // two addresses may share a gateway
				return err
			}
		}
	}
	planned := planRoutes(a.allocation, a.document.get("ipam").object().get("routes").present(), a.isDefaultGateway)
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
	if a.bridge, err = a.node.Prepare(a.needs); err != nil || !a.promiscuous {
		return err
	}
	return a.node.SetPromiscuous(a.bridge)
}

func (a *addition) connect() error {
	if err := a.node.Connect(a.veth, a.pod, a.bridge); err != nil {
		return err
	}
	return a.node.Activate(a.veth, a.pod, a.bridge, a.allocation.prefixes())
}

func (a *addition) printResult() error {
	if !a.dns.IsEmpty() {
		a.allocation.dns = a.dns
	}
	failpoint.Step("result")
	r := a.previous.extend(a.allocation, a.netns, a.bridge, a.veth.Link, a.pod.Interface)
	return a.print(r.inVersion(a.cniVersion))
}

// undo deletes the veth, and only then releases its addresses.
func (a *addition) undo() error {
	if a.veth.Index != 0 {
		if err := a.node.RemoveHostVeth(a.veth); err != nil {
			return err
		}
	}
	if a.leased {
		if err := a.allocator.release(); err != nil {
			warn(fmt.Errorf("release the addresses of a failed ADD: %w", err))
		}
	}
	a.veth, a.allocation, a.leased = node.HostVeth{}, allocation{}, false
	return nil
}
