package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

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
	// Replacing has the old checksum of a companion during its upgrade, so that it stays ours if the install is killed.
	Replacing map[string]string `json:"replacing,omitempty"`
	// The other directories that any install wrote to.
	OtherBinDirs  []string `json:"otherBinDirs,omitempty"`
	OtherConfDirs []string `json:"otherConfDirs,omitempty"`
	// Created lists the plugin directories, and those above them, that an install made.
	Created []string `json:"created,omitempty"`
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

// checkDirs fails if no install used the directories.
func (r receipt) checkDirs(dirs cniconf.Dirs) error {
	if r.byAgent() && r.Inodes != inodesOf(dirs) {
		return fmt.Errorf("the agent did not install in %s and %s; "+
			"give the hostPath of its volumes cni-bin and cni-conf as --bin-dir and --conf-dir, or --force", dirs.Bin, dirs.Conf)
	}
	if !r.byAgent() && r.BinDir != "" && (!slices.Contains(r.binDirs(), dirs.Bin) || !slices.Contains(r.confDirs(), dirs.Conf)) {
		return fmt.Errorf("the plugin was installed with --bin-dir %s --conf-dir %s, not in %s and %s; give those, or --force",
			r.BinDir, r.ConfDir, dirs.Bin, dirs.Conf)
	}
	return nil
}

func (r receipt) byAgent() bool { return r.Inodes != [2]uint64{} }

// lastDirs returns the directories of the last install, unless they are paths in the agent's container that mean others here.
func (r receipt) lastDirs() cniconf.Dirs {
	if dirs := (cniconf.Dirs{Bin: r.BinDir, Conf: r.ConfDir}); !r.byAgent() || r.Inodes == inodesOf(dirs) {
		return dirs
	}
	return cniconf.Dirs{}
}

// binDirs lists the plugin directories of all installs.
func (r receipt) binDirs() []string {
	dirs := append(slices.Clone(r.OtherBinDirs), r.lastDirs().Bin)
	if !r.byAgent() {
		// Before OtherBinDirs, only the companions' paths told of an earlier install.
		for _, path := range slices.Sorted(maps.Keys(r.SHA256)) {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return distinct(dirs...)
}

func (r receipt) confDirs() []string {
	return distinct(append(slices.Clone(r.OtherConfDirs), r.lastDirs().Conf)...)
}

// wrote returns the checksum of a file, if it is a companion that an install wrote and is unchanged, and otherwise "".
func (r receipt) wrote(path string) string {
	sum, err := fileChecksum(path)
	if _, notLink := os.Readlink(path); err != nil || notLink == nil {
		return ""
	}
	for _, sums := range []map[string]string{r.SHA256, r.Replacing} {
		for recorded := range sums {
			// The agent's container and the host have different paths for one directory.
			if sums[recorded] == sum && (sameFile(recorded, path) || r.byAgent()) {
				return sum
			}
		}
	}
	return ""
}

func loadReceipt(path string) (receipt, error) {
	r := receipt{Version: receiptVersion, SHA256: map[string]string{}, Replacing: map[string]string{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err == nil {
		err = json.Unmarshal(data, &r)
	}
	switch {
	case r.Version > receiptVersion:
		return r, fmt.Errorf("%s: format version %d is newer than this program's; use the newer release", path, r.Version)
	case err != nil || r.SHA256 == nil || r.Replacing == nil:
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
	except := func(dirs []string, main string) []string {
		return slices.DeleteFunc(distinct(dirs...), func(dir string) bool { return dir == main })
	}
	return j.updateReceipt(func(r *receipt) {
		r.OtherBinDirs, r.OtherConfDirs = except(append(r.binDirs(), j.bins...), j.Bin), except(append(r.confDirs(), j.confs...), j.Conf)
		r.BinDir, r.ConfDir, r.Inodes, r.Created = j.Bin, j.Conf, inodes, distinct(append(r.Created, j.created...)...)
	})
}
