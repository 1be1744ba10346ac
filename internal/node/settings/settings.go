// Package settings reads and writes the node's settings: the range and MTU
// to use if a network configuration names none.
package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"weave-cni/internal/safefile"
	"weave-cni/ipam"
)

// Where the node keeps its state, and the range it has unless told otherwise.
const (
	Path           = "/var/lib/weave/node.json"
	DefaultDataDir = "/run/weave"
	DefaultRange   = "10.32.0.0/12"
)

// The MTUs that a veth accepts.
const (
	MinMTU = 68
	MaxMTU = 65535
)

const (
	formatVersion = 1
	maxSize       = 64 << 10
)

// ErrNewer is returned, wrapped, for settings that a later release wrote.
var ErrNewer = errors.New("is newer than this program's")

// Settings is the stored format.
type Settings struct {
	Version int    `json:"version"`
	Range   string `json:"range,omitempty"` // in the form of IPALLOC_RANGE
	MTU     int    `json:"mtu,omitempty"`
	// Cluster says that Range is shared with other nodes, so this node may allocate only from its grant.
	Cluster bool `json:"cluster,omitempty"`
	// IPTables is the back end for our rules, "nft" or "legacy", if not that of the host's own iptables.
	IPTables string `json:"iptables,omitempty"`
	// NoHairpin turns hairpinMode off in the configuration that an install writes.
	NoHairpin bool `json:"noHairpin,omitempty"`
	// FixedAddresses has that configuration ask the runtime for Pods' annotations.
	FixedAddresses bool `json:"fixedAddresses,omitempty"`
}

// MarkerName is a file beside the plugin that says that the node's settings differ from the defaults.
// A runtime in a container may see the plugin but not the settings, and the plugin must then fail, not use the defaults.
const MarkerName = "weave-cni.settings"

// Encode returns the settings in the stored format.
func (s Settings) Encode() []byte {
	s.Version = formatVersion
	data, _ := json.Marshal(s) // strings, numbers and booleans always encode
	return append(data, '\n')
}

// Marker returns the contents of the marker, or nil if the defaults would do as well as these settings.
func (s Settings) Marker() []byte {
	switch {
	case s.Cluster:
		return []byte("1 cluster\n")
	case s.Range != "" && s.Range != DefaultRange:
		return []byte("1 range\n")
	}
	return nil
}

// LoadBeside is Load for a plugin in dir. It fails if the marker is there but the settings are missing.
// If needRange is false the caller has its own range, so it fails only on a cluster's node.
func LoadBeside(dir string, needRange bool) (Settings, error) {
	s, err := Load(Path)
	if err != nil || s.Version != 0 {
		return s, err
	}
	marker, _ := safefile.Read(filepath.Join(dir, MarkerName), 64)
	switch {
	case len(marker) == 0 || (!needRange && !bytes.Contains(marker, []byte("cluster"))):
		return s, nil
	case !ownedOutsideNamespace(filepath.Dir(Path)):
		return s, fmt.Errorf("this node's settings, %s, are missing; if the runtime runs in a container, mount %s and %s into it, "+
			"and otherwise run weave install with the node's --range", Path, filepath.Dir(Path), DefaultDataDir)
	case needRange:
		return s, fmt.Errorf("the range in %s is for the host's root, and this runtime runs in a user namespace; "+
			"give its network an ipam.subnet and an ipam.dataDir of its own", Path)
	}
	return s, nil
}

// Load reads the settings at path. A node without the file has the zero settings, and so has a rootless runtime.
func Load(path string) (Settings, error) {
	data, err := safefile.Read(path, maxSize+1)
	if errors.Is(err, fs.ErrNotExist) {
		return Settings{}, nil
	} else if err == nil {
		err = safefile.CheckPrivate(filepath.Dir(path), path)
	}
	if err != nil && ownedOutsideNamespace(filepath.Dir(path)) {
		return Settings{}, nil
	} else if err != nil {
		return Settings{}, fmt.Errorf("read the node settings: %w", err)
	}
	s, err := parse(data)
	if err != nil {
		return Settings{}, fmt.Errorf("node settings %s: %w", path, err)
	}
	return s, nil
}

func parse(data []byte) (Settings, error) {
	var s Settings
	if len(data) > maxSize {
		return s, fmt.Errorf("larger than %d bytes; correct it, or run weave install with the node's --range", maxSize)
	}
	// Unmarshal fills in what it can, so the version of a newer format is known even after an error.
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &s)
	switch {
	case s.Version > formatVersion:
		return s, fmt.Errorf("format version %d %w %d; install the newer release again", s.Version, ErrNewer, formatVersion)
	case err != nil:
		return s, fmt.Errorf("%w; correct it, or run weave install with the node's --range", err)
	case s.Version != formatVersion:
		return s, fmt.Errorf("version is %d or missing; it must be %d", s.Version, formatVersion)
	case s.MTU != 0 && (s.MTU < MinMTU || s.MTU > MaxMTU):
		return s, fmt.Errorf("mtu %d must be between %d and %d", s.MTU, MinMTU, MaxMTU)
	case s.IPTables != "" && s.IPTables != "nft" && s.IPTables != "legacy":
		return s, fmt.Errorf(`iptables %.64q must be "nft" or "legacy"`, s.IPTables)
	case s.Range != "":
		if _, err := ipam.ParsePools(s.Range); err != nil {
			return s, fmt.Errorf("range: %w", err)
		}
	}
	return s, nil
}
