package kube

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/fields"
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
	all            []*informer
	wantsOtherPods chan bool // has the latest wish that Run has not seen
}

// A Scope says what an agent reads.
type Scope struct {
	Node   string
	Policy bool // what only policy needs
	// Move adds the ConfigMap of a move, and all Pods for good: the old network's daemons are among them.
	Move bool
}

// Informers returns the informers that fill the cache, and publish how fresh it is.
func (c *Client) Informers(into *cluster.Cache, scope Scope, publish func(*cluster.Freshness)) *Informers {
	group := &Informers{tracker: tracker{host: c.host, publish: publish, warned: map[outage]bool{}}, wantsOtherPods: make(chan bool, 1)}
	watch(group, c.core, nodes, reduce.Node, nodeStore{into}).polls = true
	watch(group, c.custom, crd.AddressBlocks, parseBlock, blockStore{into}).emptyIfUndefined = true
	watch(group, c.custom, crd.MulticastReports, reduceMulticastReport, &into.Multicast).optional = true
	ownPods := watchKeyed(group, c.core, pods, packPod, &into.Pods)
	otherPods := watchKeyed(group, c.core, pods, packPod, &into.OtherPods)
	ownPods.fieldSelector = notEnded + "," + fields.OneTermEqualSelector("spec.nodeName", scope.Node).String()
	otherPods.fieldSelector = notEnded + "," + fields.OneTermNotEqualSelector("spec.nodeName", scope.Node).String()
	otherPods.resumes, otherPods.ofOtherNodes, otherPods.onDemand, otherPods.idle = true, true, !scope.Move, !scope.Move
	if scope.Move {
		order := watch(group, c.core, "configmaps", reduce.Order, &into.Orders)
		order.namespace, order.fieldSelector = api.Namespace, "metadata.name="+api.MoveName
	}
	if scope.Policy {
		watch(group, c.custom, crd.AddressReports, reduceReport, &into.Reports).optional = true
		watch(group, c.core, "namespaces", reduceNamespace, &into.Namespaces)
		watch(group, c.networking, "networkpolicies", reducePolicy, &into.Policies)
	}
	group.update(func() {})
	return group
}

// WantOtherPods starts or stops reading the Pods of other nodes. Only one goroutine may call it.
func (group *Informers) WantOtherPods(wanted bool) {
	select {
	case <-group.wantsOtherPods:
	default:
	}
	group.wantsOtherPods <- wanted
}

// A store is where an informer puts its values, as in [cluster.Store].
type store[T any] interface {
	Set(name string, value *T)
	Replace(values map[string]*T)
	Shared(name string, value *T) *T
}

func watch[O runtime.Object, T any](group *Informers, client *rest.RESTClient, resource string, reduce func(O) *T, to store[T]) *informer {
	return watchKeyed(group, client, resource, func(object O) (string, *T) { return keyOf(object), reduce(object) }, to)
}

// watchKeyed takes a reducer that also returns the object's key, as keyOf gives it.
func watchKeyed[O runtime.Object, T any](
	group *Informers, client *rest.RESTClient, resource string, reduce func(O) (string, *T), to store[T],
) *informer {
	i := &informer{group: group, client: client, state: state{resource: resource, behindSince: time.Now()}}
	i.set = func(object runtime.Object) { to.Set(reduce(object.(O))) }
	i.delete = func(object runtime.Object) { to.Set(keyOf(object), nil) }
	i.newObject = func() runtime.Object { return reflect.New(reflect.TypeFor[O]().Elem()).Interface().(O) }
	i.newList = func() (add func(runtime.Object), commit func()) {
		values := map[string]*T{}
		return func(object runtime.Object) {
			key, value := reduce(object.(O))
			values[key] = to.Shared(key, value)
		}, func() { to.Replace(values) }
	}
	group.all, group.states = append(group.all, i), append(group.states, &i.state)
	return i
}

// Run returns once ctx is done.
func (group *Informers) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, logr.Discard()) // client-go would log each broken watch; we log each outage once
	var running sync.WaitGroup
	for _, i := range group.all {
		if i.onDemand {
			running.Go(func() { i.runOnDemand(ctx, group.wantsOtherPods) })
		} else {
			running.Go(func() { i.run(ctx) })
		}
	}
	running.Wait()
}

// runOnDemand empties the store whenever it stops.
func (i *informer) runOnDemand(ctx context.Context, wishes <-chan bool) {
	await := func(wanted bool) bool {
		for {
			select {
			case <-ctx.Done():
				return false
			case wish := <-wishes:
				if wish == wanted {
					return true
				}
			}
		}
	}
	for await(true) {
		i.group.setIdle(&i.state, false)
		wanted, stop := context.WithCancel(ctx)
		go func() { await(false); stop() }()
		if i.run(wanted); ctx.Err() != nil {
			return
		}
		i.group.setIdle(&i.state, true) // first, so that nobody takes the empty store for the truth
		_, commit := i.newList()
		commit()
		i.position = position{}
	}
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

func (s nodeStore) Shared(name string, n *cluster.Node) *cluster.Node { return s.Nodes.Shared(name, n) }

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

// Shared shares nothing, since a block is small.
func (blockStore) Shared(_ string, parsed *parsedBlock) *parsedBlock { return parsed }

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
