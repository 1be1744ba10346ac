package ipam

import "fmt"

// Release ends the attachment's lease, if it has one. It needs no free disk space.
//
// Remove the holder's link first. A lease whose link is alive is left alone: it
// belongs to a later Acquire, which overtook this call.
func (s *Store) Release(a Attachment) (err error) {
	defer s.catchFault(&err)()
	r, err := s.readRecord(s.leaseSlot(a))
	if r == nil {
		return err
	}
	return s.release(r)
}

// Prune releases every lease of the network for which keep is false, finished or not.
func (s *Store) Prune(network string, keep func(Attachment) bool) (err error) {
	defer s.catchFault(&err)()
	s.removeDrafts()
	return s.eachRecord(func(r *record) error {
		// A damaged record names no network.
		if r.Network != network || r.Addrs == nil || keep(r.Attachment) {
			return nil
		}
		return s.release(r)
	})
}

func (s *Store) release(r *record) error {
	if state, err := s.linkState(r); err != nil || state == LinkAlive {
		return err
	}
	return s.end(r)
}

// linkState must be called after r was read. A link is created before its record,
// so a link that is missing after the record was read has been deleted.
func (s *Store) linkState(r *record) (LinkState, error) {
	if r.Link == (Link{}) {
		return LinkUnknown, nil
	}
	state, err := s.witness.State(r.Link)
	if err != nil {
		return LinkUnknown, fmt.Errorf("look for link %q: %w", r.Link.Name, err)
	}
	return state, nil
}

// end gives back a record's addresses, then removes it. Both steps match on the
// lease's id, so ending it late or twice cannot touch a newer lease.
func (s *Store) end(r *record) error {
	addrs := r.Addrs
	if r.damage != nil && r.id.leased() { // only the maps know its addresses
		leased, err := s.leasedAddrs()
		if err != nil {
			return err
		}
		addrs = leased[r.id]
	}
	for _, addr := range addrs {
		c, err := s.existingChunk(addr)
		if err != nil {
			return err
		}
		if c == nil {
			continue
		}
		if left := c.giveBack(offsetOf(addr), r.id); left.free() && r.lastMAC != nil {
			s.writeNote(c, addr, left, r.lastMAC)
		}
	}
	if err := r.slot.evict(r.name); err != nil {
		return fmt.Errorf("remove the lease record: %w", err)
	}
	return nil
}
