package plugin

import (
	"encoding/json"
	"net/netip"

	"github.com/containernetworking/cni/pkg/types"
)

// A resultJSON is a result as it is printed, in any version. A test compares it with the CNI
// library's output; the library's own encoder would add a tenth to the time of an ADD.
// encoding/json prepares every type that it can reach from here on each call, so the types are few and simple.
type resultJSON struct {
	CNIVersion string            `json:"cniVersion"`
	IP4        *addressJSON      `json:"ip4,omitempty"` // before 0.3.0
	IP6        *addressJSON      `json:"ip6,omitempty"` // before 0.3.0
	Interfaces []resultInterface `json:"interfaces,omitempty"`
	IPs        []addressJSON     `json:"ips,omitempty"`
	Routes     []routeJSON       `json:"routes,omitempty"`
	DNS        any               `json:"dns,omitempty"` // a types.DNS
}

type addressJSON struct {
	Version   string      `json:"version,omitempty"` // from 0.3.0 to 0.4.0
	Interface *int        `json:"interface,omitempty"`
	Address   string      `json:"address,omitempty"`
	IP        string      `json:"ip,omitempty"` // before 0.3.0
	Gateway   string      `json:"gateway,omitempty"`
	Routes    []routeJSON `json:"routes,omitempty"` // before 0.3.0
}

type routeJSON struct {
	Dst      string `json:"dst"`
	Gateway  string `json:"gw,omitempty"`
	MTU      int    `json:"mtu,omitempty"`
	AdvMSS   int    `json:"advmss,omitempty"`
	Priority int    `json:"priority,omitempty"`
	Table    int    `json:"table,omitempty"`
	Scope    int    `json:"scope,omitempty"`
}

// inVersion converts the result to a version of the specification.
func (r result) inVersion(cniVersion string) resultJSON {
	out := resultJSON{CNIVersion: cniVersion}
	beforeV1 := before(cniVersion, "1.0.0")
	if beforeV1 || !r.dns.IsEmpty() {
		out.DNS = r.dns
	}
	if before(cniVersion, "0.3.0") {
		out.IP4, out.IP6 = r.familyJSON(netip.IPv4Unspecified()), r.familyJSON(netip.IPv6Unspecified())
		return out
	}
	for _, i := range r.interfaces {
		if beforeV1 {
			i = resultInterface{Name: i.Name, MAC: i.MAC, Sandbox: i.Sandbox}
		}
		out.Interfaces = append(out.Interfaces, i)
	}
	for _, a := range r.addresses {
		ip := addressJSON{Address: a.prefix.String(), Gateway: addrText(a.gateway)}
		if a.iface >= 0 {
			ip.Interface = &a.iface
		}
		if beforeV1 && a.prefix.Addr().Is4() {
			ip.Version = "4"
		} else if beforeV1 {
			ip.Version = "6"
		}
		out.IPs = append(out.IPs, ip)
	}
	for _, rt := range r.routes {
		out.Routes = append(out.Routes, routeJSON{
			rt.Dst.String(), addrText(rt.Gateway), rt.MTU, rt.AdvMSS, rt.Metric, rt.Table, rt.Scope,
		})
	}
	return out
}

// familyJSON returns the first address and the routes of the same family as the given address, or nil.
func (r result) familyJSON(family netip.Addr) *addressJSON {
	a, ok := r.addressFor(family)
	if !ok {
		return nil
	}
	ip := &addressJSON{IP: a.prefix.String(), Gateway: addrText(a.gateway)}
	for _, route := range r.routes {
		if route.Dst.Addr().Is4() == family.Is4() {
			ip.Routes = append(ip.Routes, routeJSON{Dst: route.Dst.String(), Gateway: addrText(route.Gateway)})
		}
	}
	return ip
}

// addrText returns "" for a missing address.
func addrText(addr netip.Addr) string {
	text, _ := addr.MarshalText()
	return string(text)
}

// print writes a result or an error to standard output, as one line of JSON.
func (c *call) print(value any) error {
	encoder := json.NewEncoder(c.stdout)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return errorf(types.ErrIOFailure, "write the result: %w", err)
	}
	return nil
}
