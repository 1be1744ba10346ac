package blocks

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
)

var ledgerRange, theBlock = netip.MustParsePrefix("10.32.0.0/12"), netip.MustParsePrefix("10.32.0.64/26")

// A history is what the node "here" sees of one block, which at first is the node "there"'s.
type history struct {
	*Ledger
	Evidence
	t       *testing.T
	used    bool
	holding cluster.Holding
}

func newHistory(t *testing.T) *history {
	h := &history{Ledger: NewLedger("here", []netip.Prefix{ledgerRange}, time.Hour), t: t}
	h.Evidence = Evidence{Now: time.Unix(1000, 0), Current: true, InUse: func(*cluster.Block) bool { return h.used }}
	h.Nodes = map[string]*cluster.Node{"here": {Name: "here"}, "there": {Name: "there"}, "third": {Name: "third"}}
	h.claim("there", 500)
	h.after(0, "there")
	return h
}

func (h *history) claim(node string, at int64) {
	h.Objects = []*cluster.Block{{
		Name: cluster.BlockName(theBlock), UID: fmt.Sprint(node, at), CIDR: theBlock, Range: ledgerRange, Node: node,
		Created: time.Unix(at, 0), Revision: uint64(at),
	}}
}

func (h *history) publish(node string, serial int64, held ...netip.Prefix) {
	holding := cluster.Holding{Serial: serial, Blocks: map[netip.Prefix][]netip.Prefix{ledgerRange: held}}
	h.Nodes[node] = &cluster.Node{Name: node, Published: cluster.Published{Holding: holding}}
}

// after updates the ledger now and once the time has passed, and wants the block's node, and what is unusual about the two.
func (h *history) after(passed time.Duration, want string) {
	h.t.Helper()
	h.Update(h.Evidence)
	h.Now = h.Now.Add(passed)
	nodes, standing, holding := h.Update(h.Evidence)
	h.holding = holding
	got := "none"
	if b := standing[cluster.BlockName(theBlock)]; b != nil {
		notes := map[string]bool{"vanished": b.Vanished, "obsolete": b.Obsolete != nil, "orphan": nodes[b.Node] == nil}
		words := slices.DeleteFunc([]string{"vanished", "obsolete", "orphan"}, func(word string) bool { return !notes[word] })
		got = strings.Join(append([]string{b.Node}, words...), " ")
	}
	if got != want {
		h.t.Fatalf("the block is %q, want %q", got, want)
	}
}

func TestAVanishedBlockGoesOnlyOnEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		evidence func(*history)
		want     string
	}{
		"none":                        {func(*history) {}, "there vanished"},
		"an older holding comes back": {func(h *history) { h.publish("there", 4) }, "there vanished"},
		"its holding is wiped":        {func(h *history) { h.publish("there", 0) }, "there vanished"},
		"it is given back":            {func(h *history) { h.publish("there", 6) }, "none"},
		"its Node is deleted":         {func(h *history) { delete(h.Nodes, "there") }, "none"},
		"it is another's":             {func(h *history) { h.claim("third", 600) }, "third"},
		"it is claimed again":         {func(h *history) { h.claim("there", 600) }, "there"},
		"an older claim comes back":   {func(h *history) { h.claim("third", 400) }, "there vanished obsolete"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(t)
			h.publish("there", 5, theBlock)
			h.after(0, "there")
			h.Objects = nil
			h.after(24*time.Hour, "there vanished")
			c.evidence(h)
			h.after(0, c.want)
			h.after(24*time.Hour, c.want)
		})
	}
}

func TestTheBlockOfANodeWithNoHoldingStandsWhileItIsUsedOrTheAPIIsSilent(t *testing.T) {
	h := newHistory(t)
	h.Objects, h.used = nil, true
	h.after(time.Hour, "there vanished")
	h.used, h.Current = false, false
	h.after(time.Hour, "there vanished")
	h.Current = true
	h.after(unvouchedTimeout, "there vanished")
	h.after(time.Second, "none")
}

func TestANewAgentKnowsVanishedBlocksByHoldingsAndRoutes(t *testing.T) {
	for _, learn := range []func(*history){
		func(h *history) { h.publish("there", 5, theBlock) }, func(h *history) { h.Recall(theBlock, "there", h.Now) },
	} {
		h := newHistory(t)
		h.Ledger, h.Objects = NewLedger("here", h.ranges, time.Hour), nil
		h.after(0, "none")
		learn(h)
		h.after(time.Second, "there vanished")
	}
}

func TestAHoldingThatIsNoLongerKeptUpDoesNotBringABlockBack(t *testing.T) {
	h := newHistory(t)
	h.publish("there", 5, theBlock)
	h.claim("third", 600)
	h.publish("third", 1, theBlock)
	h.after(0, "third")
	h.Objects = nil
	h.publish("third", 2)
	h.after(0, "none")
}

func TestAHoldingCountsOnlyForBlocksOfTheRanges(t *testing.T) {
	h := newHistory(t)
	h.Objects = nil
	h.publish("third", 1, netip.MustParsePrefix("10.32.0.0/12"), netip.MustParsePrefix("192.0.2.0/26"), netip.Prefix{}, theBlock)
	if _, standing, _ := h.Update(h.Evidence); len(standing) != 1 {
		t.Errorf("these stand: %v", standing)
	}
	h.after(0, "there vanished")
}

func TestANodeThatIsOnlyMissingStandsUnlessItsBlocksShowItDeleted(t *testing.T) {
	for hasObject, want := range map[bool]string{true: "there orphan", false: "there vanished"} {
		h := newHistory(t)
		h.Unlisted, h.used = map[string]*cluster.Node{"there": h.Nodes["there"]}, true
		delete(h.Nodes, "there")
		h.after(unlistedTimeout, "there")
		if !hasObject {
			h.Objects = nil
		}
		h.after(time.Minute, want)
		h.Objects = nil
		h.after(time.Hour, "none")
	}
}

func TestANodeHoldsItsOwnVanishedBlockForAsLongAsItUsesIt(t *testing.T) {
	h := newHistory(t)
	h.claim("here", 600)
	h.after(0, "here")
	first := h.holding
	h.Objects, h.used = nil, true
	h.publish("here", first.Serial, theBlock)
	h.after(time.Hour, "here vanished")
	if fmt.Sprint(h.holding) != fmt.Sprint(first) || len(first.Blocks[ledgerRange]) != 1 {
		t.Fatalf("its holding went from %v to %v", first, h.holding)
	}
	h.used, h.Now = false, time.Unix(1, 0) // the clock may go back
	h.after(0, "none")
	if h.holding.Serial <= first.Serial || len(h.holding.Blocks) != 0 {
		t.Errorf("its holding went from %v to %v", first, h.holding)
	}
}

func TestANodeKeepsItsAddressesWhileItsStatusHasNone(t *testing.T) {
	h := newHistory(t)
	h.Nodes["there"] = &cluster.Node{Name: "there", Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	h.after(0, "there")
	h.Nodes["there"] = &cluster.Node{Name: "there"}
	if nodes, _, _ := h.Update(h.Evidence); len(nodes["there"].Addrs) != 1 {
		t.Errorf("the Node is %+v", nodes["there"])
	}
}

func TestAVanishedBlockIsReclaimedByItsNodeAndLeftAloneByOthers(t *testing.T) {
	whole := netip.MustParsePrefix("10.32.0.0/29") // two blocks
	facts := Facts{Nodes: map[string]*cluster.Node{"a": {}, "b": {}, "c": {}}}
	for i, node := range []string{"a", "b"} {
		b := &cluster.Block{UID: node, CIDR: cluster.LayoutOf(whole).Block(uint64(i)), Range: whole, Node: node, Vanished: true}
		facts.Blocks = append(facts.Blocks, b)
	}
	if p := NewPlanner("a", whole).Plan(facts); len(p.Reclaim) != 1 || p.Reclaim[0].Node != "a" || len(p.Share.Blocks) != 1 {
		t.Errorf("its node plans %+v", p)
	}
	if p := NewPlanner("c", whole).Plan(facts); p.Claim.IsValid() || len(p.Reclaim)+len(p.Delete) > 0 {
		t.Errorf("another plans %+v", p)
	}
}

func TestANodeThatIsCreatedAgainKeepsItsKeyUntilItsAgentSpeaks(t *testing.T) {
	h := newHistory(t)
	var kept []bool
	for _, published := range []cluster.Published{{MTU: 1440, Encryption: &cluster.Encryption{}}, {}, {MTU: 1450}} {
		h.Nodes["there"] = &cluster.Node{Name: "there", Published: published}
		nodes, _, _ := h.Update(h.Evidence)
		kept = append(kept, nodes["there"].Published.Encryption != nil)
	}
	if !slices.Equal(kept, []bool{true, true, false}) {
		t.Errorf("got %v", kept)
	}
}

func TestANodeDeletesItsOwnObsoleteClaim(t *testing.T) {
	obsolete := &cluster.Block{Node: "here"}
	facts := Facts{Blocks: []*cluster.Block{
		{Node: "there", Obsolete: obsolete}, {Node: "there", Obsolete: &cluster.Block{Node: "third"}}, {Node: "there"},
	}}
	if got := (&Sweeper{Node: "here"}).Sweep(facts); !slices.Equal(got, []*cluster.Block{obsolete}) {
		t.Errorf("got %v", got)
	}
}

func TestANodeCountsAsOfTheFirstReleaseUntilALaterOneIsUp(t *testing.T) {
	l := NewLedger("me", nil, time.Hour)
	for _, step := range []struct {
		message string
		isFirst bool
	}{{"weave-cni has joined this node to the pod network", true}, {"a fault", true}, {cluster.UpMessage, false}, {"a fault", false}} {
		n := &cluster.Node{Name: "you", Published: cluster.Published{MTU: 1450, Condition: cluster.Condition{Message: step.message}}}
		nodes, _, _ := l.Update(Evidence{Nodes: map[string]*cluster.Node{"you": n}})
		if nodes["you"].Published.IsFirstRelease() != step.isFirst {
			t.Fatalf("after %q it is not %t", step.message, step.isFirst)
		}
	}
}
