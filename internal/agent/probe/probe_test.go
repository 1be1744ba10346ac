package probe

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/blocks"
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/planner"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

func target(i int) paths.Target {
	addr, gateway := netip.MustParseAddr, netip.AddrFrom4([4]byte{10, 32, byte(i >> 8), byte(i)})
	return paths.Target{
		Peer: fmt.Sprint(i), Underlay: addr("192.0.2.2"), Gateway: gateway, MTU: 1450, ProbePort: 6785,
		Kind: paths.VXLAN, Port: 6784,
	}
}

func TestAProbeNamesWhatFailed(t *testing.T) {
	lost, reset := os.ErrDeadlineExceeded, syscall.ECONNREFUSED
	for name, c := range map[string]struct {
		largest     int // that passes
		ping, knock error
		want        string
	}{
		"a healthy path":     {1450, lost, reset, "established"},
		"a filter for pings": {0, lost, reset, "established"},
		"bad checksums":      {1450, lost, lost, "ethtool -K"},
		"a dead peer":        {0, lost, lost, "UDP 6784"},
		"a local firewall":   {0, syscall.EPERM, lost, "cannot send"},
		"a small path":       {1350, lost, reset, "carries 1400 bytes, and must carry 1500; raise its MTU, or set WEAVE_MTU=1350"},
		"one byte short":     {1449, lost, reset, "WEAVE_MTU=1449"},
	} {
		result := Network{Knock: func(netip.AddrPort) error { return c.knock }, Ping: func(_ netip.Addr, size int, _ time.Duration) error {
			return map[bool]error{true: c.ping}[size > c.largest]
		}}.check(target(0), paths.Result{MTU: 1000})
		got := result.State + " " + result.Cause
		if !strings.Contains(got, c.want) || result.Unanswered != (c.largest == 0 && errors.Is(c.knock, lost)) {
			t.Errorf("%s: got %+v, want %q in it", name, result, c.want)
		}
	}
}

func TestALostPacketGivesNoWrongMTU(t *testing.T) {
	for unlucky := range 20 {
		sent := 0
		n := Network{Ping: func(_ netip.Addr, size int, _ time.Duration) error {
			sent++
			return map[bool]error{true: os.ErrDeadlineExceeded}[size > 1350 || sent == unlucky]
		}}
		if got := n.findMTU(target(0), 0); got != 1350 && got != 0 {
			t.Errorf("with packet %d lost it finds %d", unlucky, got)
		}
	}
}

// start runs the controller with so many peers, and one more that has nothing to probe.
func start(
	t *testing.T, peers int, send func(netip.Addr, int, time.Duration) error,
) (*reconcile.Output[datapath.Status], *reconcile.Output[paths.Probes], *Prober) {
	in, out, status := &reconcile.Output[datapath.Status]{}, &reconcile.Output[paths.Probes]{}, &datapath.Status{}
	status.Plan = &planner.Plan{Ranges: make([]blocks.Plan, 1)}
	status.Paths = make([]paths.Path, peers+1)
	for i := range status.Paths {
		status.Paths[i].Node = &cluster.Node{}
	}
	for i := range peers {
		status.Paths[i].Target = target(i)
	}
	in.Publish(status)
	p := New(Network{send, func(netip.AddrPort) error { return nil }, func(netip.Addr, time.Duration) bool { return true }}, in, out)
	go p.Loop.Run(t.Context())
	return in, out, p
}

func TestALargeClusterIsProbedTenPeersASecondAndOldResultsGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out, _ := start(t, 1000, func(netip.Addr, int, time.Duration) error { return nil })
		time.Sleep(4500 * time.Millisecond)
		if got := len(out.Load().Results); got != 50 {
			t.Errorf("%d peers have a result after five rounds", got)
		}
		in.Publish(&datapath.Status{})
		time.Sleep(time.Second)
		if got := len(out.Load().Results); got != 0 {
			t.Errorf("%d results outlive their peers", got)
		}
	})
}

func TestAFailureIsCountedOnceAndProbedAgainSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		_, out, _ := start(t, 1, func(netip.Addr, int, time.Duration) error {
			if down.Load() {
				return os.ErrDeadlineExceeded
			}
			return nil
		})
		after := func(pause time.Duration, state string, terminations int) {
			t.Helper()
			time.Sleep(pause)
			if got := out.Load(); got.Results[target(0)].State != state || got.Terminations != terminations {
				t.Fatalf("got %+v, want %s and %d", got, state, terminations)
			}
		}
		after(500*time.Millisecond, api.Established, 0)
		down.Store(true)
		after(9*time.Second, api.Established, 0)
		after(5*time.Second, api.Failed, 1)
		down.Store(false)
		after(3*time.Second, api.Established, 1)
	})
}

func TestAFailureSaysWhetherOthersAnswerSince(t *testing.T) {
	for _, peers := range []int{2, 1000} {
		for _, allFail := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				var down atomic.Bool
				_, out, _ := start(t, peers, func(addr netip.Addr, _ int, _ time.Duration) error {
					return map[bool]error{true: os.ErrDeadlineExceeded}[down.Load() && (allFail || addr == target(1).Gateway)]
				})
				time.Sleep(99 * time.Second) // a large cluster is about to go round again
				down.Store(true)
				time.Sleep(15 * time.Second)
				got := out.Load()
				if r := got.Results[target(1)]; !r.Lasting || !r.Heard || r.OthersAnswer == allFail || got.ReachesAny == allFail {
					t.Errorf("with %d peers, all failing %t: %+v, and it reaches any: %t", peers, allFail, r, got.ReachesAny)
				}
			})
		}
	}
}

func TestARefreshReturnsWithNewResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		_, out, p := start(t, 3, func(netip.Addr, int, time.Duration) error {
			return map[bool]error{true: os.ErrDeadlineExceeded}[down.Load()]
		})
		time.Sleep(1500 * time.Millisecond)
		down.Store(true)
		asked := time.Now()
		if p.Refresh() != 0 || out.Load().Results[target(2)].State != api.Failed || time.Since(asked) > time.Second {
			t.Errorf("after %v: %+v", time.Since(asked), out.Load())
		}
	})
}

func TestARefreshSaysHowManyPeersOfALargeClusterItLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, p := start(t, 100, func(netip.Addr, int, time.Duration) error { return nil })
		time.Sleep(time.Minute)
		if got := p.Refresh(); got != 60 {
			t.Errorf("it left out %d", got)
		}
	})
}

func TestDeadPeersThatAreDeletedLeaveRoomInTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log syncBuffer
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		in, _, _ := start(t, 100, func(addr netip.Addr, _ int, _ time.Duration) error {
			return map[bool]error{true: os.ErrDeadlineExceeded}[addr.As4()[3] <= maxWatched]
		})
		time.Sleep(time.Minute)
		logged := log.String()
		rest := in.Value()
		rest.Paths = slices.DeleteFunc(slices.Clone(rest.Paths), func(p paths.Path) bool {
			return strings.Contains(logged, "peer="+p.Target.Peer+" ")
		})
		in.Publish(&rest)
		time.Sleep(time.Minute)
		if before, after := strings.Count(logged, "WARN"), strings.Count(log.String(), "WARN"); before != maxWatched || after != before+1 {
			t.Errorf("%d warnings, and then %d", before, after)
		}
	})
}

type syncBuffer struct{ text atomic.Value }

func (b *syncBuffer) String() string { text, _ := b.text.Load().(string); return text }

func (b *syncBuffer) Write(line []byte) (int, error) {
	b.text.Store(b.String() + string(line))
	return len(line), nil
}
