package probe

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
	"weave-cni/internal/ping"
)

func target(i int) paths.Target {
	addr := netip.MustParseAddr
	return paths.Target{Peer: fmt.Sprint(i), Underlay: addr("192.0.2.2"), Gateway: addr("10.32.0.1"), MTU: 1450, ProbePort: 6785}
}

func TestAProbeNamesWhatFailed(t *testing.T) {
	for want, errs := range map[string][3]error{
		"ethtool -K":    {nil, nil, os.ErrDeadlineExceeded},
		"established ":  {nil, nil},
		"UDP 6784":      {os.ErrDeadlineExceeded, nil},
		"cannot send":   {syscall.EPERM, nil},
		"carry 1500 by": {nil, os.ErrDeadlineExceeded},
	} {
		result := probe(Network{
			func(_ netip.Addr, size int, _ time.Duration) error { return errs[min(1, size-ping.Small)] },
			func(netip.AddrPort) bool { return errs[2] == nil },
		}, target(0))
		if got := result.State + " " + result.Cause; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

// start runs the controller with so many peers, and one more that has nothing to probe.
func start(
	t *testing.T, peers int, send func(netip.Addr, int, time.Duration) error,
) (*reconcile.Output[datapath.Status], *reconcile.Output[paths.Probes]) {
	in, out, status := &reconcile.Output[datapath.Status]{}, &reconcile.Output[paths.Probes]{}, &datapath.Status{}
	status.Paths = make([]paths.Path, peers+1)
	for i := range peers {
		status.Paths[i].Target = target(i)
	}
	in.Publish(status)
	go New(Network{send, func(netip.AddrPort) bool { return true }}, in, out).Run(t.Context())
	return in, out
}

func TestALargeClusterIsProbedTenPeersASecondAndOldResultsGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := start(t, 1000, func(netip.Addr, int, time.Duration) error { return nil })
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
		_, out := start(t, 1, func(netip.Addr, int, time.Duration) error {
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
