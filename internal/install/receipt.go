package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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

func (j *job) amendReceipt(amend func(*receipt)) error {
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
	return newJob(j.Options).put(receiptPath, append(encoded, '\n'), 0o600) // not worth reporting
}

func (j *job) noteDirs() error {
	if j.settings.Cluster {
		return nil
	}
	return j.amendReceipt(func(r *receipt) { r.BinDir, r.ConfDir = j.Bin, j.Conf })
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }
