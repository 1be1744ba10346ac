package ipam

import (
	"crypto/sha256"
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
)

// A macNote is the MAC of an address's last holder, then a digest of that, the address, its map's name and the nonce that the holder left.
// No nonce comes twice, so a later holder voids the note, even one whose program knows no notes. So does any damage, or a torn write.
type macNote [16]byte

const macSize = 6

func (c *chunk) note(addr netip.Addr, nonce owner, mac []byte) macNote {
	sum := sha256.Sum256(slices.Concat(mac, addr.AsSlice(), binary.BigEndian.AppendUint64(nil, uint64(nonce)), []byte(c.name)))
	return macNote(slices.Concat(mac, sum[:]))
}

func (s *Store) notesPath() string { return filepath.Join(s.dir, "macs-v1") }

// notePosition keeps the file within 1 MiB. Maps share its places, and each starts at another.
func notePosition(addr netip.Addr) int64 {
	start := sha256.Sum256(chunkOf(addr).Addr().AsSlice())
	return int64(binary.BigEndian.Uint16(start[:])+offsetOf(addr)) * int64(len(macNote{}))
}

// ReleaseFrom is like Release. If the lease is that of the given link, it also notes the MAC at which
// neighbours know its addresses, for [Store.LastMAC].
func (s *Store) ReleaseFrom(a Attachment, link Link, mac net.HardwareAddr) (err error) {
	defer s.catchFault(&err)()
	r, err := s.readRecord(s.leaseSlot(a))
	if r == nil {
		return err
	}
	if r.Link == link && len(mac) == macSize {
		r.lastMAC = mac
	}
	return s.release(r)
}

// writeNote ignores errors: without a note, the next holder only has to announce itself.
func (s *Store) writeNote(c *chunk, addr netip.Addr, nonce owner, mac net.HardwareAddr) {
	if file, _, err := openStored(s.notesPath(), os.O_WRONLY|os.O_CREATE); err == nil {
		note := c.note(addr, nonce, mac)
		_, _ = file.WriteAt(note[:], notePosition(addr))
		_ = file.Close()
	}
}

// LastMAC returns the one MAC at which neighbours may know the attachment's addresses from their last holders.
// It returns nil if no address has had a holder, if they had different MACs, or if one did not end with [Store.ReleaseFrom].
func (s *Store) LastMAC(a Attachment) (mac net.HardwareAddr, err error) {
	defer s.catchFault(&err)()
	r, err := s.readRecord(s.leaseSlot(a))
	if r == nil || r.damage != nil {
		return nil, err
	}
	file, _, unreadable := openStored(s.notesPath(), os.O_RDONLY)
	if unreadable != nil {
		return nil, nil //nolint:nilerr // as if there were no notes
	}
	defer file.Close()
	for i, addr := range r.Addrs {
		c, err := s.existingChunk(addr)
		if c == nil {
			return nil, err
		}
		if c.isFresh(r.nonces[i]) {
			continue
		}
		var note macNote
		_, _ = file.ReadAt(note[:], notePosition(addr)) // what is not read fails the comparison
		if mac == nil {
			mac = note[:macSize]
		}
		if note != c.note(addr, r.nonces[i], mac) {
			return nil, nil
		}
	}
	return mac, nil
}
