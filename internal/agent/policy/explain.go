package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// An end is one side of a connection.
type end struct {
	addrs []netip.Addr // the connection uses the first
	pod   *cluster.Pod // nil if the end is not on the pod network
	node  *cluster.Node
	name  string
}

func (e end) addr() netip.Addr { return e.addrs[0] }

func (e end) String() string {
	if e.name == "" {
		return e.addr().String()
	}
	return fmt.Sprintf("%s (%s)", e.name, e.addr())
}

// Explain judges a connection as the nodes at its ends would. Each end is namespace/name
// or an address, and the port is a number or a name, with /PROTOCOL if it is not TCP.
func (w *World) Explain(fromText, toText, portText string) (api.Explanation, error) {
	from, fromErr := w.findEnd(fromText)
	to, toErr := w.findEnd(toText)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return api.Explanation{}, err
	}
	i := slices.IndexFunc(from.addrs, func(a netip.Addr) bool { return cluster.OfFamily(to.addrs, a.Is6()).IsValid() })
	if i < 0 {
		return api.Explanation{}, fmt.Errorf("%s and %s have no address family in common", from, to)
	}
	from.addrs, to.addrs = from.addrs[i:], []netip.Addr{cluster.OfFamily(to.addrs, from.addrs[i].Is6())}
	if from.node != nil && to.pod != nil { // a node sends to pods from its gateway address
		gateway := cluster.OfFamily(from.node.Published.Gateways, to.addr().Is6())
		from.addrs = []netip.Addr{cmp.Or(gateway, from.addr())}
	}
	port, protocol, err := parsePort(portText, to)
	if err != nil {
		return api.Explanation{}, err
	}
	e := api.Explanation{From: from.String(), To: to.String(), Port: int(port.Number), Protocol: protocol}
	e.Egress, e.Ingress = w.judge(cluster.Egress, from, to, to, port), w.judge(cluster.Ingress, to, from, to, port)
	e.Egress.Reason, e.Ingress.Reason = w.caveat(from)+e.Egress.Reason, w.caveat(to)+e.Ingress.Reason
	e.Allowed = e.Egress.Allowed && e.Ingress.Allowed
	return e, nil
}

// caveat warns if a pod's node is not applying changes to policy, so that packets may fare otherwise than the verdict says.
func (w *World) caveat(e end) string {
	if e.pod == nil || w.Nodes[e.pod.Node] == nil {
		return ""
	}
	switch reason := w.Nodes[e.pod.Node].Published.Condition.Reason; reason {
	case api.ReasonRangeMismatch, api.ReasonRangeOverlap, api.ReasonPolicyFailed:
		return fmt.Sprintf("in principle, as %s keeps its old rules while it has %s; ", e.pod.Node, reason)
	}
	return ""
}

func (w *World) findEnd(text string) (end, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap().WithZone("")
		e := end{addrs: []netip.Addr{addr}, pod: w.holders[addr], name: w.NameOf(addr)}
		for _, n := range w.Nodes {
			if slices.Contains(n.Addrs, addr) || slices.Contains(n.Published.Gateways, addr) {
				e.node, e.name = n, "node "+n.Name
			}
		}
		return e, nil
	}
	i := slices.IndexFunc(w.pods, func(p *cluster.Pod) bool { return p.String() == text })
	if i < 0 {
		return end{}, fmt.Errorf("%.300q is neither an address nor the namespace/name of a running pod", text)
	}
	pod := w.pods[i]
	e := end{addrs: pod.Addrs, pod: pod, name: text}
	if pod.HostNetwork {
		e.pod, e.node = nil, w.Nodes[pod.Node]
	}
	if len(e.addrs) == 0 {
		return e, fmt.Errorf("the pod %s has no address yet", text)
	}
	return e, nil
}

func parsePort(text string, to end) (port cluster.NamedPort, protocol string, err error) {
	name, protocol, given := strings.Cut(text, "/")
	if !given {
		protocol = "TCP"
	}
	protocol = strings.ToUpper(protocol)
	port.Protocol = cluster.Protocols[protocol]
	if port.Protocol == 0 {
		return port, "", fmt.Errorf("the protocol %.64q must be TCP, UDP or SCTP", protocol)
	}
	if number, err := strconv.ParseUint(name, 10, 16); err == nil && number > 0 {
		port.Number = uint16(number)
		return port, protocol, nil
	}
	if to.pod != nil {
		for _, named := range to.pod.Ports {
			if named.Name == name && named.Protocol == port.Protocol {
				return named, protocol, nil
			}
		}
	}
	return port, "", fmt.Errorf("the port %.64q must be a number from 1 to 65535, or the name of a %s port of %s", name, protocol, to)
}

// judge gives the verdict of the subject's policies in one direction. The server is whichever end has the port.
func (w *World) judge(d cluster.Direction, subject, peer, server end, port cluster.NamedPort) api.Verdict {
	policies := isolating(w.Policies, subject.pod, d)
	v := api.Verdict{Allowed: true, Policies: []string{}}
	switch {
	case subject.pod == nil && subject.name == "" && d == cluster.Ingress:
		v.Reason = subject.String() + " is no pod's address; for a Service, ask about a pod behind it"
	case subject.pod == nil:
		v.Reason = subject.String() + " is not on the pod network"
	case len(policies) == 0:
		v.Reason = "no policy isolates " + subject.name
	case subject.addr() == peer.addr():
		v.Reason = "a pod always reaches itself"
	case peer.node != nil && peer.node.Name == subject.pod.Node:
		v.Reason = "a pod and its own node always reach each other"
	case isGroup(server.addr()):
		v.Reason = "multicast always passes"
	}
	if v.Reason != "" {
		return v
	}
	allowing := slices.DeleteFunc(slices.Clone(policies), func(p *cluster.Policy) bool {
		return !slices.ContainsFunc(p.Rules[d], func(r cluster.Rule) bool {
			return w.hasPeer(r, d, p.Namespace, peer) && hasPort(r, server, port)
		})
	})
	v.Allowed, v.Reason = len(allowing) > 0, "no rule matches"
	if v.Allowed {
		policies, v.Reason = allowing, "a rule matches"
	} else if n := w.Nodes[subject.pod.Node]; n != nil && n.Published.Condition.Reason == api.ReasonPolicyBypassed {
		v.Allowed, v.Reason = true, "only through a Service, which IPVS takes round policy on "+n.Name+"; no rule matches"
	}
	for _, p := range policies {
		v.Policies = append(v.Policies, p.String())
	}
	return v
}

func (w *World) hasPeer(r cluster.Rule, d cluster.Direction, policyNamespace string, e end) bool {
	addrs := []netip.Addr{e.addr()}
	if n := w.gateways[e.addr()]; n != nil && d == cluster.Ingress {
		addrs = append(addrs, slices.DeleteFunc(slices.Clone(n.Addrs), func(a netip.Addr) bool { return a.Is4() != e.addr().Is4() })...)
	}
	return len(r.Peers) == 0 || slices.ContainsFunc(r.Peers, func(peer cluster.Peer) bool {
		if peer.CIDR.IsValid() {
			return slices.ContainsFunc(addrs, peer.Covers)
		}
		return e.pod != nil && w.selectsNamespace(peer, policyNamespace, e.pod.Namespace) && peer.Pods.Matches(e.pod.Labels)
	})
}

func hasPort(r cluster.Rule, server end, used cluster.NamedPort) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(port cluster.Port) bool {
		if port.Name != "" {
			used.Name = port.Name
			return port.Protocol == used.Protocol && server.pod != nil && slices.Contains(server.pod.Ports, used)
		}
		return port.Protocol == used.Protocol && port.First <= used.Number && used.Number <= port.Last
	})
}
