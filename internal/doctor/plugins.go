package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/plugin"
)

const uninitialized = "NetworkPluginNotReady: cni config uninitialized"

func notInPath(name string, dirs ...string) string {
	return fmt.Sprintf("failed to find plugin %q in path %v", name, dirs)
}

// needed lists the programs without which no pod starts.
func (e *exam) needed() []string {
	names := []string{plugin.NetName}
	if e.Ours != nil {
		names = e.Ours.Programs()
	}
	return append(names, install.Loopback)
}

func (e *exam) installer(o install.Options) func() ([]string, error) {
	return func() ([]string, error) {
		outcome, err := install.Install(o)
		return outcome.Changes, err
	}
}

func (e *exam) checkPlugins() (string, error) {
	installable := []string{plugin.NetName, plugin.IPAMName, install.Loopback, install.Portmap}
	for _, name := range append(e.needed(), installable...) {
		path := filepath.Join(e.Bin, name)
		err := cniconf.Runnable(path)
		if err == nil {
			continue
		}
		f := Finding{Failure, notInPath(name, e.Bin), fmt.Sprint(path, " ", err), e.command("install"), e.installer(install.Options{Dirs: e.Dirs, PluginsOnly: true})}
		switch {
		case errors.Is(err, cniconf.ErrNotExecutable):
			f.Symptom, f.Remedy = "fork/exec "+path+": permission denied", "chmod +x "+quote(path)
			f.repair = func() ([]string, error) { return did(os.Chmod(path, 0o755), "made %s executable", path) }
		case (name == install.Loopback || name == install.Portmap) && cniconf.Runnable(install.Shipped(name)) != nil:
			f.Remedy, f.repair = "./"+strings.Replace(e.command("install"), quote(e.program), "weave", 1)+"   # in the unpacked release archive", nil
		case !slices.Contains(installable, name):
			f.Remedy, f.repair = fmt.Sprintf("install -m 755 %s %s   # from wherever that plugin is released", quote(name), quote(e.Bin)), nil
		}
		if !slices.Contains(e.needed(), name) {
			f.Severity = Warning
			if name == install.Portmap {
				f.Symptom = "host ports do not answer"
			}
		}
		e.report(f)
	}
	return strings.Join(e.needed(), ", ") + " in " + e.Bin, nil
}
