package ipam

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// writeChunk fills a new map file, entering the leases that have a record.
func (s *Store) writeChunk(file *os.File, base netip.Addr) error {
	header := headerFor(base)
	if _, err := file.Write(header.bytes()); err != nil {
		return err
	}
	if err := preallocate(file); err != nil {
		return err
	}
	c, err := mapChunk(file, base, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	claims, err := s.claimsOn(base)
	for at, ids := range claims {
		c.rebuilt.Store(1)
		if id := chooseOwner(ids); !id.free() {
			c.words[at/bitsPerWord].Or(bit(at))
			c.owners[at].Store(uint64(id))
		}
	}
	return errors.Join(err, c.close())
}

// claimsOn returns the leases whose records name each address of a chunk, except those whose link is gone.
func (s *Store) claimsOn(base netip.Addr) (map[uint16][]owner, error) {
	claims := map[uint16][]owner{}
	return claims, s.eachRecord(func(r *record) error {
		for _, addr := range r.Addrs {
			if chunkOf(addr).Addr() != base {
				continue
			}
			if state, err := s.linkState(r); err != nil || state == LinkGone {
				return err
			}
			claims[offsetOf(addr)] = append(claims[offsetOf(addr)], r.id)
		}
		return nil
	})
}

// chooseOwner picks an address's owner. If several records name the address, all but one are from
// killed callers, and only the lost map knew which. The address is left free for reclaim to restore
// from the links, or pinned if a record has no link.
func chooseOwner(ids []owner) owner {
	switch {
	case len(ids) == 1:
		return ids[0]
	case slices.ContainsFunc(ids, func(id owner) bool { return !id.linked() }):
		return pinned
	}
	return neverUsed
}

// preallocate allocates every block after the header now: touching a hole on a full disk is SIGBUS.
func preallocate(file *os.File) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, int64(chunkSize))
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINTR) {
		return writeData(make([]byte, unsafe.Sizeof(bitmap{})))(file)
	} else if err != nil {
		return &fs.PathError{Op: "allocate", Path: file.Name(), Err: err}
	}
	return nil
}
