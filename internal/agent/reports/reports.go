// Package reports tells other nodes the addresses of this node's new pods, so that their policies match those pods at once.
// The kubelet puts an address in a Pod's status only once it has pulled every image and every postStart hook has returned.
package reports

import (
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/reconcile"
)

// overlap is how long a pod stays in the report once its status has its addresses.
// Another node may see the two changes in either order, and a gap would flush the pod's connections.
const overlap = 30 * time.Second

// API is what the controller needs of the API server.
type API interface {
	Report(ctx context.Context, n *cluster.Node, pods []cluster.ReportedPod) error
}

// Inputs are all that the controller reads.
type Inputs struct {
	Nodes    *cluster.Store[cluster.Node]
	Pods     *cluster.Store[cluster.Pod]
	Reports  *cluster.Store[cluster.Report]
	Enforced reconcile.Input[enforcer.Status] // admits no pod while the cluster has no policy, so nothing is reported then
}

type controller struct {
	node         string
	api          API
	in           Inputs
	lastUnlisted map[string]time.Time // by UID: when the Pod's status last lacked one of its addresses
}

// New returns the controller for the named node.
func New(node string, api API, in Inputs) *reconcile.Loop {
	c := &controller{node: node, api: api, in: in, lastUnlisted: map[string]time.Time{}}
	loop := &reconcile.Loop{Name: "reports", Interval: reconcile.Tick, StrictBackoff: true, Reconcile: c.reconcile}
	return loop.Watch(reconcile.Settle, in.Enforced)
}

func (c *controller) reconcile(ctx context.Context) error {
	enforced, self := c.in.Enforced.Load(), c.in.Nodes.Get(c.node)
	if enforced == nil || self == nil {
		return nil
	}
	var have []cluster.ReportedPod
	if report := c.in.Reports.Get(c.node); report != nil {
		have = report.Pods
	}
	want := c.choose(enforced.World.AdmittedPods(), time.Now())
	if reflect.DeepEqual(have, want) {
		return nil
	}
	return c.api.Report(ctx, self, want)
}

func (c *controller) choose(admitted map[*cluster.Pod][]netip.Addr, now time.Time) (pods []cluster.ReportedPod) {
	maps.DeleteFunc(c.lastUnlisted, func(_ string, at time.Time) bool { return now.Sub(at) > overlap })
	for pod, addrs := range admitted {
		// Ask the cache, since an admitted Pod has the addresses that were reported too.
		listed := c.in.Pods.Get(pod.String())
		if listed != nil && slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !slices.Contains(listed.Addrs, addr) }) {
			c.lastUnlisted[pod.UID] = now
		}
		if _, recent := c.lastUnlisted[pod.UID]; recent {
			pods = append(pods, cluster.ReportedPod{UID: pod.UID, Addrs: addrs})
		}
	}
	slices.SortFunc(pods, func(a, b cluster.ReportedPod) int { return strings.Compare(a.UID, b.UID) })
	return pods
}
