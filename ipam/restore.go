package ipam

import (
	"errors"
	"net/netip"
)

// restoreLost records the leases that existing links carry. Each takes over the
// unrecorded lease on its addresses, so that the addresses are never free meanwhile.
// The unrecorded addresses that are left over belong to links that have gone.
func (s *Store) restoreLost(unrecorded map[netip.Addr]owner) error {
	leases, ranges, err := s.witness.Survey()
	if err != nil {
		return err
	}
	for _, lease := range leases {
		// Skip an address that is leased to another by now: the kernel refuses that duplicate, and Verify reports it.
		if err := s.restore(lease, unrecorded); err != nil && !errors.Is(err, ErrInUse) {
			return err
		}
		for _, addr := range lease.Addrs {
			delete(unrecorded, addr)
		}
	}
	for addr, id := range unrecorded {
		s.mapped(addr).giveBack(offsetOf(addr), id)
	}
	for _, r := range ranges {
		if err := s.pin(r); err != nil && !errors.Is(err, ErrInUse) {
			return err
		}
	}
	return nil
}

func (s *Store) restore(lease Lease, unrecorded map[netip.Addr]owner) error {
	if held, err := s.lookup(lease.Attachment); err == nil && held.Link == lease.Link {
		return nil
	}
	for _, addr := range lease.Addrs {
		c, err := s.chunk(addr)
		if err != nil {
			return err
		}
		c.rebuilt.Store(1)
	}
	if _, err := s.ensureLease(lease.Holder, func(r *record) error { return s.takeOver(r, lease.Addrs, unrecorded) }); err != nil {
		return err
	}
	// The link may have been deleted since the snapshot, by a caller that found no lease to end.
	r, err := s.readRecord(s.leaseSlot(lease.Attachment))
	if r == nil {
		return err
	}
	return s.endIfGone(r)
}

// takeOver fills in r with addrs, under the id of the unrecorded lease that holds them, if one does.
func (s *Store) takeOver(r *record, addrs []netip.Addr, unrecorded map[netip.Addr]owner) error {
	adopted := false
	for _, addr := range addrs {
		id, orphaned := unrecorded[addr]
		orphaned = orphaned && s.mapped(addr).loadOwner(offsetOf(addr)) == id
		if orphaned && (!adopted || id == r.id) {
			adopted, r.id, r.name = true, id, id.fileName()
			r.Addrs, r.nonces = append(r.Addrs, addr), append(r.nonces, neverUsed)
			continue
		}
		if orphaned {
			s.mapped(addr).giveBack(offsetOf(addr), id)
		}
		if err := s.reserveExactly(r, addr); err != nil {
			return err
		}
	}
	return nil
}
