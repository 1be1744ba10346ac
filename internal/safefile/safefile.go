// Package safefile guards against files that are too large, are FIFOs, or can be written by other users, and against power cuts.
package safefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Read returns up to limit bytes of the file at path. It does not hang on a FIFO.
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_ = file.SetReadDeadline(time.Now().Add(time.Second)) // a regular file takes no deadline, and needs none
	return io.ReadAll(io.LimitReader(file, limit))
}

// SyncDir puts a directory's entries on the disk, so that a rename in it survives a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Replace writes a file in one step, which no power cut undoes.
func Replace(path string, data []byte, mode fs.FileMode) error {
	draft := path + ".new"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// A NotPrivateError names a file or directory that another user could write to.
type NotPrivateError struct {
	Path        string
	owner, mode uint32
}

func (e *NotPrivateError) Error() string {
	return fmt.Sprintf("%q can be written by other users (owner %d, mode %04o); "+
		"chown it to root and chmod go-w it, or keep our state elsewhere", e.Path, e.owner, e.mode)
}

// CheckPrivate fails if a user other than root or the caller could write to one of the paths.
// It stops at the first path that does not exist.
func CheckPrivate(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		if (stat.Uid != 0 && int(stat.Uid) != os.Geteuid()) || stat.Mode&0o022 != 0 {
			return &NotPrivateError{path, stat.Uid, stat.Mode & 0o7777}
		}
	}
	return nil
}
