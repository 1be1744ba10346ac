package ipam

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
)

type fakeHost struct {
	noWitness
	addrs []netip.Addr
	asked int
}

func (h *fakeHost) Addrs() ([]netip.Addr, error) { return slices.Clone(h.addrs), nil }

func (h *fakeHost) Holds(addr netip.Addr) bool {
	h.asked++
	return slices.Contains(h.addrs, addr)
}

func TestTheHostsAddressesAreNeitherLeasedNorCounted(t *testing.T) {
	const subnet = "10.0.0.0/29"
	host := &fakeHost{}
	for _, addr := range []string{"10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.5", "10.0.0.6", "192.0.2.1"} {
		host.addrs = append(host.addrs, netip.MustParseAddr(addr))
	}
	s := open(t, tempDir(t), host)
	if _, err := s.Acquire(request("a", subnet, "10.0.0.3")); !errors.Is(err, ErrInUse) {
		t.Fatal("a request for the host's address gives", err)
	}
	if lease := must(s.Acquire(request("a", subnet))); lease.Addrs[0].String() != "10.0.0.4" {
		t.Fatal("the lease is for", lease.Addrs)
	}
	pools := must(ParsePools(subnet))
	if err, usage := s.Ready(pools), must(s.Usage(pools[0])); !errors.Is(err, ErrFull) || usage != (Usage{Size: 1, Used: 1}) {
		t.Fatal(err, usage)
	}
}

func TestALeaseAsksTheHostOnce(t *testing.T) {
	host := &fakeHost{}
	s := open(t, tempDir(t), host)
	const leases = 300 // more than the range has, so that later searches compare addresses
	for range leases {
		must(s.Acquire(request("a", "10.0.0.0/24")))
		check(t, s.Release(attachment("a")))
	}
	if host.asked != leases {
		t.Fatalf("%d leases asked %d times", leases, host.asked)
	}
}
