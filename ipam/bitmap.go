package ipam

import (
	"iter"
	"math/bits"
	"sync/atomic"

	"weave-cni/internal/failpoint"
)

const (
	chunkBits   = 16
	chunkAddrs  = 1 << chunkBits
	bitsPerWord = 32
	mapVersion  = 1 << bitsPerWord // one step of a map word's upper half
	cursorSlots = 256
)

// An owner word says who holds an address: a tag in the top 16 bits, then a number.
// With one of the tags below the address is held. With any other tag it is free, so
// a corrupt word loses no address. The word is then a nonce: the value of the
// chunk's counter, clock, when the address was last swept.
type owner uint64

const (
	tagMask     owner = 0xffff << 48
	tagLinked   owner = 0xa11c << 48 // a lease that ends with its host link
	tagUnlinked owner = 0xbee5 << 48 // a lease without a link, which only Release or Prune ends
	pinned      owner = 0xc1a0 << 48 // a gateway, network or broadcast address
	neverUsed   owner = 0
)

func (o owner) linked() bool { return o&tagMask == tagLinked }
func (o owner) leased() bool { return o.linked() || o&tagMask == tagUnlinked }
func (o owner) free() bool   { return !o.leased() && o != pinned }

// A bitmap is the shared state of 65,536 addresses. It is safe for concurrent
// use, by goroutines and by processes that map the same memory.
//
// The owner words are authoritative; the map is an index that finds free ones
// quickly. An address that is held always has its bit set. A set bit over a free
// owner word is a reservation, perhaps of a caller that has died.
type bitmap struct {
	clock      atomic.Uint64 // the latest nonce
	reconciled atomic.Uint64 // non-zero once the addresses of existing links have been recorded here
	rebuilt    atomic.Uint64 // non-zero if this map replaces a lost one, so that a neverUsed address may have been used
	// Bit n is set once the /n that starts in this chunk has its broadcast address pinned, in another chunk.
	broadcasts atomic.Uint64
	// Where each span's search resumes. Only a hint: any value is safe.
	cursors [cursorSlots]atomic.Uint64
	// The low half of a word has a bit for each of 32 addresses. The high half is a version, which every write increments.
	words  [chunkAddrs / bitsPerWord]atomic.Uint64
	owners [chunkAddrs]atomic.Uint64
}

// reserve sets the bit of a free address and returns the nonce that commit needs.
// It fails on a bit that is already set, unless contest is true: the reservation
// is then shared, and the first to commit wins.
func (b *bitmap) reserve(at uint16, contest bool) (nonce owner, ok bool) {
	for {
		word := b.loadWord(at)
		// Read before the bit is set, so that a sweep that may clear it also voids this nonce.
		nonce = b.loadOwner(at)
		if !nonce.free() || (word&bit(at) != 0 && !contest) {
			return nonce, false
		}
		if b.swapWord(at, word, word|bit(at)) {
			return nonce, true
		}
	}
}

// commit turns a reservation into ownership. Anyone may commit on id's behalf, any number of times.
func (b *bitmap) commit(at uint16, nonce, id owner) bool {
	return b.swapOwner(at, nonce, id) || b.loadOwner(at) == id
}

// giveBack frees the address if id holds it, and makes sure that id can never commit it later.
// If id held it, it returns the last nonce that this call gave it before anyone else changed it. Otherwise it returns pinned.
func (b *bitmap) giveBack(at uint16, id owner) (left owner) {
	for left = pinned; ; {
		if b.loadOwner(at) == id {
			if nonce := b.newNonce(); b.swapOwner(at, id, nonce) {
				left = nonce
			}
		}
		var seen owner
		if seen, left = b.sweepAfter(at, left); seen != id {
			return left
		}
	}
}

// sweep voids every reservation of a free address and clears its bit.
func (b *bitmap) sweep(at uint16) { b.sweepAfter(at, pinned) }

// sweepAfter is sweep. It returns the owner word that it last saw, and what it has replaced the caller's nonce with, or else that nonce.
func (b *bitmap) sweepAfter(at uint16, nonce owner) (seen, successor owner) {
	for {
		word := b.loadWord(at)
		current := b.loadOwner(at)
		if !current.free() || word&bit(at) == 0 {
			return current, nonce
		}
		next := b.newNonce()
		if !b.swapOwner(at, current, next) {
			continue
		}
		if current == nonce {
			nonce = next
		}
		// A reservation made since word was read changes its version, and keeps the bit.
		if b.swapWord(at, word, word&^bit(at)) {
			return current, nonce
		}
	}
}

// isFresh reports whether an address with this nonce has had no holder since the boot.
func (b *bitmap) isFresh(nonce owner) bool { return nonce == neverUsed && b.rebuilt.Load() == 0 }

// pin takes an address out of use until the next boot, unless a lease holds it.
func (b *bitmap) pin(at uint16) bool {
	for b.loadOwner(at) != pinned {
		nonce, reserved := b.reserve(at, true)
		if !reserved {
			return nonce == pinned
		}
		b.swapOwner(at, nonce, pinned)
	}
	return true
}

// rotate yields the offsets from first to last, starting at the span's cursor and
// wrapping around. Unless all is true, it skips those whose bit is set.
func (b *bitmap) rotate(first, last uint16, all bool) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		from, end := int(first), int(last)+1
		start := from
		if cursor := b.cursor(first, last).Load(); cursor > uint64(first) && cursor <= uint64(last) {
			start = int(cursor)
		}
		_ = b.scan(start, end, all, yield) && b.scan(from, start, all, yield)
	}
}

func (b *bitmap) scan(from, end int, all bool, yield func(uint16) bool) bool {
	for base := from - from%bitsPerWord; base < end && from < end; base += bitsPerWord {
		matches := ^uint32(0)
		if !all {
			matches = ^uint32(b.loadWord(uint16(base)))
		}
		for ; matches != 0; matches &= matches - 1 {
			at := base + bits.TrailingZeros32(matches)
			if at >= from && at < end && !yield(uint16(at)) {
				return false
			}
		}
	}
	return true
}

// cursor hashes a span to a slot, so that networks in one chunk rotate independently.
func (b *bitmap) cursor(first, last uint16) *atomic.Uint64 {
	const golden = 0x9e3779b1
	return &b.cursors[(uint32(first)<<chunkBits|uint32(last))*golden>>24]
}

func (b *bitmap) newNonce() owner { return owner(b.clock.Add(1)) &^ tagMask }

func (b *bitmap) loadWord(at uint16) uint64 {
	failpoint.Step("map.load")
	return b.words[at/bitsPerWord].Load()
}

func (b *bitmap) swapWord(at uint16, old, next uint64) bool {
	failpoint.Step("map.swap")
	return b.words[at/bitsPerWord].CompareAndSwap(old, next+mapVersion)
}

func (b *bitmap) loadOwner(at uint16) owner {
	failpoint.Step("owner.load")
	return owner(b.owners[at].Load())
}

func (b *bitmap) swapOwner(at uint16, old, next owner) bool {
	failpoint.Step("owner.swap")
	return b.owners[at].CompareAndSwap(uint64(old), uint64(next))
}

// held yields every owner word that is not free. Other callers may change the words meanwhile.
func (b *bitmap) held() iter.Seq2[uint16, owner] {
	return func(yield func(uint16, owner) bool) {
		failpoint.Step("owner.list")
		for at := range b.owners {
			if o := owner(b.owners[at].Load()); !o.free() && !yield(uint16(at), o) {
				return
			}
		}
	}
}

func bit(at uint16) uint64 { return 1 << (at % bitsPerWord) }
