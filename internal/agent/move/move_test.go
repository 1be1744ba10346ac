package move

import (
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// facts are those of the node b, on which all is up. Its peers are written like "a=listening c=".
func facts(step, state, peers string) Facts {
	f := Facts{
		Self: "b", State: state, Order: cluster.Order{Step: step}, IsUp: true, IsListening: true,
		Nodes: map[string]*cluster.Node{}, HasDaemon: map[string]bool{}, Unanswering: map[string]bool{},
	}
	for peer := range strings.FieldsSeq(peers + " b=" + state) {
		name, published, _ := strings.Cut(peer, "=")
		f.Nodes[name], f.HasDaemon[name] = &cluster.Node{Name: name, Published: cluster.Published{Move: api.Move{State: published}}}, true
	}
	return f
}

type steps map[string]struct {
	step, state, peers string
	change             func(*Facts)
	want               string // the state, and the start of what it waits for
}

func (all steps) check(t *testing.T) {
	t.Helper()
	for name, c := range all {
		f := facts(c.step, c.state, c.peers)
		if c.change != nil {
			c.change(&f)
		}
		wantState, wantWaiting, _ := strings.Cut(c.want, ": ")
		state, waiting := Next(f)
		if state != wantState || !strings.HasPrefix(waiting, wantWaiting) || (waiting == "") != (wantWaiting == "") {
			t.Errorf("%s: got %s: %s, want %s", name, state, waiting, c.want)
		}
	}
}

func oldIsDown(f *Facts) { f.IsUp = false }
func oldIsGone(f *Facts) { f.IsGone = true }
func isDeaf(f *Facts)    { f.IsListening = false }
func aIsDown(f *Facts)   { f.Nodes["a"].Silent = true }

func TestNodesSwitchOneAtATimeOnceAllListen(t *testing.T) {
	through := func(name string) func(*Facts) { return func(f *Facts) { f.Order.Through = name } }
	steps{
		"no order":             {"", "listening", "", nil, "listening"},
		"no old network yet":   {"switch", "starting", "", oldIsDown, "starting: the old network to come up"},
		"no tunnels yet":       {"listen", "starting", "", isDeaf, "starting: the tunnels and policy"},
		"it listens first":     {"switch", "starting", "a=switched", nil, "listening"},
		"told only to listen":  {"listen", "listening", "a=listening", nil, "listening"},
		"peers do not listen":  {"switch", "listening", "a=starting c=", nil, "listening: a, c to listen"},
		"many do not":          {"switch", "listening", "a= c= d= e=", nil, "listening: other nodes to listen"},
		"one that is down":     {"switch", "listening", "a=", aIsDown, "listening: a to listen"},
		"one that has undone":  {"switch", "listening", "a=undone", nil, "listening: a to listen"},
		"a virtual node":       {"switch", "listening", "a=", func(f *Facts) { f.HasDaemon["a"] = false }, "switched"},
		"an earlier name":      {"switch", "listening", "a=listening c=listening", nil, "listening: a to switch"},
		"a later name":         {"switch", "listening", "a=switched c=listening", nil, "switched"},
		"beyond the last":      {"switch", "listening", "a=switched", through("a"), "listening: its turn"},
		"the last":             {"switch", "listening", "a=switched", through("b"), "switched"},
		"no limit to a finish": {"finish", "listening", "a=finishing", through("a"), "switched"},
		"a node joins":         {"switch", "switched", "a=starting", nil, "switched"},
	}.check(t)
}

func TestARollbackKeepsTheTunnelsUntilNoNodeSendsThroughThem(t *testing.T) {
	steps{
		"it switches back first": {"rollback", "switched", "a=listening", nil, "listening"},
		"back to listening":      {"listen", "finishing", "", nil, "listening"},
		"nothing to go back to":  {"rollback", "switched", "", oldIsDown, "switched: the old network to run"},
		"its daemon is gone":     {"rollback", "finishing", "", oldIsGone, "finishing: the old network to run"},
		"a peer still sends":     {"rollback", "listening", "a=switched c=undone", nil, "listening: a to switch back"},
		"one that is down":       {"rollback", "listening", "a=switched", aIsDown, "undone"},
		"none sends":             {"rollback", "listening", "a=listening c=undone", nil, "undone"},
		"it never began":         {"rollback", "starting", "", oldIsDown, "undone"},
		"it has stopped":         {"rollback", "stopped", "", oldIsGone, "stopped: the step finish"},
		"a peer is done":         {"rollback", "stopped", "a=done", nil, "stopped: the step finish"},
		"a new order too soon":   {"switch", "undone", "", nil, "undone"},
		"it is done":             {"rollback", "done", "", nil, "done"},
	}.check(t)
}

func TestOurAllocatorStartsOnlyOnceTheOldOneHasStoppedEverywhere(t *testing.T) {
	gone := func(change func(*Facts)) func(*Facts) { return func(f *Facts) { oldIsGone(f); change(f) } }
	steps{
		"it lets the daemon go":   {"finish", "switched", "", nil, "finishing"},
		"the daemon still runs":   {"finish", "finishing", "", nil, "finishing: the old network's DaemonSet"},
		"the finish is withdrawn": {"switch", "finishing", "", nil, "switched"},
		"the daemon is gone":      {"finish", "finishing", "a=finishing", oldIsGone, "stopped"},
		"no tunnels yet":          {"finish", "starting", "", gone(isDeaf), "starting: the tunnels and policy"},
		"after a reboot":          {"finish", "starting", "", gone(func(f *Facts) { oldIsDown(f); isDeaf(f) }), "stopped"},
		"a peer still allocates":  {"finish", "stopped", "a=finishing c=stopped", oldIsGone, "stopped: the old network to stop on a"},
		"one that is down":        {"finish", "stopped", "a=finishing", gone(aIsDown), "done"},
		"one that is cut off":     {"finish", "stopped", "a=finishing", gone(func(f *Facts) { f.Unanswering["a"] = true }), "done"},
		"a peer has gone ahead":   {"finish", "stopped", "a=finishing c=done", oldIsGone, "done"},
		"all have stopped":        {"finish", "stopped", "a=stopped", oldIsGone, "done"},
	}.check(t)
}

func TestSettingsThatWouldLoseOrExposeTrafficDoNotFit(t *testing.T) {
	prefixes := func(text string) (all []netip.Prefix) {
		for item := range strings.FieldsSeq(text) {
			all = append(all, netip.MustParsePrefix(item))
		}
		return all
	}
	whole := netip.MustParsePrefix("10.32.0.0/12")
	secret := api.OldNetwork{Encrypted: true, Trusted: prefixes("192.168.0.0/24")}
	for name, c := range map[string]struct {
		network string
		old     api.OldNetwork
		ours    Settings
		want    string
	}{
		"a previous range":   {api.Flannel, api.OldNetwork{Range: whole}, Settings{Ranges: prefixes("10.64.0.0/12 10.32.0.0/12")}, ""},
		"a wider range":      {api.WeaveNet, api.OldNetwork{Range: whole}, Settings{Ranges: prefixes("10.32.0.0/11")}, "has the range"},
		"an unknown range":   {api.WeaveNet, api.OldNetwork{}, Settings{Ranges: prefixes("10.64.0.0/12")}, ""},
		"no password":        {api.WeaveNet, secret, Settings{}, "Weave Net encrypts, and"},
		"a new password":     {api.Flannel, api.OldNetwork{}, Settings{Encrypted: true}, "flannel does not encrypt"},
		"the same trust":     {api.WeaveNet, secret, Settings{Encrypted: true, Trusted: secret.Trusted}, ""},
		"less trust":         {api.WeaveNet, secret, Settings{Encrypted: true, Trusted: prefixes("192.168.0.128/25")}, ""},
		"more trust":         {api.WeaveNet, secret, Settings{Encrypted: true, Trusted: prefixes("192.168.0.0/23")}, "in 192.168.0.0/23"},
		"other trust":        {api.WeaveNet, secret, Settings{Encrypted: true, Trusted: prefixes("192.168.1.0/24")}, "in 192.168.1.0/24"},
		"trust in the clear": {api.WeaveNet, api.OldNetwork{}, Settings{Trusted: secret.Trusted}, ""},
	} {
		if got := Misfits(c.network, c.old, c.ours); len(got) != min(1, len(c.want)) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
