package ipam

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Usage counts the addresses of a pool.
type Usage struct {
	Size uint64 // that could be leased; the largest uint64 if there are more
	Used uint64
}

// Lookup returns the attachment's lease, or ErrNoLease.
func (s *Store) Lookup(a Attachment) (lease Lease, err error) {
	defer s.catchFault(&err)()
	return s.lookup(a)
}

func (s *Store) lookup(a Attachment) (Lease, error) {
	r, err := s.readRecord(s.leaseSlot(a))
	if err != nil {
		return Lease{}, err
	}
	if r != nil {
		if held, err := s.committed(r); held || err != nil {
			return r.Lease, err
		}
	}
	return Lease{}, fmt.Errorf("%s has %w in %q", a, ErrNoLease, s.dataDir)
}

// Leases returns every lease, in order of address. It works on a read-only file system too.
func (s *Store) Leases() (leases []Lease, err error) {
	if leases, err = s.leases(); errors.Is(err, unix.EROFS) {
		view := &Store{dataDir: s.dataDir, dir: s.dir, chunks: map[netip.Addr]*chunk{}, readOnly: true}
		leases, err = view.leases()
		err = errors.Join(err, view.Close())
	}
	return leases, err
}

func (s *Store) leases() (leases []Lease, err error) {
	defer s.catchFault(&err)()
	err = s.eachRecord(func(r *record) error {
		held, err := s.committed(r)
		if held {
			leases = append(leases, r.Lease)
		}
		return err
	})
	slices.SortFunc(leases, func(a, b Lease) int { return a.Addrs[0].Compare(b.Addrs[0]) })
	return leases, err
}

func (s *Store) committed(r *record) (bool, error) {
	for _, addr := range r.Addrs {
		c, err := s.existingChunk(addr)
		if c == nil || c.loadOwner(offsetOf(addr)) != r.id {
			return false, err
		}
	}
	return r.damage == nil, nil
}

// Usage counts a pool's addresses. Dead leases count as used until they are reclaimed.
func (s *Store) Usage(pool Pool) (usage Usage, err error) {
	defer s.catchFault(&err)()
	return s.usage(pool)
}

func (s *Store) usage(pool Pool) (Usage, error) {
	special := map[netip.Addr]bool{}
	var usage Usage
	for _, r := range pool {
		usage.Size += min(r.size(), math.MaxUint64-usage.Size)
		for _, addr := range r.reserved() {
			if pool.contains(addr) {
				special[addr] = true
			}
		}
	}
	if host, ok := s.witness.(Host); ok {
		addrs, err := host.Addrs()
		if err != nil {
			return usage, err
		}
		for _, addr := range slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return !pool.contains(addr) }) {
			special[addr] = true
		}
	}
	chunks, err := s.existingChunks()
	for _, c := range chunks {
		for at, holder := range c.held() {
			switch addr := c.addr(at); {
			case !pool.contains(addr) || special[addr]:
			case holder == pinned:
				special[addr] = true
			default:
				usage.Used++
			}
		}
	}
	if usage.Size < math.MaxUint64 {
		usage.Size -= uint64(len(special))
	}
	return usage, err
}

// Ready returns nil if a lease could be taken from the pools now. Like Acquire,
// it reclaims before it reports a shortage.
func (s *Store) Ready(pools []Pool) (err error) {
	defer s.catchFault(&err)()
	if err = s.ready(pools); isShortage(err) {
		if err = s.reclaim(); err == nil {
			err = s.ready(pools)
		}
	}
	return err
}

func (s *Store) ready(pools []Pool) error {
	if err := s.pinAll(pools); err != nil {
		return err
	}
	for _, pool := range pools {
		if _, err := s.search(pool, nil, true); errors.Is(err, ErrFull) {
			return s.explainFull(pool)
		} else if err != nil {
			return err
		}
	}
	return s.checkWritable()
}
