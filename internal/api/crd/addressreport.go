package crd

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// AddressReports is the resource's name in URLs.
const AddressReports = "addressreports"

// An AddressReport is named after a Node, and lists the addresses of those of its Pods whose status may not have them yet.
type AddressReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              AddressReportSpec `json:"spec"`
}

// An AddressReportSpec is replaced whole.
type AddressReportSpec struct {
	Pods []ReportedPod `json:"pods"`
}

// A ReportedPod has the UID that the runtime knows: for a static pod, not its mirror Pod's.
type ReportedPod struct {
	UID       string   `json:"uid"`
	Addresses []string `json:"addresses"`
}

// An AddressReportList is one page of AddressReports.
type AddressReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []AddressReport `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (r *AddressReport) DeepCopyObject() runtime.Object {
	clone := &AddressReport{TypeMeta: r.TypeMeta, ObjectMeta: *r.DeepCopy()}
	for _, pod := range r.Spec.Pods {
		clone.Spec.Pods = append(clone.Spec.Pods, ReportedPod{pod.UID, slices.Clone(pod.Addresses)})
	}
	return clone
}

// DeepCopyObject implements [runtime.Object].
func (l *AddressReportList) DeepCopyObject() runtime.Object {
	return &AddressReportList{l.TypeMeta, *l.DeepCopy(), copyItems(l.Items)}
}
