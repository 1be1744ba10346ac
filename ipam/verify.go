package ipam

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// Verify returns what is wrong with the store, and changes nothing. It may run beside
// other callers: unfinished work, even of a killed caller, is not a problem. It checks that:
//
//   - no file is damaged;
//   - every held address has its bit set;
//   - every leased address is named by its lease's record;
//   - every address that an existing link carries is leased to that link.
func (s *Store) Verify() (problems []error, err error) {
	defer s.catchFault(&err)()
	for _, check := range []func() ([]error, error){s.verifyMaps, s.verifyRecords, s.verifyLinks} {
		found, err := check()
		problems = append(problems, found...)
		if err != nil {
			return problems, err
		}
	}
	return problems, nil
}

func (s *Store) verifyMaps() (problems []error, err error) {
	bases, err := s.chunkBases()
	if err != nil {
		return nil, err
	}
	for _, base := range bases {
		c, _, err := s.openChunk(base)
		switch {
		case errors.Is(err, errDamaged):
			problems = append(problems, err)
		case err != nil:
			return problems, err
		case c != nil:
			for at, id := range c.held() {
				if c.loadWord(at)&bit(at) == 0 && c.loadOwner(at) == id {
					problems = append(problems, fmt.Errorf("%s is held, but its bit in the map is clear", c.addr(at)))
				}
			}
		}
	}
	return problems, nil
}

func (s *Store) verifyRecords() (problems []error, err error) {
	unrecorded, err := s.leasedAddrs()
	if err != nil {
		return nil, err
	}
	err = s.eachRecord(func(r *record) error {
		if r.damage != nil {
			problems = append(problems, r.damage)
		}
		unrecorded[r.id] = slices.DeleteFunc(unrecorded[r.id], func(addr netip.Addr) bool {
			return r.damage != nil || slices.Contains(r.Addrs, addr)
		})
		return nil
	})
	var addrs []netip.Addr
	for id, leased := range unrecorded {
		for _, addr := range leased {
			if s.mapped(addr).loadOwner(offsetOf(addr)) == id {
				addrs = append(addrs, addr)
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	for _, addr := range addrs {
		problems = append(problems, fmt.Errorf("%s is leased, but no record says to whom", addr))
	}
	return problems, err
}

func (s *Store) verifyLinks() (problems []error, err error) {
	onLinks, _, err := s.witness.Survey()
	if err != nil {
		return nil, err
	}
	for _, want := range onLinks {
		got, err := s.lookup(want.Attachment)
		if err != nil && !errors.Is(err, ErrNoLease) {
			return problems, err
		}
		if got.Link == want.Link && !slices.ContainsFunc(want.Addrs, func(a netip.Addr) bool { return !slices.Contains(got.Addrs, a) }) {
			continue
		}
		if state, err := s.witness.State(want.Link); err != nil {
			return problems, err
		} else if state == LinkAlive {
			problems = append(problems, fmt.Errorf("link %q has %v, but has no lease for it", want.Link.Name, want.Addrs))
		}
	}
	return problems, nil
}
