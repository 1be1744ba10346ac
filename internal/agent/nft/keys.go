package nft

import (
	"iter"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
)

// keysPerChunk is what an edit copies, and what a comparison skips at a time. A chunk is split at twice that.
const keysPerChunk = 256

// Keys are the elements of a set, in order. They are immutable, and an edited copy shares nearly all with its original,
// so that editing and comparing take time for the difference alone.
type Keys struct {
	width  int      // of each key
	chunks []string // keys side by side; none is empty
}

// KeysOf takes keys of one length, from [Key], in any order. It sorts the slice.
func KeysOf(keys []string) (k Keys) {
	slices.Sort(keys)
	for chunk := range slices.Chunk(slices.Compact(keys), keysPerChunk) {
		k.width, k.chunks = len(chunk[0]), append(k.chunks, strings.Join(chunk, ""))
	}
	return k
}

// Len returns the number of keys.
func (k Keys) Len() (count int) {
	for _, chunk := range k.chunks {
		count += len(chunk) / k.width
	}
	return count
}

// All yields the keys in order.
func (k Keys) All() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, chunk := range k.chunks {
			for ; chunk != ""; chunk = chunk[k.width:] {
				if !yield(chunk[:k.width]) {
					return
				}
			}
		}
	}
}

// pick returns a key at random. There must be one.
func (k Keys) pick() string {
	chunk := k.chunks[rand.IntN(len(k.chunks))]
	return chunk[rand.IntN(len(chunk)/k.width)*k.width:][:k.width]
}

// With returns keys that have the key, or lack it, and whether that is a change.
func (k Keys) With(key string, present bool) (edited Keys, changed bool) {
	width := len(key)
	if len(k.chunks) == 0 {
		if present {
			k = Keys{width, []string{key}}
		}
		return k, present
	}
	i := max(0, sort.Search(len(k.chunks), func(i int) bool { return k.chunks[i][:width] > key })-1)
	chunk := k.chunks[i]
	at := width * sort.Search(len(chunk)/width, func(j int) bool { return chunk[j*width:][:width] >= key })
	switch has := strings.HasPrefix(chunk[at:], key); {
	case has == present:
		return k, false
	case present:
		chunk = chunk[:at] + key + chunk[at:]
	default:
		chunk = chunk[:at] + chunk[at+width:]
	}
	pieces := []string{chunk}
	if half := keysPerChunk * width; len(chunk) >= 2*half {
		pieces = []string{chunk[:half], chunk[half:]}
	} else if chunk == "" {
		pieces = nil
	}
	return Keys{width, slices.Concat(k.chunks[:i], pieces, k.chunks[i+1:])}, true
}

// Replace returns keys that have the new ones in place of the old. It sorts both slices.
func (k Keys) Replace(old, now []string) Keys {
	removed, added := difference(KeysOf(old), KeysOf(now))
	for _, key := range removed {
		k, _ = k.With(key, false)
	}
	for _, key := range added {
		k, _ = k.With(key, true)
	}
	return k
}

// difference returns what turns have into want.
func difference(have, want Keys) (removed, added []string) {
	var old, now string // the rest of a chunk of each
	for {
		if old == "" && len(have.chunks) > 0 {
			old, have.chunks = have.chunks[0], have.chunks[1:]
		}
		if now == "" && len(want.chunks) > 0 {
			now, want.chunks = want.chunks[0], want.chunks[1:]
		}
		switch {
		case old == "" && now == "":
			return removed, added
		case old == now: // which is quick for a chunk that they share
			old, now = "", ""
		case now == "" || (old != "" && old[:have.width] < now[:want.width]):
			removed, old = append(removed, old[:have.width]), old[have.width:]
		case old == "" || now[:want.width] < old[:have.width]:
			added, now = append(added, now[:want.width]), now[want.width:]
		default:
			old, now = old[have.width:], now[want.width:]
		}
	}
}
