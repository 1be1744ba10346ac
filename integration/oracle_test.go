//go:build e2e

package integration

import (
	"net/netip"
	"slices"
)

// The oracle follows the API reference for NetworkPolicy, sentence by sentence, and shares no code with the agent.

type policySpec struct {
	PodSelector labelSelector `json:"podSelector"`
	PolicyTypes []string      `json:"policyTypes,omitempty"`
	Ingress     []policyRule  `json:"ingress,omitempty"`
	Egress      []policyRule  `json:"egress,omitempty"`

	namespace, name string
}

type policyRule struct {
	From  []policyPeer `json:"from,omitempty"`
	To    []policyPeer `json:"to,omitempty"`
	Ports []policyPort `json:"ports,omitempty"`
}

type policyPeer struct {
	PodSelector       *labelSelector `json:"podSelector,omitempty"`
	NamespaceSelector *labelSelector `json:"namespaceSelector,omitempty"`
	IPBlock           *ipBlock       `json:"ipBlock,omitempty"`
}

type ipBlock struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

type policyPort struct {
	Protocol string `json:"protocol,omitempty"`
	Port     any    `json:"port,omitempty"`
	EndPort  int    `json:"endPort,omitempty"`
}

type labelSelector struct {
	MatchLabels      labels       `json:"matchLabels,omitempty"`
	MatchExpressions []expression `json:"matchExpressions,omitempty"`
}

type expression struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

type oracle struct {
	namespaces map[string]labels
	policies   []policySpec
}

// A flow is between two pods, of which one with no name is outside the cluster.
type flow struct {
	from, to         *kubePod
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
		if p.namespace != subject.Namespace || !p.PodSelector.selects(subject.Labels) || !slices.Contains(p.types(), direction) {
			continue
		}
		isolating = append(isolating, p.namespace+"/"+p.name)
		for _, rule := range map[string][]policyRule{"Ingress": p.Ingress, "Egress": p.Egress}[direction] {
			peers := slices.Concat(rule.From, rule.To)
			peerOK := len(peers) == 0 || slices.ContainsFunc(peers, func(peer policyPeer) bool { return o.isPeer(peer, p, other, otherAddr) })
			portOK := len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, f.uses)
			if peerOK && portOK {
				by = append(by, p.namespace+"/"+p.name)
				break
			}
		}
	}
	if len(by) > 0 {
		return true, by
	}
	return len(isolating) == 0, isolating
}

func (p policySpec) types() []string {
	switch {
	case len(p.PolicyTypes) > 0:
		return p.PolicyTypes
	case len(p.Egress) > 0:
		return []string{"Ingress", "Egress"}
	}
	return []string{"Ingress"}
}

func (o oracle) isPeer(peer policyPeer, p policySpec, pod *kubePod, addr netip.Addr) bool {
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
	case peer.NamespaceSelector == nil && pod.Namespace != p.namespace:
		return false
	case peer.NamespaceSelector != nil && !peer.NamespaceSelector.selects(o.namespaces[pod.Namespace]):
		return false
	}
	return peer.PodSelector == nil || peer.PodSelector.selects(pod.Labels)
}

func (f flow) uses(port policyPort) bool {
	if port.Protocol != f.protocol && (port.Protocol != "" || f.protocol != "TCP") {
		return false
	}
	switch value := port.Port.(type) {
	case string:
		return slices.Contains(f.to.Ports, containerPort{Name: value, Number: f.port, Protocol: f.protocol})
	case int:
		return f.port == value || (f.port > value && f.port <= port.EndPort)
	}
	return true
}

func (s labelSelector) selects(l labels) bool {
	for key, want := range s.MatchLabels {
		if value, has := l[key]; !has || value != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := l[e.Key]
		if !map[string]bool{
			"In": has && slices.Contains(e.Values, value), "NotIn": !has || !slices.Contains(e.Values, value), "Exists": has, "DoesNotExist": !has,
		}[e.Operator] {
			return false
		}
	}
	return true
}
