package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weave-cni/internal/failpoint"
)

// draftName is where a file is made before it is renamed into place. It is in the
// same directory, or a runtime would not notice it arrive, and has no extension that one loads.
const draftName = ".weave-cni-draft"

// put makes path a file with exactly these contents, in one step.
func (j *job) put(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == mode {
		if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
			return nil
		}
	}
	return j.replace(path, "wrote "+path, func(draft string) error {
		file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		failpoint.Step("install.write")
		_, err = file.Write(data)
		return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	})
}

// link makes path a link to a name in its own directory, so that it resolves wherever that is mounted.
func (j *job) link(path, target string) error {
	if old, _ := os.Readlink(path); old == target {
		return nil
	}
	return j.replace(path, "linked "+path+" to "+target, func(draft string) error { return os.Symlink(target, draft) })
}

func (j *job) replace(path, report string, create func(draft string) error) error {
	draft := filepath.Join(filepath.Dir(path), draftName)
	err := create(draft)
	if err == nil {
		err = j.rename(draft, path, report)
	}
	if err != nil {
		_ = os.Remove(draft)
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// rename also syncs the directory, so that a power cut keeps the order of the steps.
func (j *job) rename(from, to, report string) error {
	failpoint.Step("install.rename")
	if err := os.Rename(from, to); err != nil {
		return err
	}
	j.did(report)
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// setAside renames a file so that no runtime loads it.
func (j *job) setAside(path, suffix string) error {
	if err := j.vacate(path + suffix); err != nil {
		return err
	}
	return j.rename(path, path+suffix, "moved "+path+" to "+path+suffix)
}

// backUp gives a file a second name, so that it can be replaced with no moment between.
func (j *job) backUp(path string) error {
	if err := j.vacate(path + backupSuffix); err != nil {
		return err
	}
	return j.replace(path+backupSuffix, "saved "+path+" as "+path+backupSuffix, func(draft string) error { return os.Link(path, draft) })
}

// vacate moves an older file of that name to a numbered one.
func (j *job) vacate(path string) error {
	for i := 1; exists(path); i++ {
		if older := fmt.Sprint(path, ".", i); !exists(older) {
			return j.rename(path, older, "moved "+path+" to "+older)
		}
	}
	return nil
}

func (j *job) remove(paths ...string) error {
	for _, path := range paths {
		if !exists(path) {
			continue
		}
		failpoint.Step("install.remove")
		if err := os.Remove(path); err != nil {
			return err
		}
		j.did("removed " + path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// matching lists the files of dir for whose name match is true.
func matching(dir string, match func(name string) bool) (paths []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed has nothing to offer
	for _, entry := range entries {
		if match(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// makeWritable creates dir if need be, and says what to do if it cannot be written.
func makeWritable(dir string, mode fs.FileMode, remedy string) error {
	err := os.MkdirAll(dir, mode)
	if err == nil {
		err = unix.Access(dir, unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf("cannot write to %s: %w; %s", dir, err, remedy)
	}
	return nil
}

// lock makes installers take turns. The plugin never takes it.
func lock(dir string) (unlock func(), err error) {
	file, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), file.Close())
	}
	return func() { _ = file.Close() }, nil
}
