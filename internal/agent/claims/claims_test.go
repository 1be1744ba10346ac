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
			{Claim: netip.MustParsePrefix("10.32.0.0/26"), Delete: []*cluster.Block{{Name: "own", Node: "here"}}},
			{Claim: netip.MustParsePrefix("fd00::/122")},
		},
		Swept: []*cluster.Block{{Name: "of-a-node-not-cached-yet", Node: "new"}, {Name: "orphan", Node: "gone"}},
	})
	for refused, want := range map[string]string{
		"":             "10.32.0.0/26 own fd00::/122 orphan",
		"own":          "10.32.0.0/26 fd00::/122 orphan",
		"10.32.0.0/26": "", // or IPv6 would become the cluster's first family
	} {
		api := &fakeAPI{refuse: refused}
		err := New("here", api, &plan).Reconcile(t.Context())
		if got := strings.Join(api.writes, " "); got != want || (err != nil) != (refused != "") {
			t.Errorf("with %q refused: wrote %q, and returned %v", refused, got, err)
		}
	}
}
