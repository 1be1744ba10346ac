package plugin

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/node/admission"
)

// admit keeps a pod from running with no network: under NetworkPolicy it passes nothing until it is admitted.
// That is the agent's work, which ADD neither does nor waits for while the agent is there and up to date.
func (a *addition) admit() error {
	state, silence := admission.Look()
	if state == admission.Unneeded || state == admission.Present {
		return nil
	}
	tables, err := admission.OpenTables()
	if tables == nil {
		return err
	}
	defer tables.Close()
	pod := admission.Pod{
		HostVeth: a.veth.Name, MAC: a.pod.Interface.MAC, Addrs: a.allocation.addrs(), OtherBridge: a.Bridge != node.ClusterBridge,
	}
	if namespace, _, isPod := strings.Cut(a.requested.pod, "/"); isPod {
		pod.Namespace = namespace
	}
	if state == admission.Behind {
		return awaitAdmission(tables, pod)
	}
	if err = tables.Admit(pod); err == nil {
		return nil
	}
	a.unadmitted = errorf(types.ErrTryAgainLater, "this node's agent, its weave-net pod, has been away for %v, "+
		"and without it this pod would have no network: %w; see kubectl get pods -n kube-system -l name=weave-net -o wide",
		silence.Round(time.Second), err)
	if !a.avoidUnclean(err) && silence <= admission.Grace {
		a.unadmitted = nil // the agent is probably restarting
	}
	return a.unadmitted
}

// avoidUnclean reports whether another attempt may get an address that can be admitted.
func (a *addition) avoidUnclean(err error) bool {
	unclean, ok := errors.AsType[admission.UncleanError](err)
	inBlock := func(held address) bool { return held.prefix.Addr() == unclean.Addr && held.block.IsValid() }
	if !ok || !slices.ContainsFunc(a.allocation.addresses, inBlock) || slices.Contains(a.requested.addrs, unclean.Addr) {
		return false
	}
	a.avoid = append(a.avoid, unclean.Addr)
	return true
}

// awaitAdmission lets an agent that is behind the API decide: it may know the Pod from before, or that its namespace has no policy.
func awaitAdmission(tables *admission.Tables, pod admission.Pod) error {
	const timeout, interval = 3 * time.Second, 20 * time.Millisecond
	for deadline := time.Now().Add(timeout); !tables.Admits(pod); time.Sleep(interval) {
		if time.Now().After(deadline) {
			return errorf(types.ErrTryAgainLater, "this node's agent, its weave-net pod, is behind the Kubernetes API, "+
				"so it cannot tell which NetworkPolicies select this pod, and the pod would have no network; see that agent's log")
		}
	}
	return nil
}
