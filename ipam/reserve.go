package ipam

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// reserve adds an address from each of the request's pools to r.
func (s *Store) reserve(r *record, req Request, lastTry bool) error {
	if err := s.pinAll(req.Pools); err != nil {
		return err
	}
	for _, pool := range req.Pools {
		if want := req.wanted(pool); want.IsValid() {
			if s.hostHolds(want) {
				return fmt.Errorf("address %s is %w by this host", want, ErrInUse)
			}
			if _, err := s.reconciledChunk(want); err != nil {
				return err
			}
			if err := s.reserveExactly(r, want); err != nil {
				return err
			}
			continue
		}
		addr, nonce, err := s.reserveAny(pool, req.Avoid, lastTry)
		if errors.Is(err, ErrFull) && lastTry {
			return s.explainFull(pool)
		} else if err != nil {
			return err
		}
		r.Addrs, r.nonces = append(r.Addrs, addr), append(r.nonces, nonce)
	}
	return nil
}

func (s *Store) reserveExactly(r *record, addr netip.Addr) error {
	c, err := s.chunk(addr)
	if err != nil {
		return err
	}
	nonce, ok := c.reserve(offsetOf(addr), true)
	if !ok {
		return fmt.Errorf("address %s is %w %s", addr, ErrInUse, s.describe(nonce))
	}
	r.Addrs, r.nonces = append(r.Addrs, addr), append(r.nonces, nonce)
	return nil
}

func (s *Store) pinAll(pools []Pool) error {
	for _, r := range slices.Concat(pools...) {
		// A live container may have the gateway's address while its lease is lost.
		if _, err := s.reconciledChunk(cmp.Or(r.Gateway, r.First)); err != nil {
			return err
		}
		if err := s.pin(r); err != nil {
			return err
		}
	}
	return nil
}

// pin reserves a range's network, gateway and broadcast addresses, so that no network in the store leases them.
// A leased gateway is an error; a leased network or broadcast address is pinned after its release.
func (s *Store) pin(r Range) error {
	home, err := s.chunk(r.Subnet.Addr())
	if err != nil {
		return err
	}
	// Opening another chunk for the broadcast address adds 2.5% to a call, so do it once and set a mark.
	var mark uint64
	if r.Subnet.Addr().Is4() && r.Subnet.Bits() < chunkBits {
		mark = 1 << r.Subnet.Bits()
	}
	for _, addr := range r.reserved() {
		isBroadcast := addr != r.Gateway && addr != r.Subnet.Addr()
		if isBroadcast && home.broadcasts.Load()&mark != 0 {
			continue
		}
		c, err := s.chunk(addr)
		if err != nil {
			return err
		}
		switch at := offsetOf(addr); {
		case c.pin(at):
			if isBroadcast && mark != 0 {
				home.broadcasts.Or(mark)
			}
		case addr == r.Gateway:
			return fmt.Errorf("the gateway %s is %w %s; delete that container, or choose another gateway",
				addr, ErrInUse, s.describe(c.loadOwner(at)))
		}
	}
	return nil
}

// describe completes the phrase "in use ...".
func (s *Store) describe(id owner) string {
	if id == pinned {
		return "as the gateway, network or broadcast address of another range"
	}
	holder := "by another container"
	_ = s.eachRecord(func(r *record) error { // on failure, keep the vague answer
		if r.id == id && r.damage == nil {
			holder = "by " + r.String()
		}
		return nil
	})
	return holder
}

func (s *Store) explainFull(pool Pool) error {
	usage, err := s.usage(pool)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w in %s: %d of %d are in use; delete some containers, or widen the range",
		ErrFull, pool, usage.Used, usage.Size)
}
