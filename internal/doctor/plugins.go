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

// requiredPlugins lists the programs without which no pod starts.
func (e *exam) requiredPlugins() []string {
	names := []string{plugin.NetName}
	if e.Ours != nil {
		names = e.Ours.Programs()
	}
	return append(names, install.Loopback)
}

func installRepair(o install.Options) func() ([]string, error) {
	return func() ([]string, error) {
		outcome, err := install.Install(o)
		return outcome.Changes, err
	}
}

func (e *exam) checkPlugins() (string, error) {
	installable := []string{plugin.NetName, plugin.IPAMName, install.Loopback, install.Portmap}
	for _, name := range append(e.requiredPlugins(), installable...) {
		path := filepath.Join(e.Bin, name)
		err := cniconf.Runnable(path)
		if err == nil {
			continue
		}
		repair := installRepair(install.Options{Dirs: e.Dirs, PluginsOnly: true})
		f := Finding{Failure, notInPath(name, e.Bin), fmt.Sprint(path, " ", err), e.command("install"), repair}
		switch {
		case errors.Is(err, cniconf.ErrNotExecutable):
			f.Symptom, f.Remedy = "fork/exec "+path+": permission denied", "chmod +x "+quote(path)
			f.repair = func() ([]string, error) { return repaired(os.Chmod(path, 0o755), "made %s executable", path) }
		case (name == install.Loopback || name == install.Portmap) && cniconf.Runnable(install.Shipped(name)) != nil:
			f.Remedy = commandLine("./weave", "install", e.Dirs, e.implied) + "   # in the unpacked release archive, " +
				"or in Go's bin directory after this command in the clone: " + install.HowToGetCompanions
			f.repair = nil
		case !slices.Contains(installable, name) && name != cniconf.WeavePortmap:
			f.Remedy, f.repair = "install -m 755 "+quote(name)+" "+quote(e.Bin)+"   # from wherever that plugin is released", nil
		}
		if !slices.Contains(e.requiredPlugins(), name) {
			f.Severity = Warning
			if name == install.Portmap {
				f.Symptom = "host ports do not answer"
			}
		}
		e.report(f)
	}
	return strings.Join(e.requiredPlugins(), ", ") + " in " + e.Bin, nil
}
