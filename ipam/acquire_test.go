package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
)

func wantError(t testing.TB, err, kind error, words string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v; want %v, with %q", err, kind, words)
	}
}

func TestAFullRangeSaysHowFullItIs(t *testing.T) {
	s := open(t, tempDir(t), nil)
	for i := range 5 {
		if got, want := acquire(t, s, request(fmt.Sprint(i), "10.0.0.0/29")), fmt.Sprint("10.0.0.", i+2); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	_, err := s.Acquire(request("extra", "fd00::/64,10.0.0.0/29"))
	wantError(t, err, ErrFull, "10.0.0.0/29: 5 of 5")
	wantError(t, s.Ready(must(ParsePools("10.0.0.0/29"))), ErrFull, "5 of 5")
	if used := must(s.Usage(must(ParsePools("fd00::/64"))[0])).Used; used != 0 {
		t.Fatalf("the failed request keeps %d IPv6 addresses", used)
	}
}

func TestAFreedAddressIsReusedLast(t *testing.T) {
	s := open(t, tempDir(t), nil)
	for i := range 13 {
		acquire(t, s, request(fmt.Sprint(i), "10.0.0.0/28"))
	}
	// In an order that plain rotation would not keep.
	for _, i := range []int{7, 0, 12, 3} {
		check(t, s.Release(attachment(fmt.Sprint(i))))
	}
	for _, want := range []string{"10.0.0.9", "10.0.0.2", "10.0.0.14", "10.0.0.5"} {
		if lease := must(s.Acquire(request(want, "10.0.0.0/28"))); lease.Addrs[0].String() != want || lease.Fresh {
			t.Fatalf("got %+v, want %s, which has rested longest", lease, want)
		}
	}
}

func TestNetworksInOneChunkEachRotate(t *testing.T) {
	s, seen := open(t, tempDir(t), nil), map[netip.Addr]bool{}
	for i := range 400 {
		lease := must(s.Acquire(request("c", fmt.Sprintf("10.0.%d.0/24", i%2))))
		if seen[lease.Addrs[0]] || !lease.Fresh {
			t.Fatalf("%v is reused while others are free", lease.Addrs)
		}
		seen[lease.Addrs[0]] = true
		check(t, s.Release(attachment("c")))
	}
}

func TestAFarBroadcastAddressIsKeptFromAWiderNetwork(t *testing.T) {
	s := open(t, tempDir(t), nil)
	for subnet, broadcast := range map[string]string{"10.0.0.0/15": "10.1.255.255", "10.0.0.0/14": "10.3.255.255"} {
		acquire(t, s, request(subnet, subnet))
		_, err := s.Acquire(request("wider", "10.0.0.0/8", broadcast))
		wantError(t, err, ErrInUse, "another range")
	}
}

func TestAHugeRangeCostsOneChunk(t *testing.T) {
	s := open(t, tempDir(t), nil)
	if got := acquire(t, s, request("c", "fd00::/48")); got != "fd00::2" || len(must(s.chunkBases())) != 1 {
		t.Fatalf("got %s from the chunks %v", got, must(s.chunkBases()))
	}
	if usage := must(s.Usage(must(ParsePools("fd00::/64"))[0])); usage != (Usage{Size: 1<<64 - 1, Used: 1}) {
		t.Fatalf("usage is %+v", usage)
	}
}

func TestRequestedAddressesAreLeasedOrExplained(t *testing.T) {
	s := open(t, tempDir(t), nil)
	if got := acquire(t, s, request("holder", "10.0.0.0/12", "10.9.9.9")); got != "10.9.9.9" {
		t.Fatal("got", got)
	}
	acquire(t, s, request("neighbour", "10.5.0.0/24"))
	for _, c := range []struct {
		req   Request
		kind  error
		words string
	}{
		{request("c", "10.0.0.0/12", "10.9.9.9"), ErrInUse, `container "holder"`},
		{request("c", "10.0.0.0/12", "10.5.0.255"), ErrInUse, "of another range"},
		{request("c", "10.0.0.0/12", "10.0.0.1"), ErrBadRequest, "gateway"},
		{request("c", "10.0.0.0/12", "10.15.255.255"), ErrBadRequest, "broadcast"},
		{request("c", "10.0.0.0/12", "10.16.0.5"), ErrBadRequest, "outside the range 10.0.0.0/12"},
		{request("c", "10.0.0.0/12", "10.0.0.5", "10.0.0.6"), ErrBadRequest, "one address"},
		{request("c", "10.9.9.8/29"), ErrInUse, "the gateway 10.9.9.9"},
		{request("holder", "10.0.0.0/12", "10.9.9.10"), ErrInUse, "delete it first"},
		{Request{}, ErrBadRequest, "ranges"},
	} {
		_, err := s.Acquire(c.req)
		wantError(t, err, c.kind, c.words)
	}
	if leases := must(s.Leases()); len(leases) != 2 {
		t.Fatal("refused requests changed the leases to", leases)
	}
}

func TestConcurrentCallersNeverShareAnAddress(t *testing.T) {
	dir := tempDir(t)
	var live sync.Map
	var callers sync.WaitGroup
	for caller := range 8 {
		s := open(t, dir, nil)
		callers.Go(func() {
			for range 200 {
				lease, err := s.Acquire(request(fmt.Sprint(caller), "10.0.0.0/29"))
				if errors.Is(err, ErrFull) {
					continue
				} else if err != nil {
					t.Error(err)
					return
				}
				if other, taken := live.LoadOrStore(lease.Addrs[0], caller); taken {
					t.Errorf("%d and %d both hold %v", caller, other, lease.Addrs)
				}
				_, err = s.Lookup(lease.Attachment)
				live.Delete(lease.Addrs[0])
				if err := errors.Join(err, s.Release(lease.Attachment)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	if usage := must(open(t, dir, nil).Usage(must(ParsePools("10.0.0.0/29"))[0])); usage.Used != 0 {
		t.Fatal("leaked", usage.Used)
	}
}

func TestOnlyProvablyDeadLeasesAreReclaimed(t *testing.T) {
	k := newKernel()
	s := open(t, tempDir(t), k)
	must(k.attach(s, request("alive", "10.0.0.0/29")))
	dead := must(k.attach(s, request("dead", "10.0.0.0/29")))
	acquire(t, s, request("lent", "10.0.0.0/29"))
	acquire(t, s, k.withLink(request("in flight", "10.0.0.0/29")))
	elsewhere := request("elsewhere", "10.0.0.0/29")
	elsewhere.Link = Link{Name: "veth", Index: 99, Namespace: 2}
	acquire(t, s, elsewhere)
	k.remove(dead.Link)

	if got := must(k.attach(s, request("new", "10.0.0.0/29"))); got.Addrs[0] != dead.Addrs[0] {
		t.Fatal("got", got.Addrs)
	}
	_, err := k.attach(s, request("one too many", "10.0.0.0/29"))
	wantError(t, err, ErrFull, "5 of 5")
}

func TestDeadLeasesDoNotPileUpInALargeRange(t *testing.T) {
	k := newKernel()
	s := open(t, tempDir(t), k)
	for i := range reclaimEvery + 10 {
		k.remove(must(k.attach(s, request(fmt.Sprint(i), "fd00::/64"))).Link)
	}
	if left := len(must(s.Leases())); left > 20 {
		t.Fatal(left, "are left")
	}
}

func TestPruneKeepsOtherNetworksAndLiveLinks(t *testing.T) {
	k := newKernel()
	s := open(t, tempDir(t), k)
	other := request("other", "10.0.0.0/24")
	other.Network = "other"
	linked := k.withLink(request("linked", "10.0.0.0/24"))
	for _, req := range []Request{request("valid", "10.0.0.0/24"), request("stale", "10.0.0.0/24"), other, linked} {
		acquire(t, s, req)
	}
	check(t, s.Prune("net", func(a Attachment) bool { return a.ContainerID == "valid" }))
	var left []string
	for _, lease := range must(s.Leases()) {
		left = append(left, lease.ContainerID)
	}
	if fmt.Sprint(left) != "[valid other linked]" {
		t.Fatal("left", left)
	}
}
