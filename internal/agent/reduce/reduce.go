// Package reduce turns Nodes and AddressBlocks into the values of package cluster, for the agent and for kubectl weave alike.
package reduce

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/api/crd"
)

// AppendAddr skips text that is not an address.
func AppendAddr(addrs []netip.Addr, text string) []netip.Addr {
	if addr, err := netip.ParseAddr(text); err == nil {
		return append(addrs, addr.Unmap())
	}
	return addrs
}

func keepsPodsAway(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }

// Node keeps what the network needs of a Node.
func Node(n *corev1.Node) *cluster.Node {
	reduced := &cluster.Node{Name: n.Name, UID: string(n.UID), Created: n.CreationTimestamp.Time}
	reduced.Tainted = slices.ContainsFunc(n.Spec.Taints, keepsPodsAway)
	reduced.Relay = strings.EqualFold(n.Labels[api.RelayLabel], "true")
	for _, address := range n.Status.Addresses {
		switch address.Type {
		case corev1.NodeInternalIP:
			reduced.Addrs = AppendAddr(reduced.Addrs, address.Address)
		case corev1.NodeExternalIP:
			reduced.External = AppendAddr(reduced.External, address.Address)
		}
	}
	if len(reduced.Addrs) == 0 {
		reduced.Addrs = reduced.External
	}
	reduced.Published = parseAnnotations(n.Annotations)
	for _, c := range n.Status.Conditions {
		reduced.Silent = reduced.Silent || (c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown)
		if c.Type == corev1.NodeNetworkUnavailable {
			unavailable := c.Status != corev1.ConditionFalse
			reduced.Published.Condition = cluster.Condition{Unavailable: unavailable, Reason: c.Reason, Message: c.Message}
		}
	}
	if reduced.Published.IsFirstRelease() { // it has been rolled back
		reduced.Published.Pods = nil
	}
	return reduced
}

// Block returns nil for a block with a nonstandard size or name: the API server keeps only names unique, not CIDRs.
func Block(b *crd.AddressBlock) *cluster.Block {
	cidr, _ := netip.ParsePrefix(b.Spec.CIDR)
	whole, _ := netip.ParsePrefix(b.Spec.Range)
	revision, _ := strconv.ParseUint(b.ResourceVersion, 10, 64) // only to break a tie
	block := &cluster.Block{
		Name: b.Name, UID: string(b.UID), CIDR: cidr, Range: whole.Masked(), Node: b.Spec.Node,
		Created: b.CreationTimestamp.Time, Revision: revision, Terminating: b.DeletionTimestamp != nil,
	}
	if !whole.Contains(cidr.Addr()) || !block.Fits() || b.Name != cluster.BlockName(cidr) {
		return nil
	}
	return block
}
