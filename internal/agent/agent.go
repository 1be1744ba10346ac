// Package agent is weave-kube: it installs the plugin, joins the node to the others,
// and enforces NetworkPolicy. Pods never wait for it, and it leaves all in place when it stops.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/kube"
	"weave-cni/internal/agent/probe"
	"weave-cni/internal/node"
	"weave-cni/internal/version"
	"weave-cni/netutil"
)

const (
	// tick is how often the agent looks for damage.
	tick = time.Second
	// Every so many ticks it also looks for what the kernel does not announce.
	ticksPerSurvey = 10
	// settle lets a burst of changes become one round of work.
	settle = 20 * time.Millisecond
)

type agent struct {
	config.Config
	client *kube.Client
	cache  kube.Cache
	tasks  *tasks

	network  *network
	enforcer *enforcer
	flows    *forgetter
	prober   probe.Prober
	events   events
}

// Run returns nil once ctx is done. It fails only if it cannot start, and keeps trying all else.
func Run(ctx context.Context, c config.Config) (err error) {
	a := &agent{Config: c, tasks: newTasks()}
	slog.Info("starting", "version", version.Version, "node", c.Node, "range", c.RangeText())
	for _, note := range c.Notes {
		slog.Info(note)
	}
	if a.client, err = kube.Connect(); err != nil {
		return err
	}
	// A netlink socket each, since they run side by side.
	networkHost, networkErr := node.Open()
	policyHost, policyErr := node.Open()
	if err := errors.Join(networkErr, policyErr); err != nil {
		return err
	}
	a.network, a.enforcer = newNetwork(a, networkHost), newEnforcer(a, policyHost)
	a.flows = &forgetter{agent: a, pending: map[netip.Addr]int{}}
	a.client.Fill(ctx, &a.cache, a.listeners())
	failed := make(chan error, 1)
	if err := a.serve(failed); err != nil {
		return err
	}
	go func() { failed <- netutil.Watch(a.notice) }()
	if !a.awaitCache(ctx) {
		return nil
	}
	a.tasks.start(ctx, map[task]func(context.Context) error{
		policyTask: a.enforcer.sync, flowsTask: a.flows.sync, networkTask: a.network.sync, claimsTask: a.settleClaims, nodeTask: a.publish,
	})
	return a.keepTime(ctx, failed)
}

// awaitCache comes before any change to the node: half a picture of the cluster would undo a working network.
func (a *agent) awaitCache(ctx context.Context) bool {
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(pause+time.Millisecond, 200*time.Millisecond) {
		if complete, _ := a.cache.State(); complete {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

func (a *agent) listeners() kube.Listeners {
	on := kube.Listeners{
		Nodes: a.network.replan,
		Blocks: func() {
			a.network.replan()
			a.enforcer.followChurn()
		},
		Pods: func() {
			a.network.outdated.Store(true) // the next tick is soon enough
			a.enforcer.followChurn()
		},
	}
	if a.EnforcePolicy {
		on.Policies = a.enforcer.recompile
	}
	return on
}

func (a *agent) notice(c netutil.Change) {
	a.network.overlay.Notice(c)
	if c.Object == "link" || c.Object == "" {
		a.network.replan()
		a.enforcer.resurvey()
	}
}

func (a *agent) keepTime(ctx context.Context, failed <-chan error) error {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for count := 0; ; count++ {
		if count%ticksPerSurvey == 0 {
			a.network.replan()
			a.enforcer.resurvey()
		}
		for _, t := range allTasks {
			a.tasks.nudge(t)
		}
		if v := a.network.view.Load(); v.state != nil {
			a.prober.Round(v.state.Peers, v.state.MTU)
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return fmt.Errorf("%w; the kubelet will start the agent again", err)
		case <-ticker.C:
		}
	}
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }
