package ipam

import (
	"fmt"
	"net/netip"
)

// Reclaim brings the store into line with the kernel: it ends the leases whose
// link is gone, and restores those that existing links carry but the store has lost.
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
	if s.witness == (noWitness{}) {
		clear(unrecorded) // without a witness, an empty snapshot does not prove that the links are gone
	}
	if err := s.restoreLost(unrecorded); err != nil {
		return fmt.Errorf("restore lost leases: %w", err)
	}
	return s.repairMaps()
}

// repairMaps replaces damaged map files, and sets the bits that held addresses have lost.
func (s *Store) repairMaps() error {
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
			// If the address is freed meanwhile, the bit is a harmless reservation that nobody commits.
			for word := c.loadWord(at); word&bit(at) == 0 && !c.loadOwner(at).free(); word = c.loadWord(at) {
				c.swapWord(at, word, word|bit(at))
			}
		}
	}
	return nil
}

// leasedAddrs lists the addresses of each lease id in the maps. Call it before
// scanning the records: a record is removed only after its addresses are freed, so an id
// that is listed here, has no record in the scan and is still in place has lost its record.
func (s *Store) leasedAddrs() (map[owner][]netip.Addr, error) {
	leased := map[owner][]netip.Addr{}
	chunks, err := s.existingChunks()
	for _, c := range chunks {
		for at, id := range c.held() {
			if id.leased() {
				leased[id] = append(leased[id], c.addr(at))
			}
		}
	}
	return leased, err
}

// endDead ends the leases whose link is gone. It returns the addresses of those
// with a link but no record, for restoreLost to compare with the links.
func (s *Store) endDead() (unrecorded map[netip.Addr]owner, err error) {
	leased, err := s.leasedAddrs()
	if err != nil {
		return nil, err
	}
	err = s.eachRecord(func(r *record) error {
		if r.damage != nil && r.id&tagMask != tagUnlinked {
			return r.slot.evict(r.name)
		}
		delete(leased, r.id)
		return s.endIfGone(r)
	})
	unrecorded = map[netip.Addr]owner{}
	for id, addrs := range leased {
		for _, addr := range addrs {
			if id.linked() {
				unrecorded[addr] = id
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
