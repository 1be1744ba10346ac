package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// An outcome is how a connection fares at one target.
type outcome struct {
	api.Endpoint
	server           end
	openBy, closedBy string // a node by which it passes, and one by which it does not
}

// entry returns the node that translates the connection, or "" if that may be any.
func (f front) entry(from end) string {
	switch f.kind {
	case proxyIP:
		return ""
	case nodePort, hostPort:
		return f.at.home
	}
	return cmp.Or(from.home, f.at.home) // kube-proxy takes the others before they leave the client's node
}

// isLocal reports whether the entry node sends the connection only to its own endpoints. Its own connections are never external.
func (f front) isLocal(from end) bool {
	if f.isExternal() {
		return f.service.ExternalLocal && (from.node == nil || from.home != f.entry(from))
	}
	return f.kind == clusterIP && f.service.InternalLocal
}

// follow judges the connection at each target, by each node that it may come in by.
func (x *explainer) follow(from end, f front, targets []target) (outcomes []outcome) {
	entry, others := f.entry(from), []string(nil)
	if entry == "" && f.kind != headless && !f.isLocal(from) {
		others = x.unlikeNodes(from.addr().Is6())
	}
	for _, t := range distinct(targets) {
		o := outcome{server: x.endAt(t.Addr)}
		o.To, o.Port = o.server.String(), int(t.port)
		port := cluster.NamedPort{Protocol: f.port.Protocol, Number: t.port}
		passes, fails := false, false
		for _, by := range append([]string{cmp.Or(entry, o.server.home)}, others...) {
			egress, ingress := x.judgeBy(by, from, f, o.server, port)
			allowed := egress.Allowed && ingress.Allowed
			if !fails && (!allowed || !passes) { // show the first denial, or else the first way
				o.Egress, o.Ingress = egress, ingress
			}
			if allowed {
				passes, o.openBy = true, cmp.Or(o.openBy, by)
			} else {
				fails, o.closedBy = true, cmp.Or(o.closedBy, by)
			}
		}
		o.Allowed, o.PartlyAllowed = !fails, passes && fails
		outcomes = append(outcomes, o)
	}
	return outcomes
}

// judgeBy gives the verdicts for one way. Each node judges after it has translated the destination, and before it masquerades the source.
func (x *explainer) judgeBy(entry string, from end, f front, server end, port cluster.NamedPort) (egress, ingress api.Verdict) {
	byProxy := f.kind != hostPort && f.kind != headless
	if f.kind == headless || from.home == "" || from.home == f.entry(from) {
		egress = x.judge(cluster.Egress, from, server, server, port, byProxy)
	} else {
		egress = x.judge(cluster.Egress, from, f.at, f.at, f.port, false)
		if len(egress.Policies) > 0 {
			egress.Reason = fmt.Sprintf("to %s, port %d, since %s does not translate it; %s", f.at, f.port.Number, from.home, egress.Reason)
		}
	}
	seen := x.sourceAt(entry, from, f)
	// kube-proxy masquerades all that it may send on to another node, and the tunnel all that is from outside the range.
	if server.home != entry && f.kind != headless && ((f.isExternal() && !f.service.ExternalLocal) || !x.inRange(seen.addr())) {
		seen = x.asNode(entry, seen, true)
	} else if f.kind == headless {
		seen = from.sendingTo(server)
	}
	ingress = x.judge(cluster.Ingress, server, seen, server, port, byProxy && server.home == entry)
	if seen.addr() != from.addr() && len(ingress.Policies) > 0 {
		ingress.Reason = fmt.Sprintf("it arrives from %s; %s", seen, ingress.Reason)
	}
	return egress, ingress
}

// sourceAt returns the client as the entry node sees it. A pod is masqueraded when it leaves the range.
func (x *explainer) sourceAt(entry string, from end, f front) end {
	switch {
	case f.kind == proxyIP:
		return end{addrs: f.at.addrs}
	case from.home == "" || from.home == entry:
		return from
	}
	if toGateway := x.inRange(f.at.addr()); from.node != nil || !toGateway {
		return x.asNode(from.home, from, toGateway)
	}
	return from
}

// asNode returns what a node makes of a source when it masquerades it: its gateway, or its own address.
func (x *explainer) asNode(name string, source end, gateway bool) end {
	n := x.Nodes[name]
	if n == nil {
		return source
	}
	addrs := n.Addrs
	if gateway {
		addrs = slices.Concat(n.Published.Gateways, addrs)
	}
	if addr := cluster.OfFamily(addrs, source.addr().Is6()); addr.IsValid() {
		return end{addrs: []netip.Addr{addr}, node: n, name: "node " + name, home: name}
	}
	x.warn("%s masquerades the connection, but its Node has no address of this family to judge it by", name)
	return end{addrs: source.addrs}
}

// unlikeNodes stands for all nodes, so that the work does not grow with endpoints times nodes. Ingress tells them apart only
// by the ipBlocks that match them. It keeps two of each sort, since one may be the endpoint's own.
func (x *explainer) unlikeNodes(ipv6 bool) (names []string) {
	var blocks []cluster.Rule
	for _, p := range x.Policies {
		for _, r := range p.Rules[cluster.Ingress] {
			if slices.ContainsFunc(r.Peers, func(peer cluster.Peer) bool { return peer.CIDR.IsValid() }) {
				blocks = append(blocks, r)
			}
		}
	}
	kept := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(x.Nodes)) {
		gateway := cluster.OfFamily(x.Nodes[name].Published.Gateways, ipv6)
		if !gateway.IsValid() {
			continue // it has no way to the pods
		}
		sender, sort := end{addrs: []netip.Addr{gateway}}, make([]byte, len(blocks))
		for i, r := range blocks {
			if x.hasPeer(r, cluster.Ingress, "", sender) {
				sort[i] = 1
			}
		}
		if kept[string(sort)]++; kept[string(sort)] <= 2 {
			names = append(names, name)
		}
	}
	return names
}
