package ipam

import (
	"errors"
	"fmt"
)

// Reclaim brings the store into line with the kernel: it ends the leases whose
// link is gone, and restores those that live links bear but the store has lost.
func (s *Store) Reclaim() (err error) {
	defer s.catchFault(&err)()
	return s.reclaim()
}

func (s *Store) reclaim() error {
	s.removeDrafts()
	if err := s.endDead(); err != nil {
		return fmt.Errorf("reclaim dead leases: %w", err)
	}
	if err := s.restoreLost(); err != nil {
		return fmt.Errorf("restore lost leases: %w", err)
	}
	return s.mendMaps()
}

// mendMaps replaces damaged map files, and sets the bits that held addresses have lost.
func (s *Store) mendMaps() error {
	bases, err := s.chunkBases()
	if err != nil {
		return err
	}
	for _, base := range bases {
		c, err := s.chunk(base)
		if err != nil {
			return err
		}
		for at := range c.held() {
			// A bit set too late is only a reservation that nobody will commit.
			for word := c.loadWord(at); word&bit(at) == 0 && !c.loadOwner(at).free(); word = c.loadWord(at) {
				c.swapWord(at, word, word|bit(at))
			}
		}
	}
	return nil
}

type place struct {
	chunk *chunk
	at    uint16
}

// leasedPlaces lists the addresses of each lease id in the maps. Call it before
// scanning the records: a record outlives its commits, so an id that is listed
// here and still in place after the scan had no record to be found.
func (s *Store) leasedPlaces() (map[owner][]place, error) {
	places := map[owner][]place{}
	chunks, err := s.existingChunks()
	for _, c := range chunks {
		for at, id := range c.held() {
			if id.leased() {
				places[id] = append(places[id], place{c, at})
			}
		}
	}
	return places, err
}

// endDead ends the leases whose link is gone, and those with a link whose record
// is lost. Where such a link lives, restoreLost enters its lease again.
func (s *Store) endDead() error {
	unrecorded, err := s.leasedPlaces()
	if err != nil {
		return err
	}
	err = s.eachRecord(func(r *record) error {
		delete(unrecorded, r.id)
		if r.damage != nil && r.id&tagMask != tagLent {
			return s.end(r)
		}
		return s.endIfGone(r)
	})
	if err != nil {
		return err
	}
	for id, places := range unrecorded {
		for _, p := range places {
			if id.linked() {
				p.chunk.giveBack(p.at, id)
			}
		}
	}
	return nil
}

func (s *Store) endIfGone(r *record) error {
	if state, err := s.linkState(r); err != nil || state != LinkGone {
		return err
	}
	return s.end(r)
}

func (s *Store) restoreLost() error {
	leases, ranges, err := s.witness.Survey()
	if err != nil {
		return err
	}
	for _, lease := range leases {
		// An address that is in use by now is for its holder's guard, and for Verify, to find.
		if err := s.restore(lease); err != nil && !errors.Is(err, ErrInUse) {
			return err
		}
	}
	for _, r := range ranges {
		if err := s.pin(r); err != nil && !errors.Is(err, ErrInUse) {
			return err
		}
	}
	return nil
}

func (s *Store) restore(lease Lease) error {
	if held, err := s.lookup(lease.Attachment); err == nil && held.Link == lease.Link {
		return nil
	}
	for _, addr := range lease.Addrs {
		c, err := s.chunk(addr)
		if err != nil {
			return err
		}
		c.forgot.Store(1)
	}
	_, err := s.settle(lease.Holder, func(r *record) error {
		for _, addr := range lease.Addrs {
			if err := s.reserveExactly(r, addr); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// The link may have been deleted since the survey, by a caller that found no lease to end.
	r, err := s.readRecord(s.leaseSlot(lease.Attachment))
	if r == nil {
		return err
	}
	return s.endIfGone(r)
}
