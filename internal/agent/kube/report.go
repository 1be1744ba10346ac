package kube

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api/crd"
)

func reduceReport(r *crd.AddressReport) *cluster.Report {
	report := &cluster.Report{Node: r.Name}
	for _, pod := range r.Spec.Pods {
		reported := cluster.ReportedPod{UID: pod.UID}
		for _, text := range pod.Addresses {
			reported.Addrs = reduce.AppendAddr(reported.Addrs, text)
		}
		report.Pods = append(report.Pods, reported)
	}
	return report
}

// Report creates or replaces a Node's AddressReport.
func (c *Client) Report(ctx context.Context, n *cluster.Node, pods []cluster.ReportedPod) error {
	report := crd.AddressReport{Spec: crd.AddressReportSpec{Pods: make([]crd.ReportedPod, len(pods))}}
	report.TypeMeta, report.ObjectMeta = ownedBy(n, "AddressReport")
	for i, pod := range pods {
		report.Spec.Pods[i].UID = pod.UID
		for _, addr := range pod.Addrs {
			report.Spec.Pods[i].Addresses = append(report.Spec.Pods[i].Addresses, addr.String())
		}
	}
	if err := c.apply(ctx, crd.AddressReports, n.Name, report); err != nil {
		return fmt.Errorf("cannot report new pods' addresses, so other nodes admit them only once their status has them: %w", err)
	}
	return nil
}

// ownedBy starts an object that has its Node's name. The Node owns it, so the two are deleted together.
func ownedBy(n *cluster.Node, kind string) (metav1.TypeMeta, metav1.ObjectMeta) {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: types.UID(n.UID)}
	return metav1.TypeMeta{APIVersion: crd.GroupVersion.String(), Kind: kind},
		metav1.ObjectMeta{Name: n.Name, OwnerReferences: []metav1.OwnerReference{owner}}
}

// apply creates or replaces one of our custom resources.
func (c *Client) apply(ctx context.Context, resource, name string, object any) error {
	body, err := json.Marshal(object)
	if err == nil {
		err = c.custom.Patch(types.ApplyPatchType).Resource(resource).Name(name).
			Param("fieldManager", "weave-kube").Param("force", "true").Body(body).Timeout(writeTimeout).Do(ctx).Error()
	}
	if isRefusal(err) {
		return fmt.Errorf("%w; apply the whole manifest", err)
	}
	return err
}
