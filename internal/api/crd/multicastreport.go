package crd

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// MulticastReports is the resource's name in URLs.
const MulticastReports = "multicastreports"

// A MulticastReport is named after a Node, and lists the multicast groups that have a member there.
type MulticastReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              MulticastReportSpec `json:"spec"`
}

// A MulticastReportSpec is replaced whole.
type MulticastReportSpec struct {
	AllGroups bool               `json:"allGroups,omitempty"` // the node does not know its members
	Members   []MulticastMembers `json:"members"`
}

// MulticastMembers are the groups that one namespace's pods have joined. The node's own have no namespace.
type MulticastMembers struct {
	Namespace string   `json:"namespace,omitempty"`
	Groups    []string `json:"groups"`
}

// A MulticastReportList is one page of MulticastReports.
type MulticastReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []MulticastReport `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (r *MulticastReport) DeepCopyObject() runtime.Object {
	clone := &MulticastReport{TypeMeta: r.TypeMeta, ObjectMeta: *r.DeepCopy(), Spec: MulticastReportSpec{AllGroups: r.Spec.AllGroups}}
	for _, m := range r.Spec.Members {
		clone.Spec.Members = append(clone.Spec.Members, MulticastMembers{m.Namespace, slices.Clone(m.Groups)})
	}
	return clone
}

// DeepCopyObject implements [runtime.Object].
func (l *MulticastReportList) DeepCopyObject() runtime.Object {
	return &MulticastReportList{l.TypeMeta, *l.DeepCopy(), copyItems(l.Items)}
}
