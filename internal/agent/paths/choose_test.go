package paths

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

func TestTheSettingsOfBothNodesDecideAndNoPeerCanLoosenOurs(t *testing.T) {
	lan := []netip.Prefix{prefix("192.0.2.0/24")}
	settings := map[string]*cluster.Encryption{
		"none": nil, "off": {Mode: "off"}, "optional": {Mode: "optional"}, "required": {Mode: "required"},
		"trusting": {Mode: "required", Trusted: lan}, "of a later release": {Mode: "paranoid"},
		"trusting half": {Mode: "required", Trusted: []netip.Prefix{prefix("192.0.2.2/32")}},
	}
	kindOf := func(ours, theirs string) Kind {
		peer := Peer{Node: &cluster.Node{Published: cluster.Published{MTU: 1440, Encryption: settings[theirs]}}, Addr: addr("192.0.2.2")}
		var preshared cluster.Key
		if settings[ours] != nil && settings[theirs] != nil {
			preshared[0] = 1
		}
		self := Self{Addr: addr("192.0.2.1"), Port: cluster.DefaultPort, Encryption: settings[ours]}
		return allowedPath(self, peer, preshared, false).Kind
	}
	inClear := "none+none none+off none+optional none+trusting off+off off+optional off+trusting trusting+trusting"
	for ours := range settings {
		for theirs := range settings {
			want := WireGuard
			if slices.Contains(strings.Fields(inClear), min(ours, theirs)+"+"+max(ours, theirs)) {
				want = VXLAN
			} else if ours == "none" || theirs == "none" {
				want = None
			}
			if got := kindOf(ours, theirs); got != want {
				t.Errorf("%s with %s: got %v, want %v", ours, theirs, got, want)
			}
		}
	}
}

func TestAPeerWithAnotherPortGetsNoVXLAN(t *testing.T) {
	peer := Peer{Node: &cluster.Node{Published: cluster.Published{MTU: 1450, Port: 7000}}, Addr: addr("192.0.2.2")}
	got := allowedPath(Self{Port: cluster.DefaultPort}, peer, cluster.Key{}, false)
	if got.Kind != None || !strings.Contains(got.Cause, "7000") {
		t.Errorf("got %+v", got)
	}
}

func TestOptionalLeavesTheClearAtTheFirstHandshakeAndNeverReturns(t *testing.T) {
	n := newNetwork(t, "n1", "o2")
	n.want(3, "o2", "n1", "0:vxlan")
	n.cut[pair("n1", "o2")] = true
	n.setMode("n1", api.EncryptionOptional)
	n.restart("n1")
	n.want(60, "n1", "o2", "0:vxlan")
	clear(n.cut)
	n.want(5, "n1", "o2", "0:vxlan, 1:wireguard")
	n.cut[pair("n1", "o2")] = true
	n.restart("n1")
	n.want(60, "n1", "o2", "0:wireguard")
	newNetwork(t, "o1", "o2").want(3, "o1", "o2", "0:wireguard")
}

func TestAPairReturnsFromItsRelayOnlyAfterAHoldThatGrowsWithEachRelapse(t *testing.T) {
	n := newNetwork(t, "r1", "r2", "R3")
	n.run(3, "r1", "r2")
	for _, back := range []int{16, 31, 61} {
		n.cut[pair("r1", "r2")] = true
		n.want(10, "r1", "r2", "0:wireguard, 2:wireguard R3")
		n.restart("R3")
		clear(n.cut)
		var second int
		_, err := fmt.Sscanf(n.run(100, "r1", "r2"), "0:wireguard R3, %d:wireguard\n", &second)
		if err != nil || second < back || second > back+6 {
			t.Fatalf("it is back after %d s, want %d; %v", second, back, err)
		}
	}
}

func TestAShortWayThatComesAndGoesIsNotTaken(t *testing.T) {
	n := newNetwork(t, "r1", "r2", "R3")
	n.cut[pair("r1", "r2")] = true
	n.run(10, "r1", "r2")
	for range 20 {
		n.cut[pair("r1", "r2")] = !n.cut[pair("r1", "r2")]
		n.want(10, "r1", "r2", "0:wireguard R3")
	}
	n.restart("r1")
	n.restart("r2")
	n.want(10, "r1", "r2", "0:wireguard R3")
}

func TestAShortWayThatPassesOnlyHandshakesIsTriedEverMoreSeldom(t *testing.T) {
	n := newNetwork(t, "r1", "r2", "R3")
	n.noData[pair("r1", "r2")] = true
	if got := n.run(300, "r1", "r2"); strings.Count(got, "R3") != 5 {
		t.Errorf("got %s", got)
	}
}

func TestNoRelayIsTakenThatWouldSendOnInTheClear(t *testing.T) {
	n := newNetwork(t, "r1", "r2", "R3")
	n.setMode("r2", api.EncryptionOff)
	n.setMode("R3", api.EncryptionOff)
	n.cut[pair("r1", "r2")] = true
	n.want(20, "r1", "r2", "0:wireguard")
}

func TestAPairFindsItsRelayWithNoAPI(t *testing.T) {
	n := newNetwork(t, "r1", "r2", "R3", "R4")
	n.apiDown, n.cut[pair("r1", "r2")] = true, true
	if n.run(6, "r1", "r2"); !n.carries("r1", "r2") {
		t.Errorf("the ends go via %q and %q", n.path("r1", "r2").Via, n.path("r2", "r1").Via)
	}
}

func TestWhateverIsCutEveryPairThatARelayCanJoinIsJoined(t *testing.T) {
	names, random := []string{"r1", "r2", "r3", "r4", "r5", "r6", "R7", "R8"}, rand.New(rand.NewPCG(1, 2))
	n := newNetwork(t, names...)
	for round := range 30 {
		clear(n.cut)
		for range random.IntN(14) {
			n.cut[pair(names[random.IntN(len(names))], names[random.IntN(len(names))])] = true
		}
		n.run(int(maxHold.Seconds())+90, "r1", "r2")
		for i, a := range names {
			for _, b := range names[:i] {
				joins := func(relay string) bool {
					return relay != a && relay != b && !n.cut[pair(a, relay)] && !n.cut[pair(b, relay)]
				}
				short := !n.cut[pair(a, b)]
				if n.carries(a, b) != (short || joins("R7") || joins("R8")) || (short && n.path(a, b).Via != "") {
					t.Fatalf("round %d, with %v cut: %s and %s go via %q and %q", round, n.cut, a, b, n.path(a, b).Via, n.path(b, a).Via)
				}
			}
		}
	}
}

func TestFewNodesWriteAboutADeadOneAndNoneWithoutARelay(t *testing.T) {
	witness := Path{Peer: Peer{Node: &cluster.Node{Published: cluster.Published{Detours: []string{"dead"}}}}}
	relay := Path{Peer: Peer{Node: &cluster.Node{Relay: true}}}
	dead := Path{Peer: Peer{Node: &cluster.Node{Name: "dead"}}, Way: Way{Kind: WireGuard, Via: "relay"}, detour: true}
	relayed, silent := dead, dead
	relayed.State, silent.Node = api.Established, &cluster.Node{Name: "dead", Silent: true}
	for name, c := range map[string]struct {
		all  []Path
		want int
	}{
		"with no relay": {[]Path{dead}, 0}, "as the third": {[]Path{dead, relay, witness, witness}, 1},
		"as the fourth":              {[]Path{dead, relay, witness, witness, witness}, 0},
		"once its kubelet is silent": {[]Path{silent, relay}, 0},
		"if the relay does reach it": {[]Path{relayed, relay, witness, witness, witness}, 1},
	} {
		if got := Detours(&cluster.Node{}, c.all); len(got) != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestDirectRoutingNeedsBothDirectionsAndReturnsAfterAHold(t *testing.T) {
	n := newNetwork(t, "n1", "n2", "r3")
	for _, node := range n.nodes {
		node.Published.DirectMAC = cluster.MAC{2}
	}
	n.want(3, "n1", "n2", "0:vxlan, 1:direct")
	n.restart("n1")
	n.want(3, "n1", "n2", "0:direct")
	n.noPods["n2n1"] = true
	n.want(60, "n1", "n2", "0:direct, 2:vxlan")
	clear(n.noPods)
	n.want(60, "n1", "n2", "0:vxlan, 17:direct")
	n.want(3, "r3", "n1", "0:none")
}

func TestAnAttemptKeepsALearnedEndpointOnceAndThenTriesEachOfTheNodes(t *testing.T) {
	peer := Peer{Node: &cluster.Node{Name: "b", External: []netip.Addr{addr("203.0.113.2")}}, Addr: addr("192.0.2.2")}
	m, now := &memory{entry: entry{heardAt: netip.MustParseAddrPort("198.51.100.9:40000")}}, time.Unix(1e9, 0)
	var tried []string
	for range 20 {
		if now = now.Add(time.Second); m.attempt(now, Self{Name: "c"}, peer) {
			tried = append(tried, m.entry.endpoint.String())
		}
	}
	if got := fmt.Sprint(tried); got != "[198.51.100.9:40000 192.0.2.2:6783 203.0.113.2:6783]" {
		t.Errorf("got %s", got)
	}
}

func TestARelayIsSuggestedOnlyForAPeerThatReachesOthers(t *testing.T) {
	path := func(name string, result Result, unanswered ...cluster.Unanswered) Path {
		node := &cluster.Node{Name: name, Published: cluster.Published{Testimony: unanswered}}
		return Path{Peer: Peer{Node: node}, Way: Way{Kind: WireGuard, Preshared: cluster.Key{1}}, Result: result}
	}
	up, down := Result{State: api.Established}, Result{Unanswered: true}
	hidden := path("hidden", up)
	hidden.BehindNAT = true
	all := []Path{path("apart", up), hidden, path("public", up)}
	alive := path("peer", down, cluster.Unanswered{Node: "apart", OthersAnswer: true})
	if got := SuggestRelay(alive, all) + "," + SuggestRelay(path("dead", down), all); got != "public," {
		t.Errorf("got %q", got)
	}
}
