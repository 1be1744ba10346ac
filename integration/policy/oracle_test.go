//go:build e2e

package policy

import (
	"net/netip"
	"slices"

	"weave-cni/integration/harness"
)

type oracle struct {
	namespaces map[string]harness.Labels
	policies   []harness.PolicySpec
}

// A flow is between two pods, of which one with no name is outside the cluster.
type flow struct {
	from, to         *harness.KubePod
	fromAddr, toAddr netip.Addr
	protocol         string
	port             int
}

// judge returns whether one end lets the flow pass, and the policies that decide it.
func (o oracle) judge(direction string, f flow) (allowed bool, by []string) {
	subject, other, otherAddr := f.to, f.from, f.fromAddr
	if direction == "Egress" {
		subject, other, otherAddr = f.from, f.to, f.toAddr
	}
	var isolating []string
	for _, p := range o.policies {
		if p.Namespace != subject.Namespace || !selects(p.PodSelector, subject.Labels) || !slices.Contains(types(p), direction) {
			continue
		}
		isolating = append(isolating, p.Namespace+"/"+p.Name)
		for _, rule := range map[string][]harness.PolicyRule{"Ingress": p.Ingress, "Egress": p.Egress}[direction] {
			peers := slices.Concat(rule.From, rule.To)
			peerOK := len(peers) == 0 || slices.ContainsFunc(peers, func(peer harness.PolicyPeer) bool {
				return o.isPeer(peer, p, other, otherAddr)
			})
			portOK := len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, f.uses)
			if peerOK && portOK {
				by = append(by, p.Namespace+"/"+p.Name)
				break
			}
		}
	}
	if len(by) > 0 {
		return true, by
	}
	return len(isolating) == 0, isolating
}

func types(p harness.PolicySpec) []string {
	switch {
	case len(p.PolicyTypes) > 0:
		return p.PolicyTypes
	case len(p.Egress) > 0:
		return []string{"Ingress", "Egress"}
	}
	return []string{"Ingress"}
}

func (o oracle) isPeer(peer harness.PolicyPeer, p harness.PolicySpec, pod *harness.KubePod, addr netip.Addr) bool {
	if peer.IPBlock != nil {
		for _, except := range peer.IPBlock.Except {
			if except.Contains(addr) {
				return false
			}
		}
		return peer.IPBlock.CIDR.Contains(addr)
	}
	switch {
	case pod.Name == "":
		return false
	case peer.NamespaceSelector == nil && pod.Namespace != p.Namespace:
		return false
	case peer.NamespaceSelector != nil && !selects(*peer.NamespaceSelector, o.namespaces[pod.Namespace]):
		return false
	}
	return peer.PodSelector == nil || selects(*peer.PodSelector, pod.Labels)
}

func (f flow) uses(port harness.PolicyPort) bool {
	if port.Protocol != f.protocol && (port.Protocol != "" || f.protocol != "TCP") {
		return false
	}
	switch value := port.Port.(type) {
	case string:
		return slices.Contains(f.to.Ports, harness.ContainerPort{Name: value, Number: f.port, Protocol: f.protocol})
	case int:
		return f.port == value || (f.port > value && f.port <= port.EndPort)
	}
	return true
}

func selects(s harness.LabelSelector, l harness.Labels) bool {
	for key, want := range s.MatchLabels {
		if value, has := l[key]; !has || value != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := l[e.Key]
		if !map[string]bool{
			"In": has && slices.Contains(e.Values, value), "NotIn": !has || !slices.Contains(e.Values, value),
			"Exists": has, "DoesNotExist": !has,
		}[e.Operator] {
			return false
		}
	}
	return true
}
