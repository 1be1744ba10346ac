package install

import (
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/cniconf"
)

// The reference plugins that ship beside us. containerd needs the first for every pod.
const (
	Loopback = "loopback"
	Portmap  = "portmap"
)

// Shipped returns where this program's own copy of a companion should be.
func Shipped(name string) string {
	self, _ := os.Executable() // without it, the copy is just not found
	return filepath.Join(filepath.Dir(self), name)
}

func (j *job) writeCompanions() error {
	for _, name := range []string{Loopback, Portmap} {
		path := filepath.Join(j.Bin, name)
		if _, err := os.Stat(path); err == nil {
			continue
		}
		data, err := os.ReadFile(Shipped(name))
		if err != nil {
			j.warn("%s is missing, and there is no copy beside this program; run install from the release archive", path)
		} else if err := j.writeCompanion(path, data); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) writeCompanion(path string, data []byte) error {
	if err := j.amendReceipt(func(r *receipt) { r.SHA256[path] = checksum(data) }); err != nil {
		return err
	}
	return j.put(path, data, 0o755)
}

// removeCompanions keeps those that have been replaced since, or that another network has come to rely on.
func (j *job) removeCompanions() error {
	r, err := loadReceipt(receiptPath)
	if err != nil {
		return err
	}
	others, err := cniconf.Load(j.Conf)
	if err != nil {
		return err
	}
	for _, name := range []string{Loopback, Portmap} {
		path := filepath.Join(j.Bin, name)
		if !r.wrote(path) {
			continue
		}
		if i := slices.IndexFunc(others, func(c cniconf.Config) bool { return name == Loopback || slices.Contains(c.Types(), name) }); i >= 0 {
			j.warn("kept %s, which %s needs", path, others[i].Path)
		} else if err := j.remove(path); err != nil {
			return err
		}
	}
	return j.remove(receiptPath)
}
