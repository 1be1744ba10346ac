package kube

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api/crd"
)

func reduceMulticastReport(r *crd.MulticastReport) *cluster.MulticastReport {
	members := cluster.Members{AllGroups: r.Spec.AllGroups, Groups: map[string][]netip.Addr{}}
	for _, m := range r.Spec.Members {
		for _, text := range m.Groups {
			members.Groups[m.Namespace] = reduce.AppendAddr(members.Groups[m.Namespace], text)
		}
	}
	return members.Report()
}

// ReportMembers creates or replaces a Node's MulticastReport.
func (c *Client) ReportMembers(ctx context.Context, n *cluster.Node, members cluster.Members) error {
	report := crd.MulticastReport{Spec: crd.MulticastReportSpec{AllGroups: members.AllGroups, Members: []crd.MulticastMembers{}}}
	report.TypeMeta, report.ObjectMeta = ownedBy(n, "MulticastReport")
	for _, namespace := range slices.Sorted(maps.Keys(members.Groups)) {
		listed := crd.MulticastMembers{Namespace: namespace}
		for _, group := range members.Groups[namespace] {
			listed.Groups = append(listed.Groups, group.String())
		}
		report.Spec.Members = append(report.Spec.Members, listed)
	}
	if err := c.apply(ctx, crd.MulticastReports, n.Name, report); err != nil {
		return fmt.Errorf("cannot report which multicast groups have a member here: %w", err)
	}
	return nil
}
