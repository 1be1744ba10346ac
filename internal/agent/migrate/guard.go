package migrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/agent/move"
	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/flannel"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/safefile"
)

// The guard is a copy of flannel's conflist that sorts just before it, and reads the subnet through a link that a reboot removes.
// The link's name is what a waiting pod's Event shows.
const (
	guardSuffix = "-" + api.MoveName
	guardLink   = settings.DefaultDataDir + "/made-once-" + api.MoveName + "-enforces-policy"
)

// ErrNoFlannelConfig is normal on a node that has just joined.
var ErrNoFlannelConfig = errors.New("flannel has written no conflist")

// GuardFlannel makes a change to the [move.Guard].
func GuardFlannel(change move.Guard) error {
	if err := guardFlannel(change, cniconf.DefaultConfDir, guardLink); err != nil {
		return fmt.Errorf("keep flannel's pods from starting before policy is enforced: %w", err)
	}
	return nil
}

func guardFlannel(change move.Guard, dir, link string) error {
	configs, err := cniconf.Load(dir)
	if err != nil || change == move.LeaveGuard {
		return err
	}
	copies := map[string][]byte{} // by path
	for _, c := range configs {
		if isGuard(c) {
			copies[c.Path] = c.Data
		}
	}
	stale := slices.Collect(maps.Keys(copies))
	// Multus would pass the copy by, or else keep it in its own configuration for longer than the link lasts.
	if change == move.RemoveGuard || slices.ContainsFunc(configs, cniconf.Config.IsMultus) {
		return removeFiles(append(stale, link))
	}
	if change == move.OpenGuard {
		if err := os.Symlink(flannel.SubnetFile, link); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	original, _ := cniconf.FirstWith(slices.DeleteFunc(configs, isGuard), api.Flannel)
	if original == nil {
		return ErrNoFlannelConfig
	}
	for _, plugin := range original.Plugins {
		if file := plugin.Text("subnetFile"); file != "" && file != flannel.SubnetFile { // the guard would never open
			return errors.Join(removeFiles(stale),
				fmt.Errorf("%s has the subnetFile %q, and a move needs %s; roll back", original.Path, file, flannel.SubnetFile))
		}
	}
	path, data := guardedCopy(*original, link)
	if !bytes.Equal(copies[path], data) {
		if err := safefile.Replace(path, data, 0o644); err != nil {
			return err
		}
	}
	return removeFiles(slices.DeleteFunc(stale, func(other string) bool { return other == path }))
}

func isGuard(c cniconf.Config) bool {
	return strings.HasSuffix(c.Path, guardSuffix+filepath.Ext(c.Path))
}

// guardedCopy keeps the network's name, under which flannel has its leases and host ports.
func guardedCopy(c cniconf.Config, link string) (path string, data []byte) {
	extension, top := filepath.Ext(c.Path), maps.Clone(c.Top)
	plugins, at := slices.Clone(c.Plugins), slices.Index(c.Types(), api.Flannel)
	plugins[at] = maps.Clone(plugins[at])
	plugins[at]["subnetFile"], _ = json.Marshal(link) // it is text, and all the rest has just been decoded
	if top["plugins"], _ = json.Marshal(plugins); extension != ".conflist" {
		top = plugins[at]
	}
	data, _ = json.MarshalIndent(top, "", "  ")
	return strings.TrimSuffix(c.Path, extension) + guardSuffix + extension, append(data, '\n')
}

func removeFiles(paths []string) (err error) {
	for _, path := range paths {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
