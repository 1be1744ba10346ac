package ipam

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	chunkMagic   = "WEAVEMAP"
	chunkVersion = 1
	chunkSize    = int(unsafe.Sizeof(chunkFile{}))
)

// errDamaged marks a file that is in no known format, and may be replaced.
var errDamaged = errors.New("damaged")

// chunkFile is the layout of a map file, in the machine's byte order.
type chunkFile struct {
	chunkHeader
	bitmap
}

type chunkHeader struct {
	magic   [8]byte
	version uint64
	base    [16]byte // the chunk's first address; IPv4 in its mapped form
}

// A chunk is the mapped file of an aligned run of 65,536 addresses. Files are named by
// address, not by network, so networks that overlap share them.
type chunk struct {
	*bitmap
	base   netip.Addr
	name   string // of its file; a map that replaces it has another
	memory []byte
}

func chunkOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, addr.BitLen()-chunkBits).Masked()
}

func offsetOf(addr netip.Addr) uint16 {
	bytes := addr.As16()
	return binary.BigEndian.Uint16(bytes[14:])
}

func (c *chunk) addr(at uint16) netip.Addr {
	bytes := c.base.As16()
	binary.BigEndian.PutUint16(bytes[14:], at)
	return netip.AddrFrom16(bytes).Unmap()
}

func (c *chunk) close() error { return unix.Munmap(c.memory) }

func (s *Store) chunkSlot(base netip.Addr) slot {
	return slot(filepath.Join(s.mapsDir(), base.String()))
}

// chunk returns the chunk that covers addr. One that is missing or damaged is
// made from the lease records.
func (s *Store) chunk(addr netip.Addr) (c *chunk, err error) {
	base := chunkOf(addr).Addr()
	err = s.retry(func() error {
		var name string
		if c, name, err = s.openChunk(base); c != nil || (err != nil && !errors.Is(err, errDamaged)) {
			return err
		}
		return s.replaceChunk(base, name)
	})
	return c, err
}

// replaceChunk returns errRaced on success too, so that the caller reads the slot again, whichever caller filled it.
func (s *Store) replaceChunk(base netip.Addr, damaged string) error {
	if damaged != "" {
		if err := s.chunkSlot(base).evict(damaged); err != nil {
			return fmt.Errorf("remove a damaged address map: %w", err)
		}
	}
	err := s.publish(s.chunkSlot(base), uniqueName(), func(file *os.File) error { return s.writeChunk(file, base) })
	if err != nil {
		return fmt.Errorf("create the address map for %s: %w", chunkOf(base), err)
	}
	return errRaced
}

// mapped returns a chunk that this store has already used.
func (s *Store) mapped(addr netip.Addr) *chunk { return s.chunks[chunkOf(addr).Addr()] }

// existingChunk is like chunk, but writes nothing: it returns nil for one that is missing or damaged.
func (s *Store) existingChunk(addr netip.Addr) (*chunk, error) {
	c, _, err := s.openChunk(chunkOf(addr).Addr())
	if errors.Is(err, errDamaged) {
		err = nil
	}
	return c, err
}

// existingChunks returns every chunk that is not damaged.
func (s *Store) existingChunks() ([]*chunk, error) {
	bases, err := s.chunkBases()
	if err != nil {
		return nil, err
	}
	var chunks []*chunk
	for _, base := range bases {
		c, err := s.existingChunk(base)
		if err != nil {
			return nil, err
		}
		if c != nil {
			chunks = append(chunks, c)
		}
	}
	return chunks, nil
}

func (s *Store) chunkBases() ([]netip.Addr, error) {
	slots, err := slotsIn(s.mapsDir())
	var bases []netip.Addr
	for _, slot := range slots {
		if base, err := netip.ParseAddr(filepath.Base(string(slot))); err == nil && base == chunkOf(base).Addr() {
			bases = append(bases, base)
		}
	}
	return bases, err
}

// openChunk maps the occupant of the chunk's slot, if it has one, and returns its name.
func (s *Store) openChunk(base netip.Addr) (*chunk, string, error) {
	if c := s.chunks[base]; c != nil {
		return c, "", nil
	}
	name, err := s.chunkSlot(base).occupant()
	if name == "" {
		return nil, "", err
	}
	access, protection := os.O_RDWR, unix.PROT_READ|unix.PROT_WRITE
	if s.readOnly {
		access, protection = os.O_RDONLY, unix.PROT_READ
	}
	file, size, err := openStored(s.chunkSlot(base).file(name), access)
	if absent(err) {
		return nil, "", nil
	} else if err != nil {
		return nil, name, err
	}
	defer file.Close()
	if err := checkChunk(file, size, base); err != nil {
		return nil, name, fmt.Errorf("address map %s: %w", file.Name(), err)
	}
	c, err := mapChunk(file, base, protection)
	if err != nil {
		return nil, name, err
	}
	c.name, s.chunks[base] = name, c
	return c, name, nil
}

func checkChunk(file *os.File, size int64, base netip.Addr) error {
	var header chunkHeader
	if _, err := file.ReadAt(header.bytes(), 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch {
	case string(header.magic[:]) == chunkMagic && header.version > chunkVersion:
		return newerFormat(header.version, chunkVersion)
	case header != headerFor(base):
		return fmt.Errorf("%w: bad header", errDamaged)
	case size != int64(chunkSize):
		return fmt.Errorf("%w: %d bytes long, not %d", errDamaged, size, chunkSize)
	}
	return nil
}

func mapChunk(file *os.File, base netip.Addr, protection int) (*chunk, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, chunkSize, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %s: %w", file.Name(), err)
	}
	return &chunk{bitmap: &(*chunkFile)(unsafe.Pointer(&memory[0])).bitmap, base: base, memory: memory}, nil
}

func headerFor(base netip.Addr) chunkHeader {
	return chunkHeader{magic: [8]byte([]byte(chunkMagic)), version: chunkVersion, base: base.As16()}
}

func (h *chunkHeader) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(h)), unsafe.Sizeof(*h))
}
