package ipam

import (
	"errors"
	"iter"
	"net/netip"
	"slices"
)

// reuseWindow is how many free addresses a search compares to find the one that
// has been free longest. So none is reused before 63 others, if that many are free.
const reuseWindow = 64

// A span is the part of a range that lies in one chunk.
type span struct{ first, last netip.Addr }

// spans is lazy: an IPv6 /64 has 2^48 of them.
func (p Pool) spans() iter.Seq[span] {
	return func(yield func(span) bool) {
		for _, r := range p {
			for first := r.First; r.Contains(first); {
				last := lastAddr(chunkOf(first))
				if r.Last.Less(last) {
					last = r.Last
				}
				if !yield(span{first, last}) {
					return
				}
				first = last.Next()
			}
		}
	}
}

type candidate struct {
	span
	chunk *chunk
	at    uint16
	nonce owner
}

// reserveAny reserves a free address of the pool, or returns ErrFull. With contest,
// it falls back on those that other callers, alive or dead, have only reserved.
func (s *Store) reserveAny(pool Pool, avoid []netip.Addr, contest bool) (netip.Addr, owner, error) {
	for {
		best, err := s.search(pool, avoid, false)
		contested := contest && errors.Is(err, ErrFull)
		if contested {
			best, err = s.search(pool, avoid, true)
		}
		if err != nil {
			return netip.Addr{}, 0, err
		}
		if nonce, ok := best.chunk.reserve(best.at, contested); ok {
			best.chunk.cursor(offsetOf(best.first), offsetOf(best.last)).Store(uint64(best.at) + 1)
			return best.chunk.addr(best.at), nonce, nil
		}
	}
}

// search returns the best free address that is neither to be avoided nor the host's.
// It asks the host about its first choice alone, and about the others only if the host has that one.
func (s *Store) search(pool Pool, avoid []netip.Addr, thorough bool) (candidate, error) {
	avoided := func(addr netip.Addr) bool { return slices.Contains(avoid, addr) }
	best, err := s.longestFree(pool, avoided, thorough)
	if err != nil || !s.hostHolds(best.chunk.addr(best.at)) {
		return best, err
	}
	return s.longestFree(pool, func(addr netip.Addr) bool { return avoided(addr) || s.hostHolds(addr) }, thorough)
}

// longestFree returns, of the next reuseWindow free addresses, the one that has been free longest.
// Unless thorough, it skips reserved addresses, and so can pass over 32 addresses in one read.
func (s *Store) longestFree(pool Pool, skip func(netip.Addr) bool, thorough bool) (candidate, error) {
	var best candidate
	seen := 0
	for span := range pool.spans() {
		c, err := s.reconciledChunk(span.first)
		if err != nil {
			return best, err
		}
		for at := range c.rotate(offsetOf(span.first), offsetOf(span.last), thorough) {
			nonce := c.loadOwner(at)
			if !nonce.free() || skip(c.addr(at)) {
				continue
			}
			if seen == 0 || nonce < best.nonce {
				best = candidate{span, c, at, nonce}
			}
			seen++
			if nonce == neverUsed || seen == reuseWindow {
				return best, nil
			}
		}
	}
	if seen == 0 {
		return best, ErrFull
	}
	return best, nil
}

// reconciledChunk returns a chunk that is safe to allocate from. A new chunk may replace
// a lost one, so the addresses of existing links are recorded in it first.
func (s *Store) reconciledChunk(addr netip.Addr) (*chunk, error) {
	c, err := s.chunk(addr)
	if err != nil || c.reconciled.Load() != 0 {
		return c, err
	}
	if err := s.reclaim(); err != nil {
		return nil, err
	}
	c.reconciled.Store(1)
	return c, nil
}
