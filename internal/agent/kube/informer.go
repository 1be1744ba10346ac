package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api/crd"
)

const (
	pageSize = 500
	// reconnectDelay replaces client-go's backoff, which would leave a node waiting for up to a minute after kube-proxy has started.
	reconnectDelay = time.Second
)

// Informers keep a [cluster.Cache] equal to the API server's objects. They are safe for concurrent use.
type Informers []*informer

// Informers returns the informers that fill the cache. They watch what only policy needs only if withPolicy is set.
func (c *Client) Informers(into *cluster.Cache, withPolicy bool) Informers {
	const notEnded = "status.phase!=Succeeded,status.phase!=Failed" // an ended Pod's address may be another Pod's by now
	setBlock := func(name string, parsed *parsedBlock) {
		parsed = cmp.Or(parsed, &parsedBlock{})
		into.Blocks.Set(name, parsed.block)
		into.Malformed.Set(name, parsed.malformed)
	}
	all := Informers{
		newInformer(c.core, "nodes", "", reduceNode, into.Nodes.Set),
		newInformer(c.custom, crd.AddressBlocks, "", parseBlock, setBlock),
		newInformer(c.core, "pods", notEnded, reducePod, into.Pods.Set),
	}
	if withPolicy {
		reports := newInformer(c.custom, crd.AddressReports, "", reduceReport, into.Reports.Set)
		reports.optional = true
		all = append(all, reports,
			newInformer(c.core, "namespaces", "", reduceNamespace, into.Namespaces.Set),
			newInformer(c.networking, "networkpolicies", "", reducePolicy, into.Policies.Set))
	}
	failures := &failures{host: c.host}
	for _, i := range all {
		i.failures = failures
	}
	return all
}

// Run returns once ctx is done.
func (all Informers) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, logr.Discard()) // client-go would log each retry as an error; we log each cause once
	var running sync.WaitGroup
	for _, i := range all {
		running.Go(func() { i.controller.RunWithContext(ctx) })
	}
	running.Wait()
}

// State reports whether the cache has synced. If the cache may be out of date, problem says why.
func (all Informers) State() (synced bool, problem error) {
	synced = true
	for _, i := range all {
		failure := i.failures.of(i.resource)
		synced = synced && (i.controller.HasSynced() || (i.optional && isRefusal(failure)))
		problem = cmp.Or(problem, failure)
	}
	if !synced && problem == nil {
		problem = fmt.Errorf("waiting for the Kubernetes API at %s", all[0].failures.host)
	}
	return synced, problem
}

// Unreachable reports whether the last request for some resource got no answer.
func (all Informers) Unreachable() bool {
	return slices.ContainsFunc(all, func(i *informer) bool { return isUnanswered(i.failures.of(i.resource)) })
}

// An informer watches one resource, and keeps only a small value of each object.
type informer struct {
	client                  *rest.RESTClient
	resource, fieldSelector string
	optional                bool // an earlier release's manifest lacks it, and the agent can start without it
	reduce                  func(runtime.Object) any
	controller              cache.Controller
	failures                *failures
}

// An entry is what client-go caches instead of the whole object.
type entry struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	value any
}

func (e *entry) DeepCopyObject() runtime.Object { return new(*e) } // values are never changed

// newInformer leaves out the objects for which reduce returns nil.
func newInformer[O runtime.Object, T any](
	client *rest.RESTClient, resource, fieldSelector string, reduce func(O) *T, store func(key string, value *T),
) *informer {
	i := &informer{client: client, resource: resource, fieldSelector: fieldSelector}
	i.reduce = func(object runtime.Object) any { return reduce(object.(O)) }
	set := func(object any, value *T) {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
			store(key, value)
		}
	}
	_, i.controller = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: pagedSource{&cache.ListWatch{ListWithContextFunc: i.list, WatchFuncWithContext: i.watch}},
		ObjectType:    &entry{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { set(object, object.(*entry).value.(*T)) },
			UpdateFunc: func(_, object any) { set(object, object.(*entry).value.(*T)) },
			DeleteFunc: func(object any) { set(object, nil) },
		},
	})
	return i
}

// pagedSource turns off streaming lists: paged lists work the same on every API server.
type pagedSource struct{ *cache.ListWatch }

func (pagedSource) IsWatchListSemanticsUnSupported() bool { return true }

func (i *informer) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector = i.fieldSelector
	return i.client.Get().Resource(i.resource).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// list reduces each page before it asks for the next. client-go's own transform
// runs only once the whole list is decoded, which takes four times the memory.
func (i *informer) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metav1.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := i.request(options).Timeout(pageTimeout).Do(ctx).Get()
		i.failures.record(ctx, i.resource, err)
		if isUnanswered(err) && ctx.Err() == nil {
			pause(ctx, wait.Jitter(reconnectDelay, 1))
			continue
		} else if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(object runtime.Object) error {
			all.Items = append(all.Items, runtime.RawExtension{Object: newEntry(object, i.reduce(object))})
			return nil
		})
		position := page.(metav1.ListInterface)
		all.ResourceVersion, options.Continue = position.GetResourceVersion(), position.GetContinue()
		if err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func (i *informer) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	events, err := i.request(options).Watch(ctx)
	i.failures.record(ctx, i.resource, err)
	if err != nil {
		return nil, err
	}
	return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
		if event.Type == watch.Bookmark {
			event.Object = newEntry(event.Object, nil)
		} else if event.Type != watch.Error {
			event.Object = newEntry(event.Object, i.reduce(event.Object))
		}
		return event, true
	}), nil
}

func newEntry(object runtime.Object, value any) *entry {
	m := object.(metav1.Object)
	identity := metav1.ObjectMeta{Namespace: m.GetNamespace(), Name: m.GetName(), ResourceVersion: m.GetResourceVersion()}
	return &entry{ObjectMeta: identity, value: value}
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
