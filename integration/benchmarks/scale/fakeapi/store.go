//go:build e2e

// Package fakeapi is as much of a Kubernetes API server as an agent needs. It holds 150,000 Pods on a machine where etcd could not,
// and counts what is asked of it. Built-in kinds are protobuf and custom ones JSON, over TLS and HTTP/2, without compression.
package fakeapi

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"weave-cni/internal/api/crd"
)

// kinds are what is served, by the name in URLs. Another custom resource takes only a line here.
var kinds = map[string]schema.GroupVersionKind{
	"events":             corev1.SchemeGroupVersion.WithKind("Event"),
	"namespaces":         corev1.SchemeGroupVersion.WithKind("Namespace"),
	"nodes":              corev1.SchemeGroupVersion.WithKind("Node"),
	"pods":               corev1.SchemeGroupVersion.WithKind("Pod"),
	"networkpolicies":    networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"),
	crd.AddressBlocks:    crd.GroupVersion.WithKind("AddressBlock"),
	crd.AddressReports:   crd.GroupVersion.WithKind("AddressReport"),
	crd.MulticastReports: crd.GroupVersion.WithKind("MulticastReport"),
}

// An entry is one version of an object, encoded. It never changes.
type entry struct {
	types.NamespacedName
	node, phase string // of a Pod
	data        []byte
}

// A change has no before if it creates an object. If it deletes one, after is the last state.
type change struct {
	revision      int
	before, after *entry
	deleted       bool
}

// A resource is all objects of one kind.
type resource struct {
	schema.GroupVersionKind
	entries []*entry // in order of creation, with nil for those that were deleted
	index   map[types.NamespacedName]int
	history []change
	changed chan struct{} // closed and replaced at each change
}

// A store stands for etcd and the watch cache. It is safe for concurrent use.
type store struct {
	mutex     sync.Mutex
	revision  int
	resources map[string]*resource
}

func newStore() *store {
	s := &store{revision: 1, resources: map[string]*resource{}}
	for name, kind := range kinds {
		s.resources[name] = &resource{GroupVersionKind: kind, index: map[types.NamespacedName]int{}, changed: make(chan struct{})}
	}
	return s
}

// Put creates or replaces an object, and sets its resourceVersion, and its UID if it has none. A custom one must be unstructured.
func (s *store) Put(resource string, object metav1.Object) {
	s.write(s.resources[resource], object, false)
}

// Delete removes an object, whose last state is given.
func (s *store) Delete(resource string, object metav1.Object) {
	s.write(s.resources[resource], object, true)
}

func (s *store) write(r *resource, object metav1.Object, deleted bool) *entry {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.revision++
	object.SetResourceVersion(strconv.Itoa(s.revision))
	if object.GetUID() == "" {
		object.SetUID(types.UID(fmt.Sprintf("%08x-0000-4000-8000-000000000000", s.revision)))
		object.SetCreationTimestamp(metav1.Now())
	}
	e := r.encode(object)
	at, known := r.index[e.NamespacedName]
	if !known {
		at = len(r.entries)
		r.index[e.NamespacedName], r.entries = at, append(r.entries, nil)
	}
	r.history = append(r.history, change{s.revision, r.entries[at], e, deleted})
	r.entries[at] = e
	if deleted {
		r.entries[at] = nil
	}
	close(r.changed)
	r.changed = make(chan struct{})
	return e
}

// get returns nil if there is no such object.
func (s *store) get(r *resource, name types.NamespacedName) *entry {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if at, known := r.index[name]; known {
		return r.entries[at]
	}
	return nil
}

func (s *store) snapshot(r *resource) (entries []*entry, revision int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Clone(r.entries), s.revision
}

// changesAfter also returns a channel that is closed once there are more.
func (s *store) changesAfter(r *resource, revision int) ([]change, <-chan struct{}) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return r.history[sort.Search(len(r.history), func(i int) bool { return r.history[i].revision > revision }):], r.changed
}

// Events returns the reason and message of each Event that was recorded.
func (s *store) Events() (texts []string) {
	r := s.resources["events"]
	entries, _ := s.snapshot(r)
	for _, e := range entries {
		if e != nil {
			event := r.decode(e).(*corev1.Event)
			texts = append(texts, event.Reason+": "+event.Message)
		}
	}
	return texts
}
