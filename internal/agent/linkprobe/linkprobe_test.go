package linkprobe

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
)

func withPeers(peers int) *datapath.Status {
	s := &datapath.Status{}
	s.Underlay.Addr, s.Gateways = netip.MustParseAddr("192.0.2.1"), []netip.Prefix{netip.MustParsePrefix("10.32.0.1/12")}
	for i := range peers {
		gateway := netip.AddrFrom4([4]byte{10, 33, byte(i), 1})
		node := &cluster.Node{Name: fmt.Sprint(i), Published: cluster.Published{Gateways: []netip.Addr{gateway}}}
		peer := paths.Peer{Node: node, Blocks: []netip.Prefix{netip.PrefixFrom(gateway, 26)}}
		s.Paths = append(s.Paths, paths.Path{Peer: peer, Way: paths.Way{Kind: paths.VXLAN, MayBeDirect: true}})
	}
	return s
}

func TestALinkPassesOnlyIfBothEchoesDo(t *testing.T) {
	s := withPeers(1)
	for answered, want := range map[[2]bool]paths.LinkResult{
		{true, true}: {Passed: true}, {true, false}: {}, {false, true}: {OneWay: true}, {}: {},
	} {
		send := func(e Echo) bool { return (answered[0] && !e.OnLink) || (answered[1] && e.OnLink) }
		if got := probe(send, &s.State, s.Paths[0]); got != want {
			t.Errorf("%v: got %+v", answered, got)
		}
	}
}

func TestALargeClusterIsProbedInTurnAndAFailureIsConfirmedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, out := &reconcile.Output[datapath.Status]{}, &reconcile.Output[paths.LinkProbes]{}
		in.Publish(withPeers(100))
		go New(true, func(e Echo) bool { return e.At.As4()[2] != 3 }, in, out).Run(t.Context())
		time.Sleep(reconcile.Tick / 2)
		if got := out.Value(); len(got) != perRound || got["3"].Repeated {
			t.Errorf("after one round: %v", got)
		}
		time.Sleep(reconcile.Tick)
		if got := out.Value(); len(got) != 2*perRound-1 || !got["3"].Repeated {
			t.Errorf("after two: %v", got)
		}
	})
}
