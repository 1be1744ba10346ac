package encryption

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
	"weave-cni/internal/safefile"
)

const (
	formatVersion = 1
	maxRecordSize = 4 << 10
)

// A record is the file by which a node remembers that it has been encrypted. It has nothing that comes from the password.
type record struct {
	Version    int            `json:"version"`
	Node       string         `json:"node"`
	Mode       string         `json:"mode"`
	PrivateKey cluster.Key    `json:"privateKey,omitzero"` // zero if it was Weave Net that encrypted
	Ranges     []netip.Prefix `json:"ranges,omitempty"`    // that an agent has accepted
}

func (r record) isOn() bool { return r.Mode != "" && r.Mode != api.EncryptionOff }

func newPrivateKey() (key cluster.Key) {
	_, _ = rand.Read(key[:]) // it never fails; WireGuard clamps the key itself
	return key
}

// load returns the zero record if there is no file.
func load(path string) (r record, err error) {
	data, err := safefile.Read(path, maxRecordSize)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, fmt.Errorf("read the node's key: %w", err)
	}
	err = json.Unmarshal(data, &r) // which fills in what it can, so a newer version is known even after an error
	switch {
	case r.Version > formatVersion:
		return record{}, fmt.Errorf("%s has the format version %d, and this release reads %d; run the newer release again",
			path, r.Version, formatVersion)
	case err != nil || r.Version != formatVersion || r.Mode == "": // the error is left out, since it might quote the key
		return record{}, fmt.Errorf("%s is damaged; see that the agent has its WEAVE_PASSWORD, and delete the file to get a new key", path)
	}
	return r, nil
}

// save replaces the file in one step. Once it returns, no power cut makes the node forget that it has been encrypted.
func (r record) save(path string) error {
	data, _ := json.Marshal(r) // strings, keys and prefixes always encode
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = safefile.Replace(path, append(data, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("keep the node's key in %s, which must be writable: %w", path, err)
	}
	return nil
}
