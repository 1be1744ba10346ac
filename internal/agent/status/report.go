// Package status tells how the agent is doing: over HTTP, as metrics, on its socket, and on its Node.
// It only reads what the controllers publish.
package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/denials"
	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/ledger"
	"weave-cni/internal/agent/mover"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/snooper"
	"weave-cni/internal/api"
	"weave-cni/internal/node/calls"
	"weave-cni/internal/version"
)

// A Reporter reads the controllers' state. It is safe for concurrent use once its fields are set.
type Reporter struct {
	Config    config.Config
	Cache     *cluster.Cache
	Freshness reconcile.Input[cluster.Freshness]
	Ledger    *ledger.Outputs
	Search    SearchFunc
	AwaitPods func(context.Context) bool // those of other nodes
	ProbeNow  func() (unprobed int)
	Advise    func() api.Advice
	Calls     func() *calls.Counts // nil while they are not known
	Loops     []*reconcile.Loop
	Warnings  []string // what the kernel lacks
	Ranges    reconcile.Input[ranges.Verdict]
	Plan      reconcile.Input[planner.Plan]
	Policy    reconcile.Input[enforcer.Status]
	Denied    *denials.Counts
	Datapath  reconcile.Input[datapath.Status]
	Probes    reconcile.Input[paths.Probes]
	Up        reconcile.Input[installer.Up]
	Guarded   reconcile.Input[bool]

	Multicast      reconcile.Input[datapath.Multicast]
	Members        reconcile.Input[snooper.Status]
	OverFloodLimit func() (packets uint64)

	Idle atomic.Bool // the agent of a move has nothing left to do
}

func (r *Reporter) report() api.Report {
	routed := r.Datapath.Load()
	report := api.Report{
		Version: version.String(), Ready: r.ready(), Problems: r.problems(routed),
		Node: r.Config.Node, MAC: vxlan.MAC(r.Config.Node).String(),
		Peers: []api.Peer{}, StalePods: []api.StalePod{}, Policy: api.Policy{Enabled: r.Config.EnforcePolicy, Held: []string{}},
		DirectRouting: r.Config.DirectRouting, Encryption: r.describeEncryption(),
	}
	report.Move = r.move(routed)
	if enforced := r.Policy.Load(); enforced != nil {
		report.Policy = enforced.Summary
	}
	for _, whole := range r.Config.Ranges {
		report.Ranges = append(report.Ranges, r.describeRange(whole))
	}
	if !routed.Active() {
		return report
	}
	report.Address, report.MTU, report.StalePods = routed.Underlay.Addr, routed.MTU, append(report.StalePods, routed.Plan.StalePods...)
	report.Encryption.Userspace = routed.Userspace
	probes := r.Probes.Value()
	report.Peers = slices.Grow(report.Peers, len(routed.Paths))
	for _, path := range routed.Paths {
		path = path.Probed(probes) // the datapath may not have seen them yet
		report.Peers = append(report.Peers, api.Peer{
			Node: path.Name, MAC: vxlan.MAC(path.Name).String(), Address: path.Address,
			Blocks: append([]netip.Prefix{}, path.Blocks...), State: path.State, Cause: path.Cause,
			Path: path.Kind.String(), Via: path.Via, Note: path.Note, SuggestedRelay: paths.SuggestRelay(path, routed.Paths),
		})
	}
	return report
}

func (r *Reporter) describeEncryption() api.Encryption {
	c, unset := r.Config.Encryption, api.EncryptionOff
	if r.loop(encryption.Name).Reason == api.ReasonNoPassword { // the node has not fallen back
		unset = api.EncryptionRequired
	}
	return api.Encryption{
		Mode: cmp.Or(c.Mode, unset), PreviousPassword: len(c.Passwords) > 1, TrustedSubnets: append([]netip.Prefix{}, c.Trusted...),
	}
}

// describeRange reads the latest plan, or before the first the cache: on a slow machine the datapath is minutes behind both.
func (r *Reporter) describeRange(whole netip.Prefix) api.Range {
	for _, p := range r.Plan.Value().Ranges {
		if p.Range == whole {
			return api.Range{
				CIDR: whole, Gateway: p.Share.Gateway.Addr(), Blocks: append([]netip.Prefix{}, p.Share.Blocks...),
				Used: p.Used, Free: p.Free, Unclaimed: p.Unclaimed, Exhausted: p.Share.Exhausted,
			}
		}
	}
	described := api.Range{CIDR: whole, Blocks: []netip.Prefix{}}
	for _, b := range r.Ledger.Blocks.List() {
		if b.Node == r.Config.Node && b.Range == whole {
			described.Blocks = append(described.Blocks, b.CIDR)
		}
	}
	slices.SortFunc(described.Blocks, netip.Prefix.Compare)
	return described
}

// ready reports whether a new pod would have a network.
func (r *Reporter) ready() bool {
	if r.Idle.Load() {
		return true
	}
	return r.isUp() && !slices.ContainsFunc(r.Loops, func(l *reconcile.Loop) bool { return l.Status().Reason != "" })
}

// isUp reports whether the node has got to the end of its start. Beside the old network, that is when it listens.
func (r *Reporter) isUp() bool {
	routed := r.Datapath.Value()
	return r.Up.Load() != nil || (routed.Stage.Beside && routed.InSync)
}

// move returns how far the kernel is with the move, since other nodes act on that at once.
func (r *Reporter) move(routed *datapath.Status) (m api.Move) {
	if r.Config.MoveFrom == "" {
		return m
	}
	if routed.Active() && (routed.InSync || (routed.Stage.Beside && len(routed.Old.Gateways) == 0)) {
		m = routed.Stage.Move
	} else if self := r.Cache.Nodes.Get(r.Config.Node); self != nil && self.Published.Move.HasReached(api.MoveListening) {
		m.State = self.Published.Move.State
	}
	m.From, m.State = r.Config.MoveFrom, cmp.Or(m.State, api.MoveStarting)
	m.Unguarded = m.From == api.Flannel && m.State == api.MoveStarting && !r.Guarded.Value()
	m.Attempt = cmp.Or(m.Attempt, mover.OrderIn(&r.Cache.Orders).Attempt)
	for _, loop := range r.Loops {
		s := loop.Status()
		if s.Reason == "" || time.Since(s.FailingSince) < conditionDelay {
			continue
		}
		if cause, _ := errors.AsType[reconcile.Error](s.Err); cause.Quiet {
			m.Waiting = strings.TrimPrefix(reconcile.OneLine(s.Err), "waiting for ")
		} else {
			m.Failure = cmp.Or(m.Failure, reconcile.OneLine(s.Err))
		}
	}
	return m
}

// cacheState reports whether the cache has synced. If it is incomplete or out of date, problem says why.
func (r *Reporter) cacheState() (synced bool, problem error) {
	switch f := r.Freshness.Value(); {
	case f.Problem == "":
		return f.Synced, nil
	case f.Synced && !f.BehindSince.IsZero():
		return true, fmt.Errorf("the agent has been behind the API for %v: %s", time.Since(f.BehindSince).Round(time.Second), f.Problem)
	default:
		return f.Synced, errors.New(f.Problem)
	}
}

func (r *Reporter) loop(name string) reconcile.Status {
	if i := slices.IndexFunc(r.Loops, func(l *reconcile.Loop) bool { return l.Name == name }); i >= 0 {
		return r.Loops[i].Status()
	}
	return reconcile.Status{}
}

func (r *Reporter) problems(routed *datapath.Status) []string {
	synced, apiErr := r.cacheState()
	errs := []error{apiErr}
	for _, loop := range r.Loops {
		if loop.Excused == nil || !loop.Excused() {
			errs = append(errs, loop.Status().Err)
		}
	}
	if synced && r.Cache.Nodes.Get(r.Config.Node) == nil {
		errs = append(errs, errors.New("this node's Node object is gone, so other nodes do not reach it and may take its blocks; "+
			"restart the kubelet to register it again"))
	}
	if routed.Active() && r.Config.MTU > routed.Underlay.PodMTU {
		errs = append(errs, fmt.Errorf("WEAVE_MTU is %d, but the link of %s leaves pods %d, so large packets are fragmented or lost; "+
			"lower WEAVE_MTU, or leave it out", r.Config.MTU, routed.Underlay.Addr, routed.Underlay.PodMTU))
	}
	if !r.isUp() && cmp.Or(errs...) == nil {
		errs = append(errs, errors.New("starting: "+r.startingStep(routed)))
	}
	problems := []string{}
	for _, err := range errs {
		if err != nil && !slices.Contains(problems, reconcile.OneLine(err)) {
			problems = append(problems, reconcile.OneLine(err))
		}
	}
	return append(append(problems, r.Ranges.Value().Warnings...), r.Warnings...)
}

// startingStep names what a node that is not up yet, though nothing has failed, is busy with.
func (r *Reporter) startingStep(routed *datapath.Status) string {
	switch {
	case r.Policy.Load() == nil:
		return "checking the range, and putting policy in force"
	case r.Plan.Load() == nil:
		return "installing the plugin"
	case !routed.Active() || routed.Plan != r.Plan.Load():
		return "setting up the bridge, tunnels, routes and rules"
	}
	return "writing the configuration"
}

// answer carries out a request from the socket.
func (r *Reporter) answer(request api.Request) api.Response {
	switch request.Ask {
	case api.AskReport:
		if !request.Probe {
			return api.Response{Result: r.report()}
		}
		unprobed, advice := r.ProbeNow(), r.Advise()
		report := r.report()
		report.Unprobed, report.Advice = unprobed, advice
		return api.Response{Result: report}
	case api.AskExplain:
		return r.explain(request)
	}
	return api.Response{Error: fmt.Sprintf("the agent does not know the request %.64q", request.Ask), BadRequest: true}
}
