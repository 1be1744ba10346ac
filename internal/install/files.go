package install

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weave-cni/internal/failpoint"
	"weave-cni/internal/safefile"
)

// draftName is the temporary name of a file, before it is renamed into place. The draft is in the same
// directory, since a runtime notices only such renames, and has no extension that a runtime loads.
const draftName = ".weave-cni-draft"

// writeFile replaces path atomically, unless it has this data and mode already.
func (j *job) writeFile(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == mode {
		if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
			return nil
		}
	}
	return j.write(path, bytes.NewReader(data), mode)
}

func (j *job) write(path string, content io.WriterTo, mode fs.FileMode) error {
	return j.replace(path, "wrote "+path, func(draft string) error {
		file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		failpoint.Step("install.write")
		_, err = content.WriteTo(file)
		return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
	})
}

// symlink makes a relative link in the plugin directory, so that the link resolves wherever the directory is mounted.
func (j *job) symlink(name, target string) error {
	path := filepath.Join(j.Bin, name)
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

// rename also syncs the directory, so that after a power cut no later step is on disk without this one.
func (j *job) rename(from, to, report string) error {
	failpoint.Step("install.rename")
	if err := os.Rename(from, to); err != nil {
		return err
	}
	j.record(report)
	return safefile.SyncDir(filepath.Dir(to))
}

// renameWithSuffix renames a file so that no runtime loads it.
func (j *job) renameWithSuffix(path, suffix string) error {
	if err := j.rotate(path + suffix); err != nil {
		return err
	}
	return j.rename(path, path+suffix, "moved "+path+" to "+path+suffix)
}

// backUp makes a hard link, not a rename, so that path exists until it is replaced.
func (j *job) backUp(path string) error {
	backup := path + backupSuffix
	if err := j.rotate(backup); err != nil {
		return err
	}
	return j.replace(backup, "saved "+path+" as "+backup, func(draft string) error { return os.Link(path, draft) })
}

// rotate renames the file at path, if there is one, to the first unused of path.1, path.2 and so on.
func (j *job) rotate(path string) error {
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
		j.record("removed " + path)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// matching lists the files of dir for whose name match is true.
func matching(dir string, match func(name string) bool) (paths []string) {
	entries, _ := os.ReadDir(dir) // a directory that cannot be read counts as empty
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
