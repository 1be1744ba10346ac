package status

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node/grant"
	"weave-cni/internal/usertext"
)

// A PodWarner records an Event about a Pod.
type PodWarner func(ctx context.Context, pod *cluster.Pod, reason, message string) error

// NewFixedEvents returns the controller that tells a Pod, once, that it runs without the fixed addresses that it asks for.
// ADD cannot, since the cause is that it has not seen the annotation.
func NewFixedEvents(c config.Config, pods *cluster.Store[cluster.Pod], warn PodWarner) *reconcile.Loop {
	told := map[string]bool{}
	tell := func(ctx context.Context) (err error) {
		stillTold := map[string]bool{}
		for _, pod := range pods.List() {
			if pod.Fixed == nil || pod.Node != c.Node {
				continue
			}
			var failure error
			if message := whyIgnored(c, pod); message != "" {
				if !told[pod.UID] {
					failure = warn(ctx, pod, api.ReasonFixedIgnored, message)
				}
				stillTold[pod.UID], err = failure == nil, errors.Join(err, failure)
			}
		}
		told = stillTold
		return err
	}
	return (&reconcile.Loop{Name: "events", StrictBackoff: true, Reconcile: tell}).Watch(reconcile.Tick, pods)
}

// whyIgnored returns "" for a Pod that has its addresses, or has none yet.
func whyIgnored(c config.Config, pod *cluster.Pod) string {
	lacksOne := len(pod.Fixed.Addrs) == 0 ||
		slices.ContainsFunc(pod.Fixed.Addrs, func(a netip.Addr) bool { return !slices.Contains(pod.Addrs, a) })
	if len(pod.Addrs) == 0 || !lacksOne {
		return ""
	}
	cause := "its runtime does not pass a Pod's annotations to the plugin, or the conflist has been edited and lacks the capability " +
		"io.kubernetes.cri.pod-annotations; or the Pod started before it had this annotation, and needs a restart"
	if len(c.FixedRanges) == 0 {
		cause = "the agents have no WEAVE_FIXED_RANGE; set that, and restart the Pod"
	}
	return fmt.Sprintf("the Pod has %s, and not what its annotation %s asks for: %s",
		usertext.Join(pod.Addrs, ","), grant.FixedAnnotation, cause)
}
