package status

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/denials"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/installer"
	"weave-cni/internal/agent/ledger"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/snooper"
	"weave-cni/internal/api"
	"weave-cni/internal/node/calls"
)

// A rig is a reporter on a node that has just started. It stands in for the API server too.
type rig struct {
	Reporter
	policy    reconcile.Output[enforcer.Status]
	routed    reconcile.Output[datapath.Status]
	up        reconcile.Output[installer.Up]
	plan      reconcile.Output[planner.Plan]
	fresh     reconcile.Output[cluster.Freshness]
	guarded   reconcile.Output[bool]
	multicast reconcile.Output[datapath.Multicast]
	members   reconcile.Output[snooper.Status]
	writes    []string
}

func newRig() *rig {
	r := &rig{}
	r.Reporter = Reporter{
		Config: config.Config{Node: "here", Ranges: []netip.Prefix{netip.MustParsePrefix("10.32.0.0/12")}, EnforcePolicy: true},
		Cache:  &cluster.Cache{}, Freshness: &r.fresh, Ledger: &ledger.Outputs{}, Calls: func() *calls.Counts { return nil },
		Policy: &r.policy, Denied: &denials.Counts{}, Datapath: &r.routed, Probes: &reconcile.Output[paths.Probes]{}, Up: &r.up,
		Ranges: &reconcile.Output[ranges.Verdict]{}, Plan: &r.plan, Guarded: &r.guarded,
		Multicast: &r.multicast, Members: &r.members, OverFloodLimit: func() uint64 { return 0 },
		AwaitPods: func(context.Context) bool { return true },
		Advise:    func() api.Advice { return api.Advice{} },
		Search:    func(context.Context, cluster.Search) cluster.Found { return cluster.Found{Err: errors.New("no API")} },
	}
	r.fresh.Publish(&cluster.Freshness{Synced: true})
	r.Cache.Nodes.Set("here", &cluster.Node{Name: "here"})
	return r
}

func (r *rig) Publish(_ context.Context, n *cluster.Node, p cluster.Published) error {
	r.writes = append(r.writes, "condition "+p.Condition.Reason)
	r.Cache.Nodes.Set(n.Name, &cluster.Node{Name: n.Name, Published: p})
	return nil
}

func (r *rig) Warn(_ context.Context, _, reason, _ string) error {
	r.writes = append(r.writes, "event "+reason)
	return nil
}

// fail adds a loop that fails for a while.
func (r *rig) fail(t *testing.T, reason string, duration time.Duration) {
	until := time.Now().Add(duration)
	loop := &reconcile.Loop{Reason: reason, Reconcile: func(context.Context) error {
		if time.Now().Before(until) {
			return errors.New("it is broken")
		}
		return nil
	}}
	r.Loops = append(r.Loops, loop)
	go loop.Run(t.Context())
	synctest.Wait()
}

func TestTheNodeHearsOfEachLastingFailureOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		publisher := NewPublisher(r, &r.Reporter)
		wantWrites := func(when string, want ...string) {
			t.Helper()
			r.writes = nil
			for range 20 {
				if err := publisher.Reconcile(t.Context()); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Second)
			}
			if !slices.Equal(r.writes, want) {
				t.Fatalf("%s it wrote %q, want %q", when, r.writes, want)
			}
		}
		wantWrites("while starting")
		r.up.Publish(&installer.Up{})
		wantWrites("once up", "condition WeaveIsUp")
		r.fail(t, api.ReasonTunnelFailed, time.Second)
		r.fail(t, "", time.Hour)
		wantWrites("after a brief failure, and one that pods do not notice,")
		r.fail(t, api.ReasonPolicyFailed, 10*time.Second)
		r.fail(t, api.ReasonTunnelFailed, 10*time.Second)
		wantWrites("after two lasting failures", "condition PolicyFailed", "event PolicyFailed", "condition WeaveIsUp")
		lost := blocks.Plan{Lost: []netip.Addr{netip.MustParseAddr("10.32.0.2")}}
		r.routed.Publish(&datapath.Status{Plan: &planner.Plan{Ranges: []blocks.Plan{lost}}})
		wantWrites("with a lost block", "event BlockLost")
	})
}

func TestANodeOnWhichEveryADDFailsRefusesPodsUnlessAllAreAlike(t *testing.T) {
	for peers, want := range map[string]bool{
		"": true, "WeaveIsUp AddFailing": true, "AddFailing AddFailing": false,
		"WeaveIsUp,tainted AddFailing": false,
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			for i, reason := range strings.Fields(peers) {
				n := &cluster.Node{}
				n.Published.Condition.Reason, n.Tainted = strings.CutSuffix(reason, ",tainted")
				r.Cache.Nodes.Set(fmt.Sprint(i), n)
			}
			r.fail(t, api.ReasonAddFailing, time.Hour)
			p := &publisher{reporter: &r.Reporter}
			for _, unavailable := range []bool{false, want} {
				time.Sleep(10 * time.Second)
				if got := p.condition(); got.Reason != api.ReasonAddFailing || got.Unavailable != unavailable {
					t.Errorf("beside %q: %+v", peers, got)
				}
			}
		})
	}
}

func TestACauseInEverNewWordsIsNotWrittenEachTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.Loops = []*reconcile.Loop{{Reason: "Any", Reconcile: func(context.Context) error { return errors.New(time.Now().String()) }}}
		go r.Loops[0].Run(t.Context())
		for publisher, start := NewPublisher(r, &r.Reporter), time.Now(); time.Since(start) < time.Hour; time.Sleep(time.Second) {
			if err := publisher.Reconcile(t.Context()); err != nil || len(r.writes) > 12 {
				t.Fatalf("after %v it has written %q; %v", time.Since(start), r.writes, err)
			}
		}
	})
}

func TestHTTPFollowsReadinessAndNamesNoPod(t *testing.T) {
	r := newRig()
	r.policy.Publish(&enforcer.Status{Summary: api.Policy{Enabled: true, Held: []string{"shop/secret"}}})
	handler, _ := r.handlers()
	want := func(path string, code int, text string) {
		t.Helper()
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", path, nil))
		if body := w.Body.String(); w.Code != code || !strings.Contains(body, text) || strings.Contains(body, "secret") {
			t.Errorf("%s: got %d, want %d and %q:\n%s", path, w.Code, code, text, body)
		}
	}
	r.fresh.Publish(&cluster.Freshness{Problem: "no API"})
	want("/status", 503, "Problem: no API")
	want("/healthz", 200, "")
	want("/metrics", 200, "weave_max_ips 1.048576e+06")
	want("/report", 404, "")
	r.up.Publish(&installer.Up{})
	want("/status/ipam", 200, "(here)")
}

func TestTheSocketAnswersJSONAndTheReleasedRoutes(t *testing.T) {
	r := newRig()
	for request, want := range map[string][]string{
		`{"ask": "report"}`: {`{"result":{"version"`},
		`{"ask": "reboot"}`: {`"badRequest":true`, "reboot"},
		`{"ask": 1}`:        {`"badRequest":true`},
		`{"ask": "explain", "from": "10.0.0.1", "to": "10.0.0.2", "port": "80"}`: {`{"result":{"allowed":true`},
		"GET /report HTTP/1.0\r\n\r\n":                                           {"HTTP/1.0 200 ", "\r\n\r\n{\"version\""},
		"GET /explain?from=a%2Fb&to=10.0.0.2&port=80 HTTP/1.0\r\n\r\n":           {"HTTP/1.0 400 ", `"a/b" is neither`},
		"DELETE /report HTTP/1.0\r\n\r\n":                                        {"HTTP/1.0 405 "},
		"GET /status HTTP/1.0\r\n\r\n":                                           {"HTTP/1.0 404 "},
	} {
		client, server := net.Pipe()
		go func() { _, _ = fmt.Fprint(client, request) }()
		go func() { _ = r.serveConn(server) }()
		got, _ := io.ReadAll(client)
		if slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(string(got), text) }) {
			t.Errorf("%q: got %q, want %q in it", request, got, want)
		}
	}
}

// shortOfFiles fails its first Accept.
type shortOfFiles struct {
	net.Listener
	failed bool
}

func (l *shortOfFiles) Accept() (net.Conn, error) {
	if !l.failed {
		l.failed = true
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestTheSocketOutlivesAFailedAcceptAndAPanic(t *testing.T) {
	r, path := newRig(), filepath.Join(t.TempDir(), "s")
	listener, err := listenOnSocket(path)
	if err != nil {
		t.Fatal(err)
	}
	panics := make(chan bool, 1)
	panics <- true
	close(panics)
	r.ProbeNow = func() int {
		if <-panics {
			panic("a bug")
		}
		return 0
	}
	go func() { _, _ = r.socketServer(&shortOfFiles{Listener: listener})(t.Context()), listener.Close() }()
	for _, wantAnswer := range []bool{false, true} {
		conn, err := net.Dial("unix", path)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = fmt.Fprint(conn, `{"ask": "report", "probe": true}`)
		answer, _ := io.ReadAll(conn)
		_ = conn.Close()
		if (len(answer) > 0) != wantAnswer {
			t.Fatalf("the answer is %q", answer)
		}
	}
}

func TestANodeThatJoinsBesideFlannelIsUnguardedUntilItsAgentSaysOtherwise(t *testing.T) {
	r := newRig()
	r.Config.MoveFrom = api.Flannel
	for _, isGuarded := range []bool{false, true} {
		if m := r.move(nil); m.Unguarded == isGuarded {
			t.Errorf("guarded is %t, and the node says %+v", isGuarded, m)
		}
		r.guarded.Publish(new(true))
	}
}
