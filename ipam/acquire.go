package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// A Request asks for one address from each pool.
type Request struct {
	Holder
	Pools []Pool
	Want  []netip.Addr // exact addresses, at most one for each pool
	Avoid []netip.Addr // never chosen, though the store may think them free
}

// Validate fails for a request that could never succeed, whatever the store holds.
func (req Request) Validate() error {
	ranges := slices.Concat(req.Pools...)
	if len(ranges) == 0 || len(ranges) > MaxRanges || slices.ContainsFunc(req.Pools, func(p Pool) bool { return len(p) == 0 }) {
		return fmt.Errorf("the request %w: it needs 1 to %d ranges, and no empty pool", ErrBadRequest, MaxRanges)
	}
	for i, r := range ranges {
		if !r.valid() || slices.ContainsFunc(ranges[:i], r.Overlaps) {
			return fmt.Errorf("the request %w: range %s is malformed or overlaps another", ErrBadRequest, r)
		}
	}
	for _, addr := range req.Want {
		i := slices.IndexFunc(req.Pools, func(p Pool) bool { return p.contains(addr) })
		switch {
		case slices.ContainsFunc(ranges, func(r Range) bool { return slices.Contains(r.reserved(), addr) }):
			return fmt.Errorf("address %s %w: it is the gateway, network or broadcast address", addr, ErrBadRequest)
		case i < 0:
			return fmt.Errorf("address %s %w: it is outside the range %s", addr, ErrBadRequest, ranges)
		case req.wanted(req.Pools[i]) != addr:
			return fmt.Errorf("address %s %w beside %s: an interface gets one address from %s",
				addr, ErrBadRequest, req.wanted(req.Pools[i]), req.Pools[i])
		}
	}
	return nil
}

func (req Request) wanted(pool Pool) netip.Addr {
	if i := slices.IndexFunc(req.Want, pool.contains); i >= 0 {
		return req.Want[i]
	}
	return netip.Addr{}
}

func (req Request) satisfiedBy(addrs []netip.Addr) bool {
	return slices.EqualFunc(req.Pools, addrs, func(pool Pool, addr netip.Addr) bool {
		want := req.wanted(pool)
		return pool.contains(addr) && (!want.IsValid() || want == addr)
	})
}

// Acquire takes a lease, or returns the one that the same holder already has.
// If it finds no free address, it reclaims dead leases and tries once more.
func (s *Store) Acquire(req Request) (lease Lease, err error) {
	defer s.catchFault(&err)()
	if err := req.Validate(); err != nil {
		return Lease{}, err
	}
	lease, err = s.ensureLease(req.Holder, func(r *record) error { return s.reserve(r, req, false) })
	if isShortage(err) {
		if err := s.reclaim(); err != nil {
			return Lease{}, err
		}
		lease, err = s.ensureLease(req.Holder, func(r *record) error { return s.reserve(r, req, true) })
	}
	if err == nil && !req.satisfiedBy(lease.Addrs) {
		return Lease{}, fmt.Errorf("%s is %w with %v, which is not what is asked for now; delete it first",
			req.Attachment, ErrInUse, lease.Addrs)
	}
	if err == nil && req.Link != (Link{}) && offsetOf(lease.Addrs[0])%reclaimEvery == reclaimEvery-1 {
		_ = s.reclaim() // housekeeping: its failure must not fail this lease
	}
	return lease, err
}

// One lease in reclaimEvery also reclaims, so that dead leases do not pile up in a range that never fills.
const reclaimEvery = 1024

// isShortage reports whether dead leases could be the cause of err.
func isShortage(err error) bool {
	return errors.Is(err, ErrFull) || errors.Is(err, ErrInUse) || outOfSpace(err)
}

// ensureLease makes sure that the holder has a committed lease. If it has no record,
// reserve fills in a new one.
func (s *Store) ensureLease(holder Holder, reserve func(*record) error) (lease Lease, err error) {
	err = s.retry(func() error {
		lease, err = s.attempt(holder, reserve)
		return err
	})
	return lease, err
}

func (s *Store) attempt(holder Holder, reserve func(*record) error) (Lease, error) {
	r, err := s.readRecord(s.leaseSlot(holder.Attachment))
	switch {
	case err != nil:
	case r == nil:
		r, err = s.propose(holder, reserve)
	case r.damage != nil:
		err = s.discard(r)
	case r.Link != holder.Link:
		err = s.replaceOldLink(r)
	}
	if err != nil {
		return Lease{}, err
	}
	err = s.commit(r)
	return r.Lease, err
}

// propose reserves addresses and publishes the record that claims them.
func (s *Store) propose(holder Holder, reserve func(*record) error) (*record, error) {
	r := s.newRecord(holder)
	err := reserve(r)
	if err == nil {
		if err = s.publishRecord(r); err == nil {
			return r, nil
		}
	}
	// A concurrent call for the same attachment may have published its record first. Undo
	// this call's reservations, except for the addresses that the other record names.
	rival, _ := s.readRecord(r.slot)
	for _, addr := range r.Addrs {
		if rival == nil || !slices.Contains(rival.Addrs, addr) {
			s.mapped(addr).sweep(offsetOf(addr))
		}
	}
	if rival != nil {
		return nil, errRaced
	}
	return nil, err
}

// commit finishes the record's lease, even if another caller began it: that caller may be frozen or dead.
func (s *Store) commit(r *record) error {
	r.Fresh = true
	for i, addr := range r.Addrs {
		c, err := s.chunk(addr)
		if err != nil {
			return err
		}
		if !c.commit(offsetOf(addr), r.nonces[i], r.id) {
			return s.discard(r)
		}
		r.Fresh = r.Fresh && c.isFresh(r.nonces[i])
	}
	return nil
}

// replaceOldLink ends the lease of an attachment's earlier link, if that link is gone. A new link
// never adopts the old one's lease, which a slow reclaimer may be about to end.
func (s *Store) replaceOldLink(r *record) error {
	state, err := s.linkState(r)
	if err != nil {
		return err
	}
	if state != LinkGone {
		return fmt.Errorf("%s is %w with %v; delete it first", r.Attachment, ErrInUse, r.Addrs)
	}
	return s.discard(r)
}

// discard ends an unusable record, and returns errRaced so that the caller tries again.
func (s *Store) discard(r *record) error {
	if err := s.end(r); err != nil {
		return err
	}
	return errRaced
}
