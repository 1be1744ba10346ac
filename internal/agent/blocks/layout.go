// Package blocks decides which parts of the range a node claims, uses and gives back.
// It is pure: it takes [Facts] and returns a [Plan], and does no I/O.
package blocks

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"net/netip"
	"strings"

	"weave-cni/internal/agent/cluster"
)

// A layout cuts a range into blocks. Every agent must cut it the same way, so this may never change.
type layout struct {
	whole    netip.Prefix
	hostBits int // of a block
}

// layoutOf gives blocks of 64 addresses. A small range gets smaller ones, down to 4 addresses, so that it has 16 blocks.
func layoutOf(whole netip.Prefix) layout {
	return layout{whole, min(6, max(2, whole.Addr().BitLen()-whole.Bits()-4))}
}

func (l layout) size() int { return 1 << l.hostBits }

// count returns the number of blocks, capped at more than any cluster could claim.
func (l layout) count() uint64 {
	return 1 << min(32, l.whole.Addr().BitLen()-l.whole.Bits()-l.hostBits)
}

func (l layout) blockOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, addr.BitLen()-l.hostBits).Masked()
}

func (l layout) block(index uint64) netip.Prefix {
	bytes := l.whole.Addr().As16()
	binary.BigEndian.PutUint64(bytes[8:], binary.BigEndian.Uint64(bytes[8:])|index<<l.hostBits)
	return l.blockOf(netip.AddrFrom16(bytes).Unmap())
}

// claimOrder goes round all blocks, starting at a hash of the node's name so that claims rarely collide.
func (l layout) claimOrder(node string) iter.Seq[netip.Prefix] {
	sum := sha256.Sum256([]byte(node))
	start := binary.BigEndian.Uint64(sum[:])
	return func(yield func(netip.Prefix) bool) {
		for i := range l.count() {
			if !yield(l.block((start + i) % l.count())) {
				return
			}
		}
	}
}

// usable yields a block's addresses, except the range's network and broadcast addresses.
func (l layout) usable(block netip.Prefix) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for addr := block.Addr(); block.Contains(addr); addr = addr.Next() {
			special := addr == l.whole.Addr() || (addr.Is4() && !l.whole.Contains(addr.Next()))
			if !special && !yield(addr) {
				return
			}
		}
	}
}

// Name returns the name of a block's object, which the API server keeps unique.
func Name(block netip.Prefix) string {
	name := strings.NewReplacer(".", "-", ":", "-", "/", "-").Replace(block.String())
	if name[0] == '-' {
		return "0" + name
	}
	return name
}

// Named returns the block that has a name, or the zero prefix.
func Named(name string) netip.Prefix {
	at := strings.LastIndex(name, "-")
	for _, separator := range []string{".", ":"} {
		block, err := netip.ParsePrefix(strings.ReplaceAll(name[:max(at, 0)], "-", separator) + "/" + name[at+1:])
		if err == nil && Name(block) == name {
			return block
		}
	}
	return netip.Prefix{}
}

// Fits reports whether a block is one of those that its range is cut into.
func Fits(b *cluster.Block) bool { return b.CIDR == layoutOf(b.Range).blockOf(b.CIDR.Addr()) }
