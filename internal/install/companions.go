package install

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/cniconf"
)

// The companions are the standard CNI plugins that ship with our binary. containerd needs loopback for every pod.
const (
	Loopback = "loopback"
	Portmap  = cniconf.Portmap
)

// Shipped returns the path of a program that ships in the same directory as the running one.
func Shipped(name string) string {
	self, _ := os.Executable() // on failure the caller finds no file
	return filepath.Join(filepath.Dir(self), name)
}

// HowToGetCompanions is the command that, in a clone, puts loopback and portmap beside a weave from go install.
const HowToGetCompanions = "go install " + pluginsModule + "/main/loopback " + pluginsModule + "/meta/portmap"

const pluginsModule = "github.com/containernetworking/plugins/plugins"

func (j *job) writeCompanions() error {
	return errors.Join(j.writeCompanion(Loopback), j.writeCompanion(Portmap))
}

// writeCompanion installs a companion that is missing, and upgrades one that is ours.
func (j *job) writeCompanion(name string) error {
	r, err := loadReceipt(receiptPath)
	if err != nil {
		return err
	}
	path := filepath.Join(j.Bin, name)
	_, missing := os.Stat(path)
	old := r.wrote(path)
	// What lies beside an installed copy of the tool may be the distribution's, and older.
	if missing == nil && (old == "" || InstalledVersion(filepath.Dir(Shipped(name))) != "") {
		return nil
	}
	shipped, err := openSummed(Shipped(name))
	if err != nil {
		if missing != nil {
			j.warn("%s is missing, and there is no copy beside this program; run install from the release archive, "+
				"or again after this command in the clone: %s", path, HowToGetCompanions)
		}
		return nil //nolint:nilerr // the warning reports it
	}
	defer shipped.Close()
	err = j.updateReceipt(func(r *receipt) {
		r.SHA256[path] = shipped.sum
		if old != "" && old != shipped.sum {
			r.Replacing[path] = old
		}
	})
	if err == nil {
		err = j.copyProgram(path, shipped)
	}
	if err != nil {
		return err
	}
	return j.updateReceipt(func(r *receipt) { delete(r.Replacing, path) })
}

// removeCompanions keeps a companion that has been replaced since the install, or that another network needs.
func (j *job) removeCompanions() error {
	r, err := loadReceipt(receiptPath)
	if err != nil {
		return err
	}
	others, err := j.allConfigs()
	if err != nil {
		return err
	}
	for _, name := range []string{Loopback, Portmap} {
		path := filepath.Join(j.Bin, name)
		if r.wrote(path) == "" {
			continue
		}
		needsIt := func(c cniconf.Config) bool { return name == Loopback || slices.Contains(c.Programs(), name) }
		if i := slices.IndexFunc(others, needsIt); i >= 0 && !j.isSpare(name, r) {
			j.warn("kept %s, which %s needs", path, others[i].Path)
		} else if err := j.remove(path); err != nil {
			return err
		}
	}
	return nil
}

// isSpare reports whether no other network can be using a companion: the directory has no other plugin,
// and another directory has a copy that is not ours. On Debian, Podman's own network runs from /usr/lib/cni.
func (j *job) isSpare(name string, r receipt) bool {
	plugins := matching(j.Bin, func(file string) bool { return file != Loopback && file != Portmap })
	return len(plugins) == 0 && slices.ContainsFunc(j.bins, func(dir string) bool {
		path := filepath.Join(dir, name)
		return exists(path) && r.wrote(path) == ""
	})
}
