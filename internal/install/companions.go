package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/netd"
)

// The reference plugins that ship beside us. containerd needs the first for every pod.
const (
	Loopback = "loopback"
	Portmap  = "portmap"
)

const (
	receiptPath    = "/var/lib/weave/installed.json"
	receiptVersion = 1
)

// A receipt lists the companions that we installed, so that uninstall can tell them from the node's own.
type receipt struct {
	Version int               `json:"version"`
	SHA256  map[string]string `json:"sha256"` // by path
}

func loadReceipt() (receipt, error) {
	r := receipt{Version: receiptVersion, SHA256: map[string]string{}}
	data, err := os.ReadFile(receiptPath)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err == nil {
		err = json.Unmarshal(data, &r)
	}
	switch {
	case r.Version > receiptVersion:
		return r, fmt.Errorf("%s: format version %d is newer than this program's; use the newer release", receiptPath, r.Version)
	case err != nil || r.SHA256 == nil:
		return r, errors.Join(fmt.Errorf("cannot read %s; remove it", receiptPath), err)
	}
	return r, nil
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (j *job) writeCompanions() error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program: %w", err)
	}
	for _, name := range []string{Loopback, Portmap} {
		path := filepath.Join(j.Bin, name)
		if _, err := os.Stat(path); err == nil {
			continue
		}
		shipped := filepath.Join(filepath.Dir(self), name)
		data, err := os.ReadFile(shipped)
		if err != nil {
			j.warn("%s is missing, and there is no copy at %s; run install from the release archive", path, shipped)
		} else if err := j.writeCompanion(path, data); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) writeCompanion(path string, data []byte) error {
	r, err := loadReceipt()
	if err != nil {
		return err
	}
	r.SHA256[path] = checksum(data)
	encoded, err := json.Marshal(r)
	if err == nil {
		err = newJob(j.Options).put(receiptPath, append(encoded, '\n'), 0o600) // not worth reporting
	}
	if err != nil {
		return err
	}
	return j.put(path, data, 0o755)
}

// removeCompanions keeps those that have been replaced since, or that another network has come to rely on.
func (j *job) removeCompanions() error {
	r, err := loadReceipt()
	if err != nil {
		return err
	}
	others, err := netd.Load(j.Conf)
	if err != nil {
		return err
	}
	for _, name := range []string{Loopback, Portmap} {
		path := filepath.Join(j.Bin, name)
		if data, _ := os.ReadFile(path); checksum(data) != r.SHA256[path] {
			continue
		}
		if i := slices.IndexFunc(others, func(c netd.Config) bool { return name == Loopback || slices.Contains(c.Types(), name) }); i >= 0 {
			j.warn("kept %s, which %s needs", path, others[i].Path)
		} else if err := j.remove(path); err != nil {
			return err
		}
	}
	return j.remove(receiptPath)
}
