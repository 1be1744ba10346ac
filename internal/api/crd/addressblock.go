// Package crd has the Go types of our custom resources. They are stored formats, which deploy/weave-net.yaml defines too.
package crd

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"weave-cni/internal/api"
)

// AddressBlocks is the resource's name in URLs.
const AddressBlocks = "addressblocks"

// GroupVersion is the API group and version of all our resources.
var GroupVersion = schema.GroupVersion{Group: api.Domain, Version: "v1"}

// An AddressBlock is a node's claim on a part of the pod range.
type AddressBlock struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              AddressBlockSpec `json:"spec"`
}

// An AddressBlockSpec never changes once it is created.
type AddressBlockSpec struct {
	CIDR  string `json:"cidr"`
	Range string `json:"range"`
	Node  string `json:"node"`
}

// An AddressBlockList is one page of AddressBlocks.
type AddressBlockList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []AddressBlock `json:"items"`
}

// DeepCopyObject implements [runtime.Object].
func (b *AddressBlock) DeepCopyObject() runtime.Object {
	return &AddressBlock{b.TypeMeta, *b.DeepCopy(), b.Spec}
}

// DeepCopyObject implements [runtime.Object].
func (l *AddressBlockList) DeepCopyObject() runtime.Object {
	return &AddressBlockList{l.TypeMeta, *l.DeepCopy(), copyItems(l.Items)}
}

// copyItems makes a deep copy of a list's items.
func copyItems[T any, P interface {
	*T
	runtime.Object
}](items []T) (clones []T) {
	for i := range items {
		clones = append(clones, *P(&items[i]).DeepCopyObject().(P))
	}
	return clones
}

// AddToScheme registers the types.
func AddToScheme(scheme *runtime.Scheme) {
	scheme.AddKnownTypes(GroupVersion, &AddressBlock{}, &AddressBlockList{}, &AddressReport{}, &AddressReportList{},
		&MulticastReport{}, &MulticastReportList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
}
