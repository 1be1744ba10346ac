package cluster

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"net/netip"
	"strings"
)

// A Layout cuts a range into blocks. Every agent must cut it the same way, so this may never change.
type Layout struct {
	Range    netip.Prefix
	hostBits int // of a block
	// The blocks from the position skipFrom on, so many, are never claimed.
	skipFrom, skipped uint64
}

// LayoutOf gives blocks of 64 addresses. A small range gets smaller ones, down to 4 addresses, so that it has 16 blocks.
func LayoutOf(whole netip.Prefix) Layout {
	return Layout{Range: whole, hostBits: min(6, max(2, whole.Addr().BitLen()-whole.Bits()-4))}
}

// Without leaves the blocks that overlap a part of the range out of Count and ClaimOrder. The part may be the zero prefix.
func (l Layout) Without(part netip.Prefix) Layout {
	const maxBits = 32 // of a position
	all := netip.PrefixFrom(l.Range.Addr(), max(l.Range.Bits(), l.Range.Addr().BitLen()-l.hostBits-maxBits))
	if !part.Overlaps(all) {
		return l
	}
	first, bytes := l.Range.Addr().As16(), part.Addr().As16()
	l.skipFrom = (binary.BigEndian.Uint64(bytes[8:]) - binary.BigEndian.Uint64(first[8:])) >> l.hostBits
	l.skipped = 1 << min(maxBits, max(0, part.Addr().BitLen()-part.Bits()-l.hostBits))
	return l
}

// IsSkipped reports whether a block is one that Without has left out.
func (l Layout) IsSkipped(block netip.Prefix) bool {
	return l.skipped > 0 && !block.Addr().Less(l.Block(l.skipFrom).Addr()) && !l.Block(l.skipFrom+l.skipped-1).Addr().Less(block.Addr())
}

// Size returns the number of addresses in a block.
func (l Layout) Size() int { return 1 << l.hostBits }

// Count returns the number of blocks, capped at more than any cluster could claim.
func (l Layout) Count() uint64 {
	return 1<<min(32, l.Range.Addr().BitLen()-l.Range.Bits()-l.hostBits) - l.skipped
}

// BlockOf returns the block that has an address.
func (l Layout) BlockOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, addr.BitLen()-l.hostBits).Masked()
}

// Block returns a block by its position in the range.
func (l Layout) Block(index uint64) netip.Prefix {
	bytes := l.Range.Addr().As16()
	binary.BigEndian.PutUint64(bytes[8:], binary.BigEndian.Uint64(bytes[8:])|index<<l.hostBits)
	return l.BlockOf(netip.AddrFrom16(bytes).Unmap())
}

// ClaimOrder goes round all blocks, starting at a hash of the node's name so that claims rarely collide.
func (l Layout) ClaimOrder(node string) iter.Seq[netip.Prefix] {
	sum := sha256.Sum256([]byte(node))
	start := binary.BigEndian.Uint64(sum[:])
	return func(yield func(netip.Prefix) bool) {
		for i := range l.Count() {
			index := (start%l.Count() + i) % l.Count()
			if index >= l.skipFrom {
				index += l.skipped
			}
			if !yield(l.Block(index)) {
				return
			}
		}
	}
}

// Usable yields a block's addresses, except the range's network and broadcast addresses.
func (l Layout) Usable(block netip.Prefix) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for addr := block.Addr(); block.Contains(addr); addr = addr.Next() {
			special := addr == l.Range.Addr() || (addr.Is4() && !l.Range.Contains(addr.Next()))
			if !special && !yield(addr) {
				return
			}
		}
	}
}

// BlockName returns the name of a block's object, which the API server keeps unique.
func BlockName(block netip.Prefix) string {
	name := strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(block.String())
	if name[0] == '-' {
		return "0" + name
	}
	return name
}

// BlockNamed returns the block that has a name, or the zero prefix.
func BlockNamed(name string) netip.Prefix {
	at := strings.LastIndex(name, "-")
	for _, separator := range []string{".", ":"} {
		block, err := netip.ParsePrefix(strings.ReplaceAll(name[:max(at, 0)], "-", separator) + "/" + name[at+1:])
		if err == nil && BlockName(block) == name {
			return block
		}
	}
	return netip.Prefix{}
}

// Fits reports whether the block is one of those that its range is cut into.
func (b *Block) Fits() bool { return b.CIDR == LayoutOf(b.Range).BlockOf(b.CIDR.Addr()) }
