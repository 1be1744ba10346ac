package plugin

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// netCheck reports everything that is wrong. It does not compare MACs, MTUs or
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
	want := c.expectedAllocation()
	allocator, err := c.allocator(conf.Bridge)
	if err != nil {
		return err
	}
	bridge, err := c.node.FindBridge(conf.Bridge)
	if err != nil {
		return err
	}
	conf.Gateways = want.gateways(conf.IsGateway)
	veth, vethErr := c.checkHostVeth(bridge)
	return wrapCheckError(c, errors.Join(
		vethErr,
		checkPod(sandbox, c.attachment.IfName, veth, want),
		c.node.Check(conf.Segment, bridge),
		allocator.check(want.addrs()),
	))
}

func wrapCheckError(c *call, problems error) error {
	if problems == nil {
		return nil
	}
	return errorf(codeCheckFailed, "%s is not as ADD left it: %w", c.attachment, problems)
}

// expectedAllocation returns this interface's part of prevResult.
func (c *call) expectedAllocation() (want allocation) {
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
		// A result does not say which interface a route is for, so decide by the route's gateway.
		ours := !r.Gateway.IsValid() || slices.ContainsFunc(want.addresses, func(a address) bool {
			return a.gateway == r.Gateway || a.prefix.Contains(r.Gateway)
		})
		if ours {
			want.routes = append(want.routes, r)
		}
	}
	return want
}

func (c *call) checkHostVeth(bridge netutil.Link) (node.HostVeth, error) {
	veth, err := c.node.FindHostVeth(c.attachment)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
		err = fmt.Errorf("its host link is missing (%w)", err)
	case err != nil:
	case !veth.Up:
		err = fmt.Errorf("its host link %q is down", veth.Name)
	case veth.Master == 0 || veth.Master != bridge.Index:
		err = fmt.Errorf("its host link %q is not on the bridge %q", veth.Name, bridge.Name)
	}
	return veth, err
}

func checkPod(sandbox *netutil.Namespace, ifName string, veth node.HostVeth, want allocation) error {
	link, err := sandbox.Link(ifName)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
		return fmt.Errorf("the container's interface %q is missing", ifName)
	case err != nil:
		return err
	case veth.Index != 0 && (link.Kind != "veth" || link.Peer != veth.Index || veth.Peer != link.Index):
		return fmt.Errorf("the container's interface %q is not the peer of %q", ifName, veth.Name)
	case !link.Up:
		return fmt.Errorf("the container's interface %q is down", ifName)
	}
	assigned, addrErr := sandbox.Addresses(link)
	routes, routeErr := sandbox.Routes(func(r netutil.Route) bool { return !r.Refuses })
	if err := errors.Join(addrErr, routeErr); err != nil {
		return err
	}
	return errors.Join(missingFromPod(ifName, want, assigned, routes)...)
}

func missingFromPod(ifName string, want allocation, assigned []netip.Prefix, routes []netutil.Route) (problems []error) {
	for _, a := range want.addresses {
		if !slices.Contains(assigned, a.prefix) {
			problems = append(problems, fmt.Errorf("the container's interface %q lacks the address %s", ifName, a.prefix))
		} else if !a.prefix.IsSingleIP() {
			want.routes = append(want.routes, subnetRoutes(a.prefix.Masked(), routes)...)
		}
	}
	for _, r := range want.routes {
		found := slices.ContainsFunc(routes, func(has netutil.Route) bool {
			return has.Dst == r.Dst && (!r.Gateway.IsValid() || has.Gateway == r.Gateway)
		})
		if !found {
			problems = append(problems, fmt.Errorf("the container lacks the route %s", r))
		}
	}
	return problems
}

// subnetRoutes returns the routes to expect for a subnet: its halves, as in a cluster's range, if the pod has one of
// them but not the whole. Nothing in a result tells which a pod was given.
func subnetRoutes(subnet netip.Prefix, has []netutil.Route) (want []route) {
	hasRoute := func(dst netip.Prefix) bool {
		return slices.ContainsFunc(has, func(r netutil.Route) bool { return r.Dst == dst })
	}
	parts := halves(subnet)
	if hasRoute(subnet) || !slices.ContainsFunc(parts, hasRoute) {
		parts = []netip.Prefix{subnet}
	}
	for _, dst := range parts {
		want = append(want, route{Route: netutil.Route{Dst: dst}})
	}
	return want
}
