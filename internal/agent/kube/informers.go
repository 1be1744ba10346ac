package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/reduce"
	"weave-cni/internal/api"
	"weave-cni/internal/api/crd"
)

const nodes, pods = "nodes", "pods"

// notEnded selects Pods. An ended Pod's address or host port may be another Pod's by now.
const notEnded = "status.phase!=Succeeded,status.phase!=Failed"

// Informers keep a [cluster.Cache] equal to the API server's objects. They are safe for concurrent use.
type Informers struct {
	tracker
	all []*informer
}

// Informers returns the informers that fill the cache, and publish how fresh it is.
// They watch what only policy needs only if withPolicy is set.
func (c *Client) Informers(into *cluster.Cache, withPolicy bool, publish func(*cluster.Freshness)) *Informers {
	group := &Informers{tracker: tracker{host: c.host, publish: publish, warned: map[outage]bool{}}}
	watch(group, c.core, nodes, reduce.Node, nodeStore{into}).polls = true
	watch(group, c.custom, crd.AddressBlocks, parseBlock, blockStore{into}).emptyIfUndefined = true
	allPods := watch(group, c.core, pods, reducePod, &into.Pods)
	allPods.fieldSelector, allPods.resumes = notEnded, true
	if withPolicy {
		watch(group, c.custom, crd.AddressReports, reduceReport, &into.Reports).optional = true
		watch(group, c.core, "namespaces", reduceNamespace, &into.Namespaces)
		watch(group, c.networking, "networkpolicies", reducePolicy, &into.Policies)
	}
	group.update(func() {})
	return group
}

// WatchOrder adds the ConfigMap of a move. Call it before Run.
func (c *Client) WatchOrder(group *Informers, into *cluster.Cache) {
	i := watch(group, c.core, "configmaps", reduce.Order, &into.Orders)
	i.namespace, i.fieldSelector = api.Namespace, "metadata.name="+api.MoveName
	group.update(func() {})
}

// A store is where an informer puts its values, as in [cluster.Store].
type store[T any] interface {
	Set(name string, value *T)
	Replace(values map[string]*T)
}

func watch[O runtime.Object, T any](group *Informers, client *rest.RESTClient, resource string, reduce func(O) *T, to store[T]) *informer {
	i := &informer{group: group, client: client, state: state{resource: resource, behindSince: time.Now()}}
	i.set = func(object runtime.Object) { to.Set(keyOf(object), reduce(object.(O))) }
	i.delete = func(object runtime.Object) { to.Set(keyOf(object), nil) }
	i.newList = func() (add func(runtime.Object), commit func()) {
		values := map[string]*T{}
		return func(object runtime.Object) { values[keyOf(object)] = reduce(object.(O)) }, func() { to.Replace(values) }
	}
	group.all, group.states = append(group.all, i), append(group.states, &i.state)
	return i
}

// Run returns once ctx is done.
func (group *Informers) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, logr.Discard()) // client-go would log each broken watch; we log each outage once
	var running sync.WaitGroup
	for _, i := range group.all {
		running.Go(func() { i.run(ctx) })
	}
	running.Wait()
}

// Unreachable reports whether the last request for some resource got no answer.
func (group *Informers) Unreachable() bool { return group.anyUnanswered() }

// restored makes the other informers list again: a watch would wait in silence for the revision that it had reached.
func (group *Informers) restored(finder *informer) {
	finder.doubtsCache.Store(true)
	if !group.noteRestore() {
		return
	}
	for _, i := range group.all {
		i.doubtsCache.Store(true)
		if stop := i.stop.Load(); i != finder && stop != nil {
			(*stop)()
		}
	}
}

// A nodeStore tells the Nodes that were deleted from those that are only missing from a list.
// It writes Unlisted first, so a reader that misses a Node finds the reason there.
type nodeStore struct{ *cluster.Cache }

func (s nodeStore) Set(name string, n *cluster.Node) {
	if n == nil {
		s.Unlisted.Set(name, nil)
	}
	s.Nodes.Set(name, n)
}

func (s nodeStore) Replace(listed map[string]*cluster.Node) {
	missing := maps.Clone(s.Nodes.ByName())
	maps.DeleteFunc(missing, func(name string, _ *cluster.Node) bool { return listed[name] != nil })
	s.Unlisted.Replace(missing)
	s.Nodes.Replace(listed)
}

// A blockStore keeps the malformed AddressBlocks apart.
type blockStore struct{ *cluster.Cache }

func (s blockStore) Set(name string, parsed *parsedBlock) {
	if parsed == nil {
		parsed = &parsedBlock{}
	}
	s.Blocks.Set(name, parsed.block)
	s.Malformed.Set(name, parsed.malformed)
}

func (s blockStore) Replace(listed map[string]*parsedBlock) {
	blocks, malformed := map[string]*cluster.Block{}, map[string]*cluster.MalformedBlock{}
	for name, parsed := range listed {
		if parsed.block != nil {
			blocks[name] = parsed.block
		} else {
			malformed[name] = parsed.malformed
		}
	}
	s.Blocks.Replace(blocks)
	s.Malformed.Replace(malformed)
}
