package ipam

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/failpoint"
)

// A slot is a directory that holds at most one file, whose name is never reused.
// It is compare-and-swap for files: rename(2) fills a slot only while it is
// empty, and unlinking by name cannot remove a later occupant.
type slot string

const (
	draftPrefix = ".draft-"
	draftMaxAge = time.Minute
)

// errRaced means that another caller changed the store first: look again.
var errRaced = errors.New("lost a race")

func (s slot) file(name string) string { return filepath.Join(string(s), name) }

// occupant returns the name of the slot's file, or "" if it is empty.
func (s slot) occupant() (string, error) {
	failpoint.Step("slot.read")
	entries, err := os.ReadDir(string(s))
	if len(entries) > 0 {
		return entries[0].Name(), nil
	}
	if absent(err) {
		return "", nil
	}
	return "", err
}

// publish has write fill a new file in a draft directory, then moves it into the slot.
// It returns errRaced if the slot is taken.
func (s slot) publish(name string, write func(*os.File) error) error {
	draft := slot(filepath.Join(filepath.Dir(string(s)), draftPrefix+uniqueName()))
	err := draft.create(name, write)
	if err == nil {
		failpoint.Step("slot.publish")
		if err = unix.Rename(string(draft), string(s)); err == nil {
			return nil
		}
		err = &fs.PathError{Op: "publish", Path: string(s), Err: err}
	}
	_ = draft.evict(name) // if this fails, removeDrafts deletes the draft later
	if errors.Is(err, unix.ENOTDIR) {
		_ = unix.Unlink(string(s)) // a plain file sits where the slot should be
	}
	if absent(err) || errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w: %w", errRaced, err)
	}
	return err
}

func (s slot) create(name string, write func(*os.File) error) error {
	if err := os.Mkdir(string(s), dirMode); err != nil {
		return err
	}
	file, err := os.OpenFile(s.file(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

func writeData(data []byte) func(*os.File) error {
	return func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
}

// evict removes the named file, if it is still the occupant.
func (s slot) evict(name string) error {
	failpoint.Step("slot.evict")
	if err := os.RemoveAll(s.file(name)); err != nil && !absent(err) {
		return err
	}
	_ = unix.Rmdir(string(s)) // fails, as it should, once there is a new occupant
	return nil
}

// slotsIn lists the slots in dir. One that is filled throughout the call is always listed.
func slotsIn(dir string) ([]slot, error) {
	failpoint.Step("slot.list")
	entries, err := os.ReadDir(dir)
	if err != nil && !absent(err) {
		return nil, err
	}
	slots := make([]slot, 0, len(entries))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) {
			slots = append(slots, slot(filepath.Join(dir, entry.Name())))
		}
	}
	return slots, nil
}

// removeDrafts deletes what killed callers left unpublished in dir, if it is older than age.
// Whatever it cannot remove now, a later call tries again.
func removeDrafts(dir string, age time.Duration) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), draftPrefix) {
			continue
		}
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < age {
			continue
		}
		// Rename the draft first: its author may only be frozen, and must not publish a half-deleted draft.
		trash := filepath.Join(dir, draftPrefix+uniqueName())
		if unix.Rename(filepath.Join(dir, entry.Name()), trash) == nil {
			_ = os.RemoveAll(trash)
		}
	}
}

func uniqueName() string { return strconv.FormatUint(rand.Uint64(), 16) }

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}
