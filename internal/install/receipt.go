package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"weave-cni/internal/cniconf"
)

const (
	receiptPath    = "/var/lib/weave/installed.json"
	receiptVersion = 1
)

// A receipt tells uninstall where we installed, and which companions are ours and not the node's own.
type receipt struct {
	Version int               `json:"version"`
	BinDir  string            `json:"binDir"`
	ConfDir string            `json:"confDir"`
	SHA256  map[string]string `json:"sha256"` // by path
	// Inodes identifies BinDir and ConfDir after an install by the agent, whose container may see them under other paths.
	Inodes [2]uint64 `json:"inodes,omitzero"`
}

func inodesOf(dirs cniconf.Dirs) (inodes [2]uint64) {
	for i, dir := range []string{dirs.Bin, dirs.Conf} {
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) == nil {
			inodes[i] = stat.Ino
		}
	}
	return inodes
}

// checkDirs fails if the last install used other directories.
func (r receipt) checkDirs(dirs cniconf.Dirs) error {
	if r.byAgent() && r.Inodes != inodesOf(dirs) {
		return fmt.Errorf("the agent did not install in %s and %s; "+
			"give the hostPath of its volumes cni-bin and cni-conf as --bin-dir and --conf-dir, or --force", dirs.Bin, dirs.Conf)
	}
	if !r.byAgent() && r.BinDir != "" && (r.BinDir != dirs.Bin || r.ConfDir != dirs.Conf) {
		return fmt.Errorf("the plugin was installed with --bin-dir %s --conf-dir %s, not in %s and %s; give those, or --force",
			r.BinDir, r.ConfDir, dirs.Bin, dirs.Conf)
	}
	return nil
}

func (r receipt) byAgent() bool { return r.Inodes != [2]uint64{} }

// wrote reports whether the file is a companion that an install wrote, and is unchanged.
func (r receipt) wrote(path string) bool {
	data, _ := os.ReadFile(path)
	sum := checksum(data)
	return sum == r.SHA256[path] || (r.byAgent() && sum == r.SHA256[filepath.Join(r.BinDir, filepath.Base(path))])
}

func loadReceipt(path string) (receipt, error) {
	r := receipt{Version: receiptVersion, SHA256: map[string]string{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err == nil {
		err = json.Unmarshal(data, &r)
	}
	switch {
	case r.Version > receiptVersion:
		return r, fmt.Errorf("%s: format version %d is newer than this program's; use the newer release", path, r.Version)
	case err != nil || r.SHA256 == nil:
		return r, errors.Join(fmt.Errorf("cannot read %s; remove it", path), err)
	}
	return r, nil
}

func (j *job) updateReceipt(amend func(*receipt)) error {
	r, err := loadReceipt(receiptPath)
	if err != nil {
		return err
	}
	amend(&r)
	encoded, err := json.Marshal(r)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(receiptPath), 0o700)
	}
	if err != nil {
		return err
	}
	return newJob(j.Options).writeFile(receiptPath, append(encoded, '\n'), 0o600) // a new job, so that the change is not reported
}

func (j *job) recordDirs() error {
	var inodes [2]uint64
	if j.settings.Cluster {
		inodes = inodesOf(j.Dirs)
	}
	return j.updateReceipt(func(r *receipt) { r.BinDir, r.ConfDir, r.Inodes = j.Bin, j.Conf, inodes })
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
