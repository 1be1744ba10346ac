package plugin

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/containernetworking/cni/pkg/types"
)

// encode returns the result as JSON of the given version. The library's encoder
// gives the same, which a test holds us to, but takes a tenth of a whole ADD.
func (r result) encode(cniVersion string) []byte {
	w := &jsonWriter{text: make([]byte, 0, 512)}
	w.object("", func() {
		w.string("cniVersion", cniVersion)
		if before(cniVersion, "0.3.0") {
			w.family("ip4", r.allocation, netip.IPv4Unspecified())
			w.family("ip6", r.allocation, netip.IPv6Unspecified())
		} else {
			old := before(cniVersion, "1.0.0")
			writeObjects(w, "interfaces", r.interfaces, func(i resultInterface) { w.resultInterface(i, old) })
			writeObjects(w, "ips", r.addresses, func(a address) { w.address(a, old) })
			writeObjects(w, "routes", r.routes, w.route)
		}
		if !r.dns.IsEmpty() || before(cniVersion, "1.0.0") {
			w.object("dns", func() { w.dns(r.dns) })
		}
	})
	return append(w.text, '\n')
}

func (w *jsonWriter) family(key string, g allocation, like netip.Addr) {
	if a, ok := g.addressFor(like); ok {
		w.object(key, func() {
			w.string("ip", a.prefix.String())
			w.addr("gateway", a.gateway)
			routes := slices.DeleteFunc(slices.Clone(g.routes), func(r route) bool { return r.Dst.Addr().Is4() != like.Is4() })
			writeObjects(w, "routes", routes, func(r route) {
				w.string("dst", r.Dst.String())
				w.addr("gw", r.Gateway)
			})
		})
	}
}

func (w *jsonWriter) resultInterface(i resultInterface, old bool) {
	w.key("name")
	w.quote(i.name)
	w.string("mac", i.mac)
	w.string("sandbox", i.sandbox)
	if !old {
		w.number("mtu", i.mtu)
		w.string("socketPath", i.socketPath)
		w.string("pciID", i.pciID)
	}
}

func (w *jsonWriter) address(a address, old bool) {
	if old {
		w.string("version", map[bool]string{true: "4", false: "6"}[a.prefix.Addr().Is4()])
	}
	if a.iface >= 0 {
		w.key("interface")
		w.text = strconv.AppendInt(w.text, int64(a.iface), 10)
	}
	w.string("address", a.prefix.String())
	w.addr("gateway", a.gateway)
}

func (w *jsonWriter) route(r route) {
	w.string("dst", r.Dst.String())
	w.addr("gw", r.Gateway)
	w.number("mtu", r.MTU)
	w.number("advmss", r.AdvMSS)
	w.number("priority", r.Metric)
	w.number("table", r.Table)
	w.number("scope", r.Scope)
}

func (w *jsonWriter) dns(dns types.DNS) {
	writeList(w, "nameservers", dns.Nameservers, w.quote)
	w.string("domain", dns.Domain)
	writeList(w, "search", dns.Search, w.quote)
	writeList(w, "options", dns.Options, w.quote)
}
