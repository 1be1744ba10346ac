package granter

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
)

var (
	prefix        = netip.MustParsePrefix
	whole         = prefix("10.32.0.0/12")
	first, second = prefix("10.32.0.0/26"), prefix("10.32.0.64/26")
)

// A rig is a node that owns both blocks. It stands in for the file and for the watcher of pods.
type rig struct {
	reconcile.Output[pods.Snapshot]
	t        *testing.T
	blocks   cluster.Store[cluster.Block]
	routed   reconcile.Output[datapath.Status]
	out      Outputs
	loop     *reconcile.Loop
	file     grant.Grant
	onRead   func() []ipam.Lease
	claimErr error
	saveErr  error
}

func (r *rig) load() (grant.Grant, error) { return r.file, nil }
func (r *rig) remove() error              { r.file = nil; return nil }

func (r *rig) save(g grant.Grant) error {
	if r.saveErr == nil {
		r.file = g
	}
	return r.saveErr
}

func (r *rig) Refresh() (*pods.Snapshot, error) { return &pods.Snapshot{Leases: r.onRead()}, nil }

func newRig(t *testing.T) *rig {
	r := &rig{t: t, onRead: func() []ipam.Lease { return nil }}
	claims := func() reconcile.Status { return reconcile.Status{Err: r.claimErr} }
	r.loop = New("here", File{r.load, r.save, r.remove}, Inputs{&r.blocks, &r.routed, r, claims}, &r.out)
	r.own(first, "here")
	r.own(second, "here")
	return r
}

func (r *rig) own(block netip.Prefix, node string) {
	r.blocks.Set(block.String(), &cluster.Block{UID: block.String() + node, Revision: 1, CIDR: block, Range: whole, Node: node})
}

func planOf(granted ...netip.Prefix) blocks.Plan {
	return blocks.Plan{Range: whole, Share: grant.Share{Gateway: prefix("10.32.0.1/12"), Blocks: granted}}
}

func (r *rig) route(plan blocks.Plan, inSync, wasInSync bool) error {
	r.routed.Publish(&datapath.Status{
		State: datapath.State{OwnRanges: []netip.Prefix{whole}}, Plan: &planner.Plan{Ranges: []blocks.Plan{plan}},
		InSync: inSync, WasInSync: wasInSync,
	})
	return r.loop.Reconcile(r.t.Context())
}

func (r *rig) want(err error, usable bool, granted ...netip.Prefix) {
	r.t.Helper()
	share, _ := r.file.Find(first.Addr())
	if got, want := fmt.Sprint(err, *r.out.Usable.Load(), share.Blocks), fmt.Sprint(nil, usable, granted); got != want {
		r.t.Fatalf("the error, usable and the grant are %s, want %s", got, want)
	}
}

func TestNothingIsGrantedUntilTheDatapathHasWorkedOnce(t *testing.T) {
	r := newRig(t)
	r.want(r.loop.Reconcile(t.Context()), false)
	r.want(r.route(planOf(first), false, false), false)
	r.want(r.route(planOf(first), true, true), true, first)
	r.want(r.route(planOf(first, second), false, true), false, first, second)
}

func TestOnlyANewNodeWaitsForItsNextBlock(t *testing.T) {
	r, claiming := newRig(t), planOf(first)
	claiming.Claim = second
	r.want(r.route(claiming, true, true), false, first)
	r.want(r.route(planOf(first), true, true), true, first)
	r.want(r.route(claiming, true, true), true, first)
}

func TestALostBlockIsWithdrawnWithNoPlan(t *testing.T) {
	r := newRig(t)
	r.file = grant.Grant{planOf(first, second).Share}
	r.own(second, "other")
	r.want(r.loop.Reconcile(t.Context()), false, first)
}

func TestALostBlockIsWithdrawnOnAFullDiskToo(t *testing.T) {
	r := newRig(t)
	r.file, r.saveErr = grant.Grant{planOf(first, second).Share}, errors.New("full")
	r.own(second, "other")
	if err := r.loop.Reconcile(t.Context()); !errors.Is(err, r.saveErr) || r.file != nil {
		t.Errorf("the grant is %v, and the error %v", r.file, err)
	}
}

func TestAPartialPlanGrantsNothing(t *testing.T) {
	r := newRig(t)
	plan := &planner.Plan{Partial: true, Ranges: []blocks.Plan{planOf(first)}}
	r.routed.Publish(&datapath.Status{State: datapath.State{OwnRanges: []netip.Prefix{whole}}, Plan: plan, InSync: true, WasInSync: true})
	r.want(r.loop.Reconcile(t.Context()), false)
}

func TestALostGatewayTakesTheWholeShareWithIt(t *testing.T) {
	r := newRig(t)
	r.file = grant.Grant{planOf(first, second).Share}
	r.own(first, "other")
	r.want(r.loop.Reconcile(t.Context()), false)
}

func TestAStalePlanCannotGrantALostBlock(t *testing.T) {
	r := newRig(t)
	r.blocks.Set(second.String(), nil)
	r.want(r.route(planOf(first, second), true, true), true, first)
}

func TestAStalePlanCannotGrantInARangeThatIsNotTheClusters(t *testing.T) {
	r, theirs := newRig(t), prefix("10.244.0.0/16")
	r.want(r.route(planOf(first), true, true), true, first)
	r.blocks.Set("oldest", &cluster.Block{CIDR: prefix("10.244.0.0/26"), Range: theirs, Node: "other"})
	r.want(r.route(planOf(first, second), true, true), true, first)
}

func TestASpareBlockLeavesTheGrantBeforeItsLeasesAreRead(t *testing.T) {
	for _, racingADD := range []bool{false, true} {
		r, spare := newRig(t), planOf(first)
		r.want(r.route(planOf(first, second), true, true), true, first, second)
		r.onRead = func() []ipam.Lease {
			r.want(nil, true, first)
			if racingADD {
				return []ipam.Lease{{Addrs: []netip.Addr{second.Addr()}}}
			}
			return nil
		}
		spare.Spare = r.blocks.Get(second.String())
		r.want(r.route(spare, true, true), true, first)
		if retired := r.out.Retired.Load() != nil; retired == racingADD {
			t.Fatalf("with a racing ADD %t, retired is %t", racingADD, retired)
		}
		// This plan was made before the planner heard of the outcome.
		err := r.route(planOf(first, second), true, true)
		if racingADD {
			r.want(err, true, first, second)
		} else {
			r.want(err, true, first)
		}
	}
}

func TestANodeWithNoBlockSaysWhy(t *testing.T) {
	r, plan := newRig(t), planOf()
	if err := r.route(plan, true, true); err == nil || !strings.Contains(err.Error(), "has claimed a block") {
		t.Errorf("while the datapath is behind the cache: %v", err)
	}
	r.own(first, "other")
	r.own(second, "other")
	r.claimErr = errors.New("forbidden")
	failure, _ := errors.AsType[reconcile.Error](r.route(plan, true, true))
	if failure.Reason != api.ReasonNoAddressBlock || !strings.Contains(failure.Error(), "forbidden") || *r.out.Usable.Load() {
		t.Errorf("while waiting: %+v", failure)
	}
	plan.Share.Exhausted = true
	failure, _ = errors.AsType[reconcile.Error](r.route(plan, true, true))
	if failure.Reason != api.ReasonRangeExhausted {
		t.Errorf("with the range used up: %+v", failure)
	}
}
