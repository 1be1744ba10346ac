// Package rawfile reads and writes small files with bare system calls. Package os
// offers every file to the poller and sets it a finalizer, which is a tenth of
// the life of a process as short as the plugin's.
package rawfile

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// A File is an open file descriptor. Its errors are of type [fs.PathError].
type File struct {
	FD   int
	Path string
}

// Open opens path. A file that it creates is for its owner alone.
func Open(path string, flags int) (File, error) {
	f := File{Path: path}
	err := f.retry("open", func() (err error) {
		f.FD, err = unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		return err
	})
	return f, err
}

// Read returns up to limit bytes of the file at path.
func Read(path string, limit int) ([]byte, error) {
	f, err := Open(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	data, err := f.Read(limit)
	return data, errors.Join(err, f.Close())
}

// Write writes to a file that exists, such as a sysctl.
func Write(path, text string) error {
	f, err := Open(path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Write([]byte(text)), f.Close())
}

// A NotPrivateError is about state that another user could forge.
type NotPrivateError struct {
	Path        string
	owner, mode uint32
}

func (e *NotPrivateError) Error() string {
	return fmt.Sprintf("%q can be written by other users (owner %d, mode %04o); chown it to root and chmod go-w it, or keep our state elsewhere",
		e.Path, e.owner, e.mode)
}

// CheckPrivate refuses state that a user other than root, or the caller, could have written.
// It stops at the first of the paths that does not exist.
func CheckPrivate(paths ...string) error {
	for _, path := range paths {
		var stat unix.Stat_t
		switch err := unix.Stat(path, &stat); {
		case errors.Is(err, unix.ENOENT):
			return nil
		case err != nil:
			return &fs.PathError{Op: "stat", Path: path, Err: err}
		case (stat.Uid != 0 && int(stat.Uid) != unix.Geteuid()) || stat.Mode&0o022 != 0:
			return &NotPrivateError{path, stat.Uid, stat.Mode & 0o7777}
		}
	}
	return nil
}

// Read returns the next limit bytes, or those up to the end.
func (f File) Read(limit int) ([]byte, error) {
	data := make([]byte, 0, min(limit, 512))
	for len(data) < limit {
		if len(data) == cap(data) {
			data = append(data, 0)[:len(data)]
		}
		var n int
		err := f.retry("read", func() (err error) {
			n, err = unix.Read(f.FD, data[len(data):min(cap(data), limit)])
			return err
		})
		if n <= 0 {
			return data, err
		}
		data = data[:len(data)+n]
	}
	return data, nil
}

// Write writes all of data.
func (f File) Write(data []byte) (err error) {
	for len(data) > 0 && err == nil {
		err = f.retry("write", func() error {
			n, err := unix.Write(f.FD, data)
			data = data[max(n, 0):]
			return err
		})
	}
	return err
}

// FirstName returns the name of one entry of a directory, or "" if it is empty.
func (f File) FirstName() (string, error) {
	var buffer [512]byte
	for {
		var n int
		err := f.retry("read", func() (err error) {
			n, err = unix.Getdents(f.FD, buffer[:])
			return err
		})
		if n <= 0 {
			return "", err
		}
		if _, _, names := unix.ParseDirent(buffer[:n], 1, nil); len(names) > 0 {
			return names[0], nil
		}
	}
}

// Close closes the file.
func (f File) Close() error { return f.wrap("close", unix.Close(f.FD)) }

func (f File) retry(op string, call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return f.wrap(op, err)
		}
	}
}

func (f File) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Path, Err: err}
}
