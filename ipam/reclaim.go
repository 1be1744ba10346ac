package ipam

import (
	"fmt"
	"net/netip"
)

// Reclaim brings the store into line with the kernel: it ends the leases whose
// link is gone, and restores those that live links bear but the store has lost.
func (s *Store) Reclaim() (err error) {
	defer s.catchFault(&err)()
	return s.reclaim()
}

func (s *Store) reclaim() error {
	s.removeDrafts()
	unrecorded, err := s.endDead()
	if err != nil {
		return fmt.Errorf("reclaim dead leases: %w", err)
	}
	if s.witness == (blind{}) {
		clear(unrecorded) // that it sees no links proves nothing
	}
	if err := s.restoreLost(unrecorded); err != nil {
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

// endDead ends the leases whose link is gone. It returns the addresses of those
// with a link but no record, which only the links can decide.
func (s *Store) endDead() (unrecorded map[netip.Addr]owner, err error) {
	places, err := s.leasedPlaces()
	if err != nil {
		return nil, err
	}
	err = s.eachRecord(func(r *record) error {
		if r.damage != nil && r.id&tagMask != tagLent {
			return r.slot.evict(r.name)
		}
		delete(places, r.id)
		return s.endIfGone(r)
	})
	unrecorded = map[netip.Addr]owner{}
	for id := range places {
		for _, p := range places[id] {
			if id.linked() {
				unrecorded[p.chunk.addr(p.at)] = id
			}
		}
	}
	return unrecorded, err
}

func (s *Store) endIfGone(r *record) error {
	if state, err := s.linkState(r); err != nil || state != LinkGone {
		return err
	}
	return s.end(r)
}
