package plugin

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// netCheck names everything that is wrong. It does not compare MACs, MTUs or
// routing tables, which later plugins in the chain are free to change.
func netCheck(c *call) error {
	sandbox, err := c.openSandbox()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	conf, err := parseNetConfig(c.document, c.network)
	if err != nil {
		return err
	}
	want := c.expected()
	allocator, err := c.allocator(conf.Bridge)
	if err != nil {
		return err
	}
	bridge, err := c.node.FindBridge(conf.Bridge)
	if err != nil {
		return err
	}
	conf.Gateways = want.gateways()
	port, portErr := c.checkPort(bridge)
	return checkFailed(c, errors.Join(
		portErr,
		checkPod(sandbox, c.attachment.IfName, port, want),
		c.node.Check(conf.Segment, bridge),
		allocator.check(want.addrs()),
	))
}

func checkFailed(c *call, faults error) error {
	if faults == nil {
		return nil
	}
	return errorf(codeCheckFailed, "%s is not as ADD left it: %w", c.attachment, faults)
}

// expected returns this interface's part of prevResult.
func (c *call) expected() (want allocation) {
	key := c.document.get("prevResult")
	previous := parseResult(key.object())
	index := slices.IndexFunc(previous.interfaces, func(i resultInterface) bool {
		return i.Name == c.attachment.IfName && i.Sandbox != ""
	})
	for _, a := range previous.addresses {
		if a.iface == index {
			want.addresses = append(want.addresses, a)
		}
	}
	if len(want.addresses) == 0 {
		key.invalid("CHECK needs the result of ADD, with the addresses of %q", c.attachment.IfName)
	}
	for _, r := range previous.routes {
		// A result does not say which interface a route is for, but its gateway does.
		ours := !r.Gateway.IsValid() || slices.ContainsFunc(want.addresses, func(a address) bool {
			return a.gateway == r.Gateway || a.prefix.Contains(r.Gateway)
		})
		if ours {
			want.routes = append(want.routes, r)
		}
	}
	return want
}

func (c *call) checkPort(bridge netutil.Link) (node.HostVeth, error) {
	port, err := c.node.FindHostVeth(c.attachment)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
		err = fmt.Errorf("its host link is missing (%w)", err)
	case err != nil:
	case !port.Up:
		err = fmt.Errorf("its host link %q is down", port.Name)
	case port.Master == 0 || port.Master != bridge.Index:
		err = fmt.Errorf("its host link %q is not on the bridge %q", port.Name, bridge.Name)
	}
	return port, err
}

func checkPod(sandbox *netutil.Namespace, ifName string, port node.HostVeth, want allocation) error {
	link, err := sandbox.Link(ifName)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
		return fmt.Errorf("the container's interface %q is missing", ifName)
	case err != nil:
		return err
	case port.Index != 0 && (link.Kind != "veth" || link.Peer != port.Index || port.Peer != link.Index):
		return fmt.Errorf("the container's interface %q is not the peer of %q", ifName, port.Name)
	case !link.Up:
		return fmt.Errorf("the container's interface %q is down", ifName)
	}
	held, addrErr := sandbox.Addresses(link)
	routes, routeErr := sandbox.Routes(func(r netutil.Route) bool { return !r.Refuses })
	if err := errors.Join(addrErr, routeErr); err != nil {
		return err
	}
	return errors.Join(missingFromPod(ifName, want, held, routes)...)
}

func missingFromPod(ifName string, want allocation, held []netip.Prefix, routes []netutil.Route) (faults []error) {
	for _, a := range want.addresses {
		if !slices.Contains(held, a.prefix) {
			faults = append(faults, fmt.Errorf("the container's interface %q lacks the address %s", ifName, a.prefix))
		} else if !a.prefix.IsSingleIP() {
			want.routes = append(want.routes, route{Route: netutil.Route{Dst: a.prefix.Masked()}})
		}
	}
	for _, r := range want.routes {
		found := slices.ContainsFunc(routes, func(has netutil.Route) bool {
			return has.Dst == r.Dst && (!r.Gateway.IsValid() || has.Gateway == r.Gateway)
		})
		if !found {
			faults = append(faults, fmt.Errorf("the container lacks the route %s", r))
		}
	}
	return faults
}
