package claims

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
)

// fakeAPI records its writes, and refuses those about one thing.
type fakeAPI struct {
	refuse string
	writes []string
}

func (f *fakeAPI) write(what string) (bool, error) {
	if what == f.refuse {
		return false, errors.New("refused")
	}
	f.writes = append(f.writes, what)
	return true, nil
}

func (f *fakeAPI) Claim(_ context.Context, block, _ netip.Prefix, _ string) (bool, error) {
	return f.write(block.String())
}
func (f *fakeAPI) Release(_ context.Context, b *cluster.Block) (bool, error) { return f.write(b.Name) }
func (f *fakeAPI) NodeIsGone(_ context.Context, name string) (bool, error) {
	return name == "gone", nil
}

func TestThePlanIsCarriedOutInOrder(t *testing.T) {
	var plan reconcile.Output[planner.Plan]
	plan.Publish(&planner.Plan{
		Ranges: []blocks.Plan{
			{Claim: netip.MustParsePrefix("10.32.0.0/26"), Delete: []*cluster.Block{{Name: "own", UID: "1", Node: "here"}}},
			{Claim: netip.MustParsePrefix("fd00::/122")},
		},
		Swept: []*cluster.Block{{Name: "of-a-node-not-cached-yet", UID: "2", Node: "new"}, {Name: "orphan", UID: "3", Node: "gone"}},
	})
	for refused, want := range map[string]string{
		"":             "10.32.0.0/26 fd00::/122 orphan own",
		"own":          "10.32.0.0/26 fd00::/122 orphan",
		"10.32.0.0/26": "orphan own", // or IPv6 would become the cluster's first family
	} {
		api := &fakeAPI{refuse: refused}
		err := New("here", api, &plan).Reconcile(t.Context())
		if got := strings.Join(api.writes, " "); got != want || (err != nil) != (refused != "") {
			t.Errorf("with %q refused: wrote %q, and returned %v", refused, got, err)
		}
	}
}

func TestEachBlockGetsOneDELETEAtMost(t *testing.T) {
	var plan reconcile.Output[planner.Plan]
	plan.Publish(&planner.Plan{Swept: []*cluster.Block{
		{Name: "spare", UID: "1", Node: "here"}, {Name: "finalized", UID: "2", Node: "here", Terminating: true},
		{Name: "vanished", UID: "3", Node: "here", Vanished: true},
	}})
	api := &fakeAPI{}
	loop := New("here", api, &plan)
	err := errors.Join(loop.Reconcile(t.Context()), loop.Reconcile(t.Context()))
	if err != nil || strings.Join(api.writes, " ") != "spare" {
		t.Errorf("it wrote %q, and returned %v", api.writes, err)
	}
}

func TestAnObsoleteClaimIsDeletedBeforeItsBlockIsReclaimed(t *testing.T) {
	var plan reconcile.Output[planner.Plan]
	vanished := &cluster.Block{CIDR: netip.MustParsePrefix("10.32.0.0/26"), Obsolete: &cluster.Block{Name: "obsolete", Node: "there"}}
	plan.Publish(&planner.Plan{Ranges: []blocks.Plan{{Reclaim: []*cluster.Block{vanished}}}})
	api := &fakeAPI{}
	if err := New("here", api, &plan).Reconcile(t.Context()); err != nil || strings.Join(api.writes, " ") != "obsolete 10.32.0.0/26" {
		t.Errorf("it wrote %q, and returned %v", api.writes, err)
	}
}
