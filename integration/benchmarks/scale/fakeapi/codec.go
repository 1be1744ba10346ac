//go:build e2e

package fakeapi

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"weave-cni/internal/api/crd"
)

// A message is an object of a built-in kind.
type message interface{ Marshal() ([]byte, error) }

// must is for coding the server's own objects, which only a mistake in this package can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *resource) isCustom() bool { return r.Group == crd.GroupVersion.Group }

func (r *resource) contentType() string {
	if r.isCustom() {
		return runtime.ContentTypeJSON
	}
	return runtime.ContentTypeProtobuf
}

func (r *resource) newObject() metav1.Object {
	if r.isCustom() {
		return &unstructured.Unstructured{}
	}
	return must(scheme.Scheme.New(r.GroupVersionKind)).(metav1.Object)
}

func (r *resource) encode(object metav1.Object) *entry {
	e := &entry{NamespacedName: types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}}
	if pod, ok := object.(*corev1.Pod); ok {
		e.node, e.phase = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	if custom, ok := object.(*unstructured.Unstructured); ok {
		custom.SetGroupVersionKind(r.GroupVersionKind)
		e.data = must(json.Marshal(custom.Object))
	} else {
		e.data = must(object.(message).Marshal())
	}
	return e
}

func (r *resource) decode(e *entry) metav1.Object { return must(r.parse(r.whole(e))) }

// parse reads an object as it is in the body of a request or a response.
func (r *resource) parse(body []byte) (metav1.Object, error) {
	decoder := scheme.Codecs.UniversalDeserializer()
	if r.isCustom() {
		decoder = unstructured.UnstructuredJSONScheme
	}
	object := r.newObject()
	if _, _, err := decoder.Decode(body, nil, object.(runtime.Object)); err != nil {
		return nil, fmt.Errorf("decode a %s: %w", r.Kind, err)
	}
	return object, nil
}

// fieldHeader starts a protobuf field that has so many bytes.
func fieldHeader(number byte, size int) []byte {
	const lengthDelimited = 2
	return binary.AppendUvarint([]byte{number<<3 | lengthDelimited}, uint64(size))
}

// envelope is what comes before a protobuf message of that size: the magic number, and the start of a [runtime.Unknown].
func (r *resource) envelope(kind string, size int) []byte {
	typeMeta := must((&runtime.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: kind}).Marshal())
	return slices.Concat([]byte("k8s\x00"), fieldHeader(1, len(typeMeta)), typeMeta, fieldHeader(2, size))
}

// whole returns the object as it is sent alone.
func (r *resource) whole(e *entry) []byte {
	if r.isCustom() {
		return e.data
	}
	return slices.Concat(r.envelope(r.Kind, len(e.data)), e.data)
}

// The writers below ignore errors, which only mean that the client has gone.

func (r *resource) writeEvent(w io.Writer, kind watch.EventType, e *entry) {
	if r.isCustom() {
		fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", kind, e.data)
		return
	}
	frame := must((&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: r.whole(e)}}).Marshal())
	_, _ = w.Write(binary.BigEndian.AppendUint32(nil, uint32(len(frame))))
	_, _ = w.Write(frame)
}

// writeList sends the items one by one: all Pods together are 750 MB.
func (r *resource) writeList(w io.Writer, meta metav1.ListMeta, items []*entry) {
	if r.isCustom() {
		raw := make([]json.RawMessage, len(items))
		for i, e := range items {
			raw[i] = e.data
		}
		list := map[string]any{"apiVersion": r.GroupVersion().String(), "kind": r.Kind + "List", "metadata": meta, "items": raw}
		_, _ = w.Write(must(json.Marshal(list)))
		return
	}
	parts, size := [][]byte{fieldHeader(1, meta.Size()), must(meta.Marshal())}, 0
	for _, e := range items {
		parts = append(parts, fieldHeader(2, len(e.data)), e.data)
	}
	for _, part := range parts {
		size += len(part)
	}
	for _, part := range slices.Insert(parts, 0, r.envelope(r.Kind+"List", size)) {
		_, _ = w.Write(part)
	}
}
