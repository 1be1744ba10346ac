package kube

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilnet "k8s.io/utils/net"

	"weave-cni/internal/agent/cluster"
)

func reduceNamespace(n *corev1.Namespace) *cluster.Namespace {
	return &cluster.Namespace{Name: n.Name, Labels: cluster.LabelsOf(n.Labels)}
}

func protocol(name *corev1.Protocol) cluster.Protocol {
	if name == nil || *name == "" {
		return cluster.TCP
	}
	return cluster.Protocols[string(*name)]
}

// reducePolicy fails closed: a peer or selector that it does not understand matches nothing.
// The API server has filled in policyTypes.
func reducePolicy(p *networkingv1.NetworkPolicy) *cluster.Policy {
	policy := &cluster.Policy{Namespace: p.Namespace, Name: p.Name, UID: string(p.UID), Pods: selector(&p.Spec.PodSelector)}
	policy.Isolates[cluster.Ingress] = slices.Contains(p.Spec.PolicyTypes, networkingv1.PolicyTypeIngress)
	policy.Isolates[cluster.Egress] = slices.Contains(p.Spec.PolicyTypes, networkingv1.PolicyTypeEgress)
	for _, r := range p.Spec.Ingress {
		policy.Rules[cluster.Ingress] = append(policy.Rules[cluster.Ingress], rule(r.From, r.Ports))
	}
	for _, r := range p.Spec.Egress {
		policy.Rules[cluster.Egress] = append(policy.Rules[cluster.Egress], rule(r.To, r.Ports))
	}
	return policy
}

func rule(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) (r cluster.Rule) {
	for _, p := range peers {
		r.Peers = append(r.Peers, peer(p))
	}
	for _, p := range ports {
		port := cluster.Port{Protocol: protocol(p.Protocol), Last: math.MaxUint16}
		if p.Port != nil && p.Port.Type == intstr.String {
			port.Name = p.Port.StrVal
		} else if p.Port != nil {
			port.First, port.Last = uint16(p.Port.IntVal), uint16(*cmp.Or(p.EndPort, &p.Port.IntVal))
		}
		r.Ports = append(r.Ports, port)
	}
	return r
}

func peer(p networkingv1.NetworkPolicyPeer) cluster.Peer {
	nobody := cluster.Peer{Pods: cluster.Nothing}
	switch {
	case p.IPBlock != nil:
		block := cluster.Peer{CIDR: prefix(p.IPBlock.CIDR)}
		for _, text := range p.IPBlock.Except {
			block.Except = append(block.Except, prefix(text))
		}
		if !block.CIDR.IsValid() || slices.Contains(block.Except, netip.Prefix{}) {
			return nobody
		}
		return block
	case p.PodSelector == nil && p.NamespaceSelector == nil: // a kind of peer from a later API
		return nobody
	}
	return cluster.Peer{
		Pods: selector(p.PodSelector), Namespaces: selector(p.NamespaceSelector), OtherNamespaces: p.NamespaceSelector != nil,
	}
}

// prefix is as lenient as the API server, which accepts host bits and leading zeros.
func prefix(text string) netip.Prefix {
	_, network, err := utilnet.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}
	}
	parsed, _ := netip.ParsePrefix(network.String())
	return parsed
}

func selector(s *metav1.LabelSelector) (reduced cluster.Selector) {
	if s == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
		reduced = append(reduced, cluster.Requirement{Key: key, Values: []string{s.MatchLabels[key]}})
	}
	for _, e := range s.MatchExpressions {
		switch e.Operator {
		case metav1.LabelSelectorOpIn, metav1.LabelSelectorOpExists:
			reduced = append(reduced, cluster.Requirement{Key: e.Key, Values: e.Values})
		case metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpDoesNotExist:
			reduced = append(reduced, cluster.Requirement{Key: e.Key, Values: e.Values, Not: true})
		default:
			return cluster.Nothing
		}
	}
	return reduced
}
