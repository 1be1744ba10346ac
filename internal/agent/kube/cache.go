package kube

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"weave-cni/internal/agent/cluster"
)

// A Cache is the agent's copy of the cluster. Without policy, its last two stores stay empty.
type Cache struct {
	Nodes      Store[cluster.Node]
	Blocks     Store[cluster.Block]
	Pods       Store[cluster.Pod]
	Namespaces Store[cluster.Namespace]
	Policies   Store[cluster.Policy]

	host    string
	running []func() (bool, error)
}

// Listeners are told when a kind of object has changed. They must not block.
type Listeners struct{ Nodes, Blocks, Pods, Policies func() }

// Fill starts the informers, and returns at once. With no listener for policies it leaves those and namespaces out.
func (c *Client) Fill(ctx context.Context, cache *Cache, on Listeners) {
	cache.host = c.Host
	cache.Pods.fields = "status.phase!=Succeeded,status.phase!=Failed" // their addresses are another's by now
	run(ctx, cache, &cache.Nodes, c.core, "nodes", reduceNode, on.Nodes)
	run(ctx, cache, &cache.Blocks, c.blocks, blockResource, reduceBlock, on.Blocks)
	run(ctx, cache, &cache.Pods, c.core, "pods", reducePod, on.Pods)
	if on.Policies != nil {
		run(ctx, cache, &cache.Namespaces, c.core, "namespaces", reduceNamespace, on.Policies)
		run(ctx, cache, &cache.Policies, c.networking, "networkpolicies", reducePolicy, on.Policies)
	}
}

func run[O runtime.Object, T any](ctx context.Context, cache *Cache, s *Store[T], client *rest.RESTClient, resource string, reduce func(O) *T, changed func()) {
	s.client, s.host, s.resource = client, cache.host, resource
	s.reduce = func(object runtime.Object) *T { return reduce(object.(O)) }
	s.start(ctx, changed)
	cache.running = append(cache.running, s.state)
}

// State reports whether the cache has ever been complete, and why it is not up to date, if it is not.
func (c *Cache) State() (complete bool, problem error) {
	complete = true
	for _, state := range c.running {
		synced, failure := state()
		complete, problem = complete && synced, cmp.Or(problem, failure)
	}
	if !complete && problem == nil {
		problem = fmt.Errorf("waiting for the Kubernetes API at %s", c.host)
	}
	return complete, problem
}
