package install

import (
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/cniconf"
)

// The companions are the standard CNI plugins that ship with our binary. containerd needs loopback for every pod.
const (
	Loopback = "loopback"
	Portmap  = "portmap"
)

// Shipped returns the path of a program that ships in the same directory as the running one.
func Shipped(name string) string {
	self, _ := os.Executable() // on failure the caller finds no file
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
			j.warn("%s is missing, and there is no copy in this program's directory; run install from the release archive", path)
			continue
		}
		if err := j.updateReceipt(func(r *receipt) { r.SHA256[path] = checksum(data) }); err != nil {
			return err
		}
		if err := j.writeFile(path, data, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// removeCompanions keeps a companion that has been replaced since the install, or that another network needs.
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
		needsIt := func(c cniconf.Config) bool { return name == Loopback || slices.Contains(c.Types(), name) }
		if i := slices.IndexFunc(others, needsIt); i >= 0 {
			j.warn("kept %s, which %s needs", path, others[i].Path)
		} else if err := j.remove(path); err != nil {
			return err
		}
	}
	return j.remove(receiptPath)
}
