//go:build e2e

package harness

import (
	"net/netip"
)

// The oracle follows the API reference for NetworkPolicy, sentence by sentence, and shares no code with the agent.

// PolicySpec is a NetworkPolicy's spec. These types are the tests' own, so that the oracle shares nothing with the agent.
type PolicySpec struct {
	PodSelector LabelSelector `json:"podSelector"`
	PolicyTypes []string      `json:"policyTypes,omitempty"`
	Ingress     []PolicyRule  `json:"ingress,omitempty"`
	Egress      []PolicyRule  `json:"egress,omitempty"`

	Namespace, Name string
}

// PolicyRule is an ingress or an egress rule.
type PolicyRule struct {
	From  []PolicyPeer `json:"from,omitempty"`
	To    []PolicyPeer `json:"to,omitempty"`
	Ports []PolicyPort `json:"ports,omitempty"`
}

// PolicyPeer is an entry in a rule's from or to.
type PolicyPeer struct {
	PodSelector       *LabelSelector `json:"podSelector,omitempty"`
	NamespaceSelector *LabelSelector `json:"namespaceSelector,omitempty"`
	IPBlock           *IPBlock       `json:"ipBlock,omitempty"`
}

// IPBlock is a peer given by addresses.
type IPBlock struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

// PolicyPort has a number or a name in Port.
type PolicyPort struct {
	Protocol string `json:"protocol,omitempty"`
	Port     any    `json:"port,omitempty"`
	EndPort  int    `json:"endPort,omitempty"`
}

// LabelSelector selects pods or namespaces.
type LabelSelector struct {
	MatchLabels      Labels       `json:"matchLabels,omitempty"`
	MatchExpressions []Expression `json:"matchExpressions,omitempty"`
}

// Expression is an entry in matchExpressions.
type Expression struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}
