package ipam

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

// A model is the allocator done naively. It does not predict which address is
// chosen, only which may be.
type model struct {
	leases  map[Attachment]netip.Addr
	special map[netip.Addr]bool
}

func (m model) free(pool Pool) (addrs []netip.Addr) {
	held := map[netip.Addr]bool{}
	for _, addr := range m.leases {
		held[addr] = true
	}
	for _, r := range pool {
		for addr := r.First; addr.Compare(r.Last) <= 0; addr = addr.Next() {
			if !held[addr] && !m.special[addr] {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

func TestStoreAgreesWithANaiveModel(t *testing.T) {
	// They overlap, and straddle both map words and chunks.
	straddling := must(NewRange(netip.MustParsePrefix("10.0.0.0/15")))
	straddling.First, straddling.Last = netip.MustParseAddr("10.0.255.230"), netip.MustParseAddr("10.1.0.20")
	pools := []Pool{
		must(ParsePools("10.1.0.0/26"))[0], must(ParsePools("10.1.0.16/29,10.1.0.32/29"))[0], {straddling},
		must(ParsePools("fd00::/123"))[0],
	}
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, m := open(t, tempDir(t), nil), model{map[Attachment]netip.Addr{}, map[netip.Addr]bool{}}
		for _, addr := range []string{
			"10.1.0.0", "10.1.0.1", "10.1.0.63", "10.1.0.16", "10.1.0.17", "10.1.0.23", "10.1.0.32", "10.1.0.33", "10.1.0.39", "fd00::1",
		} {
			m.special[netip.MustParseAddr(addr)] = true
		}
		check(t, s.Ready(pools[:1]))
		check(t, s.Ready(pools[1:2]))
		for range 1500 {
			network := random.IntN(len(pools))
			a := Attachment{Network: fmt.Sprint(network), ContainerID: fmt.Sprint(random.IntN(70)), IfName: "eth0"}
			if random.IntN(4) == 0 {
				check(t, s.Release(a))
				delete(m.leases, a)
			} else {
				m.acquire(t, s, Request{Holder: Holder{Attachment: a}, Pools: pools[network : network+1]}, random)
			}
		}
		for _, pool := range pools {
			if usage := must(s.Usage(pool)); usage.Size-usage.Used != uint64(len(m.free(pool))) {
				t.Fatalf("seed %d: %s has %+v, but the model has %d free", seed, pool, usage, len(m.free(pool)))
			}
		}
		if leases := must(s.Leases()); len(leases) != len(m.leases) {
			t.Fatalf("seed %d: %d leases, but the model has %d", seed, len(leases), len(m.leases))
		}
	}
}

func (m model) acquire(t *testing.T, s *Store, req Request, random *rand.Rand) {
	allowed := m.free(req.Pools[0])
	if held, ok := m.leases[req.Attachment]; ok {
		allowed = []netip.Addr{held}
	} else if len(allowed) > 0 && random.IntN(8) == 0 {
		req.Want = []netip.Addr{allowed[random.IntN(len(allowed))]}
		allowed = req.Want
	}
	lease, err := s.Acquire(req)
	switch {
	case len(allowed) == 0 && errors.Is(err, ErrFull):
	case err != nil || !slices.Contains(allowed, lease.Addrs[0]):
		t.Fatalf("%v got %v, %v; the model allows %v", req, lease.Addrs, err, allowed)
	default:
		m.leases[req.Attachment] = lease.Addrs[0]
	}
}
