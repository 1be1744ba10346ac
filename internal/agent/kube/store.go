package kube

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const pageSize = 500

// A Store is an informer that keeps only a small value of each object. It is safe for concurrent use.
type Store[T any] struct {
	client   *rest.RESTClient
	host     string
	resource string
	fields   string                  // a selector
	reduce   func(runtime.Object) *T // nil for an object to ignore
	synced   func() bool
	failure  atomic.Pointer[error]

	mutex  sync.Mutex
	values map[string]*T
	// Copies for readers, made when first asked for after a change.
	list  []*T
	byKey map[string]*T
}

// An entry is what the informer holds.
type entry struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value any
}

func (e *entry) DeepCopyObject() runtime.Object { return new(*e) } // values are never changed

// start calls changed when a value does, which most updates of an object leave as it is.
func (s *Store[T]) start(ctx context.Context, changed func()) {
	s.values = map[string]*T{}
	update := func(object any, value *T) {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil && s.set(key, value) {
			changed()
		}
	}
	_, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: pagedSource{&cache.ListWatch{ListWithContextFunc: s.listAll, WatchFuncWithContext: s.watch}},
		ObjectType:    &entry{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { update(object, object.(*entry).value.(*T)) },
			UpdateFunc: func(_, object any) { update(object, object.(*entry).value.(*T)) },
			DeleteFunc: func(object any) { update(object, nil) },
		},
	})
	s.synced = controller.HasSynced
	go controller.RunWithContext(ctx)
}

// pagedSource keeps the informer to listAll, which works the same on every API server.
type pagedSource struct{ *cache.ListWatch }

func (pagedSource) IsWatchListSemanticsUnSupported() bool { return true }

func (s *Store[T]) set(key string, value *T) (changed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if reflect.DeepEqual(s.values[key], value) {
		return false
	}
	if s.values[key] = value; value == nil {
		delete(s.values, key)
	}
	s.list, s.byKey = nil, nil
	return true
}

// List returns the values in no order. The caller must not change it.
func (s *Store[T]) List() []*T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.list == nil {
		s.list = slices.AppendSeq(make([]*T, 0, len(s.values)), maps.Values(s.values))
	}
	return s.list
}

// ByName is like List.
func (s *Store[T]) ByName() map[string]*T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.byKey == nil {
		s.byKey = maps.Clone(s.values)
	}
	return s.byKey
}

func (s *Store[T]) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector = s.fields
	return s.client.Get().Resource(s.resource).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// listAll reduces each page before it asks for the next. An informer's own
// transform runs only once the whole list is decoded, which takes four times the memory.
func (s *Store[T]) listAll(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metav1.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := s.request(options).Timeout(6 * requestPatience).Do(ctx).Get()
		if s.note(err); err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			all.Items = append(all.Items, runtime.RawExtension{Object: s.wrap(object, true)})
			return nil
		})
		position := page.(metav1.ListInterface)
		if all.ResourceVersion, options.Continue = position.GetResourceVersion(), position.GetContinue(); err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func (s *Store[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	events, err := s.request(options).Watch(ctx)
	if s.note(err); err != nil {
		return nil, err
	}
	return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
		if event.Type != watch.Error {
			event.Object = s.wrap(event.Object, event.Type != watch.Bookmark)
		}
		return event, true
	}), nil
}

func (s *Store[T]) wrap(object runtime.Object, whole bool) *entry {
	m := object.(metav1.Object)
	e := &entry{ObjectMeta: metav1.ObjectMeta{Namespace: m.GetNamespace(), Name: m.GetName(), ResourceVersion: m.GetResourceVersion()}, value: (*T)(nil)}
	if whole {
		e.value = s.reduce(object)
	}
	return e
}

// note keeps the outcome of the last request.
func (s *Store[T]) note(err error) {
	switch {
	case err == nil || apierrors.IsResourceExpired(err):
		s.failure.Store(nil)
		return
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		err = fmt.Errorf("cannot watch %s: %w; apply the whole manifest, with its RBAC and its CustomResourceDefinition", s.resource, err)
	default:
		err = fmt.Errorf("cannot reach the Kubernetes API at %s: %w; if that is its Service address, check kube-proxy on this node", s.host, err)
	}
	if s.failure.Swap(&err) == nil {
		slog.Warn(err.Error())
	}
}

func (s *Store[T]) state() (synced bool, failure error) {
	if err := s.failure.Load(); err != nil {
		failure = *err
	}
	return s.synced(), failure
}
