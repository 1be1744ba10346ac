package crd

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

func TestVersion1IsReadAndCopiedWhole(t *testing.T) {
	const stored = `{"apiVersion": "weave-cni.internal/v1", "kind": "AddressBlockList", "items": [
		{"metadata": {"labels": {"a": "b"}}, "spec": {"cidr": "10.32.0.0/26", "range": "10.32.0.0/12", "node": "node1"}}]}`
	scheme := runtime.NewScheme()
	AddToScheme(scheme)
	object, err := runtime.Decode(serializer.NewCodecFactory(scheme).UniversalDeserializer(), []byte(stored))
	if err != nil {
		t.Fatal(err)
	}
	clone := object.DeepCopyObject().(*AddressBlockList).Items[0]
	clear(object.(*AddressBlockList).Items[0].Labels)
	if clone.Spec != (AddressBlockSpec{"10.32.0.0/26", "10.32.0.0/12", "node1"}) || clone.Labels["a"] != "b" {
		t.Errorf("got %+v", clone)
	}
}
