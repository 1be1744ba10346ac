package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/netd"
	"weave-cni/internal/settings"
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
		err := netd.Runnable(path)
		if err == nil {
			continue
		}
		f := Finding{Failure, notInPath(name, e.Bin), fmt.Sprint(path, " ", err), e.command("install"), e.installer(install.Options{Dirs: e.Dirs, PluginsOnly: true})}
		switch {
		case errors.Is(err, netd.ErrNotExecutable):
			f.Symptom, f.Remedy = "fork/exec "+path+": permission denied", "chmod +x "+quote(path)
			f.repair = func() ([]string, error) { return did(os.Chmod(path, 0o755), "made %s executable", path) }
		case (name == install.Loopback || name == install.Portmap) && netd.Runnable(install.Shipped(name)) != nil:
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

func (e *exam) checkRuntimes() (string, error) {
	if len(e.Runtimes) == 0 {
		return "no containerd, CRI-O or kubelet is running", nil
	}
	for _, r := range e.Runtimes {
		e.checkPluginsSeenBy(r)
		e.checkConfigurationSeenBy(r)
		e.checkStateSeenBy(r)
	}
	return strings.Trim(fmt.Sprint(e.Runtimes), "[]"), nil
}

// mount is the remedy for a directory that a containerised runtime lacks.
func mount(r inventory.Runtime, dir string) string {
	return fmt.Sprintf("start %s's container again with -v %s:%[2]s", r.Name, quote(dir))
}

func (e *exam) installFor(r inventory.Runtime) string {
	return e.commandIn(netd.Dirs{Bin: r.BinDirs[0], Conf: r.ConfDir}, "install")
}

func (e *exam) checkPluginsSeenBy(r inventory.Runtime) {
	for _, name := range e.needed() {
		// It takes the first file of that name.
		err := netd.ErrMissing
		for _, dir := range r.BinDirs {
			if errors.Is(err, netd.ErrMissing) {
				err = netd.RunnableFile(r.Stat(filepath.Join(dir, name)))
			}
		}
		switch symptom := notInPath(name, r.BinDirs...); {
		case err == nil || netd.Runnable(filepath.Join(e.Bin, name)) != nil: // the latter has its own finding
		case slices.ContainsFunc(r.BinDirs, func(dir string) bool { return r.Sees(dir, e.Bin) }):
			e.report(Finding{Failure, symptom, fmt.Sprintf("%s %v in the mount namespace of %s: a link leads out of the directory, or another file hides it",
				name, err, r), e.command("install"), nil})
		case slices.Contains(r.BinDirs, e.Bin):
			e.report(Finding{Failure, symptom, fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, e.Bin), mount(r, e.Bin), nil})
		default:
			e.report(Finding{Failure, symptom, fmt.Sprintf("%s looks for plugins in %v, not in %s", r, r.BinDirs, e.Bin), e.installFor(r), nil})
		}
	}
}

func (e *exam) checkConfigurationSeenBy(r inventory.Runtime) {
	switch {
	case e.Ours == nil || r.Sees(filepath.Join(r.ConfDir, filepath.Base(e.Ours.Path)), e.Ours.Path):
	case filepath.Clean(r.ConfDir) == e.Conf:
		e.report(Finding{Failure, uninitialized, fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, e.Conf), mount(r, e.Conf), nil})
	default:
		e.report(Finding{Failure, uninitialized, fmt.Sprintf("%s reads configurations from %s, not from %s", r, r.ConfDir, e.Conf), e.installFor(r), nil})
	}
}

func (e *exam) checkStateSeenBy(r inventory.Runtime) {
	if home := filepath.Dir(settings.Path); e.Settings.Marker() != nil && !r.Sees(settings.Path, settings.Path) {
		e.report(Finding{
			Failure, "this node's settings, " + settings.Path + ", are missing",
			fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, home), mount(r, home), nil,
		})
	}
	// Before the first pod there is no directory, but its parent shows where it will be.
	dir := e.Network.DataDir
	if dir != "" && !r.Sees(dir, dir) && !r.Sees(filepath.Dir(dir), filepath.Dir(dir)) {
		f := Finding{
			Warning, "weave status counts no addresses, and leases are lost when " + r.Name + " restarts",
			fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, dir), mount(r, dir), nil,
		}
		if e.Settings.Cluster {
			f.Severity, f.Symptom = Failure, "this node holds no grant to it in "+dir
		}
		e.report(f)
	}
}
