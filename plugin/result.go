package plugin

import (
	"net"
	"net/netip"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

const maxResultEntries = 1024

// An address is one of a pod's IP addresses.
type address struct {
	prefix  netip.Prefix
	gateway netip.Addr // may be missing
	// The index of its interface in a result, or -1.
	iface int
	block netip.Prefix // the part of prefix that is on the link, in a cluster's range
}

// An allocation is the result of IPAM.
type allocation struct {
	addresses []address
	routes    []route
	dns       types.DNS
	fresh     bool             // no pod on this node has had the addresses before
	lastMAC   net.HardwareAddr // if it is known, the one at which neighbours have cached them
}

// A result is the result of the plugin chain so far, independent of the CNI version.
type result struct {
	interfaces []resultInterface
	allocation
}

type resultInterface struct {
	Name       string `json:"name"`
	MAC        string `json:"mac,omitempty"`
	Sandbox    string `json:"sandbox,omitempty"`
	MTU        int    `json:"mtu,omitempty"`
	SocketPath string `json:"socketPath,omitempty"`
	PCIID      string `json:"pciID,omitempty"`
}

// addressFor returns the first address of the same family as the given one.
func (alloc allocation) addressFor(family netip.Addr) (address, bool) {
	for _, a := range alloc.addresses {
		if a.prefix.Addr().Is4() == family.Is4() {
			return a, true
		}
	}
	return address{}, false
}

func (alloc allocation) addrs() (addrs []netip.Addr) {
	for _, a := range alloc.addresses {
		addrs = append(addrs, a.prefix.Addr())
	}
	return addrs
}

func (alloc allocation) prefixes() (prefixes []netip.Prefix) {
	for _, a := range alloc.addresses {
		prefixes = append(prefixes, a.prefix)
	}
	return prefixes
}

// gateways returns the gateways in the form of [node.Segment.Gateways].
func (alloc allocation) gateways(isGateway bool) []netip.Prefix {
	s := node.Segment{IsGateway: isGateway}
	for _, a := range alloc.addresses {
		s.AddGateway(a.prefix, a.gateway)
	}
	return s.Gateways
}

// parseResult reads a result of any version. The library's decoder panics on a null entry.
func parseResult(o object) result {
	r := result{allocation: allocation{routes: parseRoutes(o.get("routes")), dns: parseDNS(o.get("dns").object())}}
	for _, item := range o.get("interfaces").list(maxResultEntries) {
		i := item.object()
		r.interfaces = append(r.interfaces, resultInterface{
			Name: i.get("name").text(), MAC: i.get("mac").text(), MTU: i.get("mtu").integer(0, 1<<30),
			Sandbox: i.get("sandbox").text(), SocketPath: i.get("socketPath").text(), PCIID: i.get("pciID").text(),
		})
	}
	for _, item := range o.get("ips").list(maxResultEntries) {
		ip := item.object()
		a := address{prefix: ip.get("address").prefix(), gateway: ip.get("gateway").addr(), iface: -1}
		if index := ip.get("interface"); index.present() {
			a.iface = index.integer(-1, maxResultEntries)
		}
		r.addresses = append(r.addresses, a)
	}
	for _, key := range []string{"ip4", "ip6"} { // before 0.3.0
		if ip := o.get(key).object(); ip.present() {
			r.addresses = append(r.addresses, address{prefix: ip.get("ip").prefix(), gateway: ip.get("gateway").addr(), iface: -1})
			r.routes = append(r.routes, parseRoutes(ip.get("routes"))...)
		}
	}
	return r
}

// extend adds an attachment to the result so far. The last of the links is the pod's.
func (r result) extend(alloc allocation, sandbox string, links ...netutil.Link) result {
	for _, link := range links {
		r.interfaces = append(r.interfaces, resultInterface{Name: link.Name, MAC: link.MAC.String(), MTU: link.MTU})
	}
	pod := len(r.interfaces) - 1
	r.interfaces[pod].Sandbox = sandbox
	for _, a := range alloc.addresses {
		a.iface = pod
		r.addresses = append(r.addresses, a)
	}
	r.routes = append(r.routes, alloc.routes...)
	if !alloc.dns.IsEmpty() {
		r.dns = alloc.dns
	}
	return r
}
