package ipam

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/safefile"
)

const (
	dirMode    = 0o700
	bootIDPath = "/proc/sys/kernel/random/boot_id"
	bootPrefix = "boot-"
	bootIDLen  = 36
)

// A Store is one caller's handle on the leases in a directory. It is not safe
// for concurrent use, but any number of goroutines and processes may each open
// their own. Open it for one task only: it does not notice that a map file has been replaced.
type Store struct {
	dataDir string
	dir     string // this boot's part of dataDir
	witness Witness
	chunks  map[netip.Addr]*chunk
	random  func() uint64
	// readOnly maps the chunks for reading alone.
	readOnly bool
}

// Open returns the store in dataDir. It creates nothing until a lease is taken.
// Without a witness, no lease is reclaimed or restored.
func Open(dataDir string, witness Witness) (*Store, error) {
	boot, err := os.ReadFile(bootIDPath)
	if err != nil {
		return nil, fmt.Errorf("read the boot id (is /proc mounted?): %w", err)
	}
	if witness == nil {
		witness = noWitness{}
	}
	s := &Store{
		dataDir: dataDir,
		// A reboot ends every container, so each boot gets a new directory, and nothing needs fsync.
		dir:     filepath.Join(dataDir, bootPrefix+string(bytes.TrimSpace(boot))),
		witness: witness,
		chunks:  map[netip.Addr]*chunk{},
		random:  rand.Uint64,
	}
	if err := s.checkPrivate(); err != nil {
		return nil, err
	}
	return s, nil
}

// Close releases the store's memory. Leases stay.
func (s *Store) Close() error {
	var errs []error
	for _, c := range s.chunks {
		errs = append(errs, c.close())
	}
	clear(s.chunks)
	return errors.Join(errs...)
}

// Destroy removes the store's files, and dataDir too if that leaves it empty.
func (s *Store) Destroy() error {
	s.removeEarlierBoots()
	err := os.RemoveAll(s.dir)
	_ = unix.Rmdir(s.dataDir) // it may hold another program's files
	return errors.Join(err, s.Close())
}

func (s *Store) mapsDir() string   { return filepath.Join(s.dir, "maps") }
func (s *Store) leasesDir() string { return filepath.Join(s.dir, "leases") }

// checkPrivate refuses a directory in which another user could forge or remove leases.
func (s *Store) checkPrivate() error {
	return safefile.CheckPrivate(s.dataDir, s.dir)
}

// retry repeats a step for as long as it loses races. Each loss is another
// caller's progress, so only a store that is being deleted over and over reaches the limit.
func (s *Store) retry(step func() error) error {
	const limit = 1000
	for range limit {
		if err := step(); !errors.Is(err, errRaced) {
			return err
		}
	}
	return fmt.Errorf("the state in %q keeps changing; stop whatever is deleting it", s.dataDir)
}

// publish fills a slot. If the store's directories are missing or the disk is full, it creates them or deletes old drafts, and retries.
func (s *Store) publish(at slot, name string, write func(*os.File) error) error {
	err := at.publish(name, write)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err = s.create(); err == nil {
			err = at.publish(name, write)
		}
	case outOfSpace(err):
		s.removeDrafts()
		err = at.publish(name, write)
	}
	if outOfSpace(err) {
		return fmt.Errorf("%w; free some space on the file system of %q", err, s.dataDir)
	}
	return err
}

// checkWritable fails if no record could be written.
func (s *Store) checkWritable() error {
	probe, name := slot(filepath.Join(s.leasesDir(), draftPrefix+uniqueName())), uniqueName()
	err := s.publish(probe, name, writeData([]byte(name)))
	return errors.Join(err, probe.evict(name))
}

func outOfSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (s *Store) removeEarlierBoots() {
	entries, _ := os.ReadDir(s.dataDir)
	for _, entry := range entries {
		id, isBoot := strings.CutPrefix(entry.Name(), bootPrefix)
		dir := filepath.Join(s.dataDir, entry.Name())
		if _, err := os.Stat(filepath.Join(dir, "maps")); isBoot && len(id) == bootIDLen && dir != s.dir && err == nil {
			_ = os.RemoveAll(dir) // a failure only wastes space
		}
	}
}

// create makes this boot's directories.
func (s *Store) create() error {
	s.removeEarlierBoots()
	for _, dir := range []string{s.mapsDir(), s.leasesDir()} {
		if err := os.MkdirAll(dir, dirMode); err != nil {
			return fmt.Errorf("create the state directory: %w", err)
		}
	}
	return s.checkPrivate()
}

func (s *Store) removeDrafts() {
	removeDrafts(s.mapsDir(), draftMaxAge)
	removeDrafts(s.leasesDir(), draftMaxAge)
}

// openStored opens a file of the store. Anything but a regular file counts as damaged.
func openStored(path string, flags int) (file *os.File, size int64, err error) {
	file, err = os.OpenFile(path, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EISDIR) {
		err = fmt.Errorf("%w: %w", errDamaged, err)
	}
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%w: %s is not a plain file", errDamaged, path)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

func newerFormat(found, known uint64) error {
	return fmt.Errorf("format version %d is newer than this program's %d; install the newer release again, or reboot", found, known)
}

// catchFault turns the SIGBUS from a map that is truncated while in use into an
// error. Call it as: defer s.catchFault(&err)().
func (s *Store) catchFault(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		switch cause := recover(); cause.(type) {
		case nil:
		case interface{ Addr() uintptr }:
			*err = errors.Join(fmt.Errorf("an address map in %q was cut short while in use; try again", s.dataDir), s.Close())
		default:
			panic(cause)
		}
	}
}
