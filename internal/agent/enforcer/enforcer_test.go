package enforcer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/conntrack"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/policy"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

var gateway, podAddr, unusedAddr = netip.MustParseAddr("10.32.0.1"), netip.MustParseAddr("10.32.0.2"), netip.MustParseAddr("10.32.0.3")

// A rig is an enforcer and a flusher, with tables and pods that the test controls.
type rig struct {
	cluster.Cache
	reconcile.Output[pods.Snapshot]
	t                 *testing.T
	out               *Outputs
	fresh             reconcile.Output[cluster.Freshness]
	verdict           reconcile.Output[ranges.Verdict]
	enforcer, flusher *reconcile.Loop

	tables    []nft.Table
	applies   int
	damaged   bool
	applyErr  error
	flushed   []netip.Addr
	announced int
	heartbeat string
	lapsed    bool
}

func (r *rig) Refresh() (*pods.Snapshot, error) { return r.Load(), nil }
func (r *rig) Damaged() bool                    { return r.damaged }

func (r *rig) Lapsed() bool           { return r.lapsed }
func (r *rig) Stop()                  { r.heartbeat = "stopped" }
func (r *rig) Beat(behind bool) error { r.heartbeat = fmt.Sprint("behind ", behind); return nil }

func (r *rig) Apply(tables ...nft.Table) error {
	time.Sleep(time.Millisecond)
	if r.applyErr == nil {
		r.tables, r.damaged, r.applies = tables, false, r.applies+1
	}
	return r.applyErr
}

func (r *rig) Elements(family nft.Family, set string) ([]string, bool, error) {
	if len(r.tables) == 0 {
		return nil, false, nil
	}
	if family == nft.Inet {
		return slices.Collect(r.tables[0].Sets[set].Elements.All()), true, nil
	}
	return slices.Collect(r.tables[1].Sets[set].Elements.All()), true, nil
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.Blocks.Set("b", &cluster.Block{CIDR: netip.MustParsePrefix("10.32.0.0/30"), Node: "here"})
		r.Policies.Set("a/deny", &cluster.Policy{Namespace: "a", Isolates: [2]bool{true, true}})
		r.verdict.Publish(&ranges.Verdict{})
		r.fresh.Publish(&cluster.Freshness{Synced: true, HasOtherPods: true})
		r.attach(7)
		r.restart()
		test(r)
	})
}

func (r *rig) restart() {
	var done reconcile.Output[conntrack.Serial]
	r.out = &Outputs{}
	r.Pods.Rewind()
	r.OtherPods.Rewind()
	kernel := Kernel{
		Features: nft.Features{Bridge: true}, Tables: r, IsLocal: func(a netip.Addr) bool { return a == gateway }, LinkName: strconv.Itoa,
		Announce: func(leases []ipam.Lease) { r.announced += len(leases) }, Heartbeat: r,
	}
	c := config.Config{Node: "here", Ranges: []netip.Prefix{netip.MustParsePrefix("10.32.0.0/12")}, EnforcePolicy: true}
	var stage reconcile.Output[move.Stage]
	stage.Publish(&move.Stage{})
	r.enforcer = New(c, kernel, Inputs{
		&r.Policies, &r.Namespaces, &r.Pods, &r.OtherPods, &r.Reports, &r.Nodes, &r.Blocks,
		&r.fresh, &r.verdict, r, &done, &stage, []string{"weave"},
	}, r.out)
	r.flusher = conntrack.New(func(match func(netip.Addr) bool) error {
		r.flushed = slices.DeleteFunc([]netip.Addr{gateway, podAddr, unusedAddr}, func(a netip.Addr) bool { return !match(a) })
		return nil
	}, &r.out.Flush, &done)
}

// attach gives podAddr to a container outside Kubernetes, behind the host veth with that index.
func (r *rig) attach(index int) {
	link := netutil.Link{Index: index, Name: strconv.Itoa(index), AltNames: []string{"weave-" + podAddr.String()}}
	r.Publish(&pods.Snapshot{
		HostVeths: []node.HostVeth{{Link: link, Label: node.Label{Segment: node.Segment{Bridge: "weave"}}}},
		Leases:    []ipam.Lease{{Addrs: []netip.Addr{podAddr}, Holder: ipam.Holder{Link: ipam.Link{Index: index}, Sandbox: "/x"}}},
	})
}

// enforce runs once, and wants the tables to admit podAddr behind that host veth, or with 0 behind none.
func (r *rig) enforce(want int) {
	r.t.Helper()
	if err := r.enforcer.Reconcile(r.t.Context()); !errors.Is(err, r.applyErr) {
		r.t.Fatal(err)
	}
	got := 0
	if keys, _, _ := r.Elements(nft.Bridge, policy.AdmissionSets[0]); len(keys) > 0 {
		_, name := policy.ParseAdmission(keys[0])
		got, _ = strconv.Atoi(name)
	}
	if got != want {
		r.t.Fatalf("the tables admit host veth %d, want %d", got, want)
	}
}

func (r *rig) flush(want ...netip.Addr) {
	r.t.Helper()
	r.flushed = nil
	if err := r.flusher.Reconcile(r.t.Context()); err != nil || !slices.Equal(r.flushed, want) {
		r.t.Fatalf("it flushed %v, want %v; the error is %v", r.flushed, want, err)
	}
}

func TestTheNextHolderOfAnAddressWaitsForItsFlush(t *testing.T) {
	for _, restart := range []bool{false, true} {
		withRig(t, func(r *rig) {
			r.enforce(7)
			r.flush(unusedAddr)
			r.attach(8)
			want := []netip.Addr{podAddr}
			if restart {
				r.restart()
				want = append(want, unusedAddr)
			}
			r.enforce(0)
			r.enforce(0)
			if held := r.out.Status.Load().Summary.Held; len(held) != 1 || !r.out.Flush.Load().Urgent {
				r.t.Fatalf("held are %q, and the request is %+v", held, r.out.Flush.Load())
			}
			r.flush(want...)
			r.enforce(8)
			r.flush()
			if r.announced != 2 {
				r.t.Errorf("%d announcements, want one for each holder", r.announced)
			}
		})
	}
}

func TestDamagedTablesAreRecreatedAndUnusedAddressesFlushed(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enforce(7)
		r.flush(unusedAddr)
		r.tables, r.damaged = nil, true
		r.enforce(7)
		r.flush(unusedAddr)
	})
}

func TestTheLastPolicyTakesTheTablesAndPendingFlushesWithIt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.enforce(7)
		r.Policies.Set("a/deny", nil)
		r.enforce(0)
		r.flush()
		if summary := fmt.Sprint(r.out.Status.Load().Summary); summary != "{true 0 0 [] []}" || r.tables != nil {
			r.t.Errorf("the summary is %s, with %d tables", summary, len(r.tables))
		}
	})
}

func TestPolicyIsNotInForceUntilTheKernelHasTakenIt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.applyErr = errors.New("no")
		r.enforce(0)
		if r.out.Status.Load() != nil {
			r.t.Fatal("it is in force")
		}
		r.applyErr = nil
		r.enforce(7)
		r.applyErr = errors.New("no")
		r.attach(8)
		r.enforce(7)
		r.applyErr = nil
		r.enforce(0)
	})
}

func TestOthersPodsAreThrottledAndReachTheKernelOnlyIfAPolicySelectsThem(t *testing.T) {
	withRig(t, func(r *rig) {
		wantApplies := func(after string, want int) {
			r.t.Helper()
			r.enforce(7)
			if r.applies != want {
				r.t.Fatalf("after %s there have been %d applies, want %d", after, r.applies, want)
			}
		}
		addFar := func(namespace string, last byte) {
			addrs := []netip.Addr{netip.AddrFrom4([4]byte{10, 33, 0, last})}
			r.OtherPods.Set(fmt.Sprint(last), &cluster.Pod{Namespace: namespace, Node: "there", Addrs: addrs})
		}
		r.Load().Leases[0].Pod = "a/own"
		r.Pods.Set("a/own", &cluster.Pod{Namespace: "a", Name: "own", Node: "here"})
		fromNamespace := [2][]cluster.Rule{{{Peers: []cluster.Peer{{}}}}}
		r.Policies.Set("a/deny", &cluster.Policy{Namespace: "a", Isolates: [2]bool{true}, Rules: fromNamespace})
		wantApplies("the start", 1)
		wantApplies("no change", 1)
		addFar("b", 1)
		wantApplies("a Pod that no policy selects", 1)
		addFar("a", 2)
		wantApplies("one that is selected", 2)
		addFar("a", 3)
		wantApplies("another at once", 2)
		time.Sleep(churnPauseFactor * time.Millisecond)
		wantApplies("the pause", 3)
		r.Namespaces.Set("a", &cluster.Namespace{})
		wantApplies("a Namespace", 4)
		time.Sleep(time.Second)
		r.OtherPods.Set("1", nil)
		if wantApplies("a deletion", 4); !r.out.Flush.Load().Has(netip.MustParseAddr("10.33.0.1")) {
			r.t.Error("the deleted Pod's connections stay")
		}
	})
}

func TestTheFirstPolicyWaitsForTheOtherPods(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fresh.Publish(&cluster.Freshness{Synced: true})
		r.enforce(0)
		r.fresh.Publish(&cluster.Freshness{Synced: true, HasOtherPods: true})
		r.enforce(7)
	})
}

func TestTheReleasesAdmissionsAreInherited(t *testing.T) {
	key := string(binary.NativeEndian.AppendUint32(nil, 7)) + nft.Addr(podAddr)
	for holder, want := range map[int]int{7: 7, 8: 0} {
		withRig(t, func(r *rig) {
			r.tables = []nft.Table{{}, {Sets: map[string]nft.Set{"ports4": {Elements: nft.KeysOf([]string{key})}}}}
			r.attach(holder)
			r.enforce(want)
		})
	}
}

func TestAnAddressIsRecordedAsCleanOnlyOnceItIsFlushedAndStaysSoOverARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		wantClean := func(want bool) {
			r.t.Helper()
			time.Sleep(time.Second)
			r.enforce(7)
			keys, _, _ := r.Elements(nft.Inet, policy.CleanSets[0])
			if clean := policy.ParseClean(keys); slices.Contains(clean, unusedAddr) != want || slices.Contains(clean, podAddr) {
				r.t.Fatalf("clean are %v", clean)
			}
		}
		wantClean(false)
		r.Namespaces.Set("a", &cluster.Namespace{}) // for another compile
		wantClean(false)
		r.flush(unusedAddr)
		wantClean(true)
		r.restart()
		wantClean(true)
	})
}

func TestTheHeartbeatSaysWhetherPodsAreBeingAdmitted(t *testing.T) {
	withRig(t, func(r *rig) {
		want := func(admitted int, heartbeat string) {
			r.t.Helper()
			r.heartbeat = ""
			if r.enforce(admitted); r.heartbeat != heartbeat {
				r.t.Fatalf("the heartbeat is %q, want %q", r.heartbeat, heartbeat)
			}
		}
		r.fresh.Publish(&cluster.Freshness{HasNetwork: true})
		want(0, "")
		r.fresh.Publish(&cluster.Freshness{Synced: true, HasOtherPods: true, PodsBehindSince: time.Now()})
		r.applyErr = errors.New("no")
		want(0, "")
		r.applyErr = nil
		want(7, "behind false")
		time.Sleep(time.Minute)
		want(7, "behind true")
		r.fresh.Publish(&cluster.Freshness{Synced: true, HasOtherPods: true})
		for _, trusting := range []bool{true, false} {
			if want(7, "behind false"); r.out.Status.Load().World.Behind != trusting {
				r.t.Errorf("whether pods are admitted without their Pods is not %t", trusting)
			}
			time.Sleep(catchUpTime)
		}
		r.Policies.Set("a/deny", nil)
		want(0, "stopped")
	})
}

func TestAfterAHangAPodThatADDMayHaveAdmittedDoesNotWaitForItsPod(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Namespaces.Set("open", &cluster.Namespace{})
		r.Load().Leases[0].Pod = "open/new"
		r.lapsed = true
		r.enforce(7)
		r.lapsed = false
		r.enforce(0)
	})
}
