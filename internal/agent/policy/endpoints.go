package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
)

// A target is an endpoint, at the port that a connection has once it is translated.
type target struct {
	cluster.Endpoint
	port uint16
}

// targets returns those of one family, ready or not. Each slice has its own number for the Service's port.
func (f front) targets(ipv6 bool) (all []target) {
	for _, slice := range f.service.Slices {
		i := slices.IndexFunc(slice.Ports, func(p cluster.NamedPort) bool { return p.Name == f.port.Name && p.Protocol == f.port.Protocol })
		port := f.port.Number
		if translated := f.kind != headless || f.port.Name != ""; translated && i < 0 {
			continue
		} else if translated {
			port = slice.Ports[i].Number
		}
		for _, e := range slice.Endpoints {
			if e.Addr.Is6() == ipv6 {
				all = append(all, target{e, port})
			}
		}
	}
	return all
}

// used returns the ready targets or, if kube-proxy has none of those, the draining ones. DNS has no such fallback.
func (f front) used(all []target) []target {
	used := slices.DeleteFunc(slices.Clone(all), func(t target) bool { return !t.Ready })
	if len(used) == 0 && f.kind != headless {
		used = slices.DeleteFunc(slices.Clone(all), func(t target) bool { return !t.Draining })
	}
	return used
}

// usedLocally is used for a traffic policy of Local, under which each node chooses among its own. No entry stands for any node.
func (f front) usedLocally(all []target, entry string) (used []target) {
	byNode := map[string][]target{}
	for _, t := range all {
		if t.Node != "" && (entry == "" || t.Node == entry) {
			byNode[t.Node] = append(byNode[t.Node], t)
		}
	}
	for _, local := range byNode {
		used = append(used, f.used(local)...)
	}
	return used
}

// distinct sorts the targets, and drops repeats: an endpoint that is moving between slices is in both.
func distinct(targets []target) []target {
	key := func(t target) netip.AddrPort { return netip.AddrPortFrom(t.Addr, t.port) }
	slices.SortFunc(targets, func(a, b target) int { return key(a).Compare(key(b)) })
	return slices.CompactFunc(targets, func(a, b target) bool { return key(a) == key(b) })
}

// whyNoEndpoint says why a connection that comes in by the entry node has nowhere to go.
func (x *explainer) whyNoEndpoint(f front, all []target, entry string) string {
	s := f.service
	selected := slices.ContainsFunc(x.pods, func(p *cluster.Pod) bool { return p.Namespace == s.Namespace && s.Selector.Matches(p.Labels) })
	switch {
	case len(f.used(all)) > 0:
		field := "internalTrafficPolicy"
		if f.isExternal() {
			field = "externalTrafficPolicy"
		}
		return fmt.Sprintf("the Service has %s: Local, and no ready endpoint on %s", field, cmp.Or(entry, "any node"))
	case len(all) > 0:
		return "none of the Service's endpoints is ready"
	case slices.ContainsFunc(s.Slices, func(slice cluster.EndpointSlice) bool { return len(slice.Endpoints) > 0 }):
		return "the Service has no endpoint for this port and address family; check its targetPort"
	case len(s.Selector) == 0:
		return "the Service has no endpoints: it has no selector, and no EndpointSlice lists any"
	case !selected:
		return fmt.Sprintf("the Service has no endpoints: its selector %s matches no pod in %s", describe(s.Selector), s.Namespace)
	}
	return fmt.Sprintf("the Service has no endpoints, though its selector %s matches a pod; that may lack an address or the targetPort",
		describe(s.Selector))
}
