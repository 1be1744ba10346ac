package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node/settings"
)

func (e *exam) checkRuntimes() (string, error) {
	if len(e.Runtimes) == 0 {
		return "no containerd, CRI-O or kubelet is running", nil
	}
	for _, r := range e.Runtimes {
		if !e.checkVolumesSeenBy(r) {
			e.checkPluginsSeenBy(r)
			e.checkConfigurationSeenBy(r)
		}
		e.checkStateSeenBy(r)
	}
	return strings.Trim(fmt.Sprint(e.Runtimes), "[]"), nil
}

// unmounted is the finding for a directory that a containerised runtime lacks.
func unmounted(r inventory.Runtime, dir, severity, symptom string) Finding {
	return Finding{
		severity, symptom, fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, dir),
		fmt.Sprintf("start %s's container again with -v %s:%[2]s", r.Name, quote(dir)), nil,
	}
}

func (e *exam) installFor(r inventory.Runtime) string {
	return e.commandIn(cniconf.Dirs{Bin: r.BinDirs[0], Conf: r.ConfDir}, "install")
}

// checkVolumesSeenBy reports whether the agent's container has other directories of the host than the runtime reads.
func (e *exam) checkVolumesSeenBy(r inventory.Runtime) (wrong bool) {
	if hostexec.Dir() == "" {
		return false
	}
	misplaced := func(ours string, theirs ...string) bool {
		return !slices.ContainsFunc(theirs, func(dir string) bool {
			onHost, _ := os.Stat(hostexec.Dir() + dir)
			volume, _ := os.Stat(ours)
			return r.Sees(dir, ours) || os.SameFile(onHost, volume) // with only the second, it is the runtime that lacks a mount
		})
	}
	if !misplaced(e.Bin, r.BinDirs...) && !misplaced(e.Conf, r.ConfDir) {
		return false
	}
	patch := fmt.Sprintf(`{"spec":{"template":{"spec":{"volumes":[{"name":"cni-bin","hostPath":{"path":%q}},{"name":"cni-conf","hostPath":{"path":%q}}]}}}}`, r.BinDirs[0], r.ConfDir)
	e.report(Finding{
		Failure, uninitialized, fmt.Sprintf("%s reads %s and %s, which are not the DaemonSet's volumes cni-bin and cni-conf", r, r.BinDirs[0], r.ConfDir),
		"kubectl patch -n kube-system daemonset weave-net -p " + quote(patch), nil,
	})
	return true
}

func (e *exam) checkPluginsSeenBy(r inventory.Runtime) {
	for _, name := range e.needed() {
		// It takes the first file of that name.
		err := cniconf.ErrMissing
		for _, dir := range r.BinDirs {
			if errors.Is(err, cniconf.ErrMissing) {
				err = cniconf.RunnableFile(r.Stat(filepath.Join(dir, name)))
			}
		}
		switch symptom := notInPath(name, r.BinDirs...); {
		case err == nil || cniconf.Runnable(filepath.Join(e.Bin, name)) != nil: // the latter has its own finding
		case slices.ContainsFunc(r.BinDirs, func(dir string) bool { return r.Sees(dir, e.Bin) }):
			e.report(Finding{Failure, symptom, fmt.Sprintf("%s %v in the mount namespace of %s: a link leads out of the directory, or another file hides it",
				name, err, r), e.command("install"), nil})
		case slices.Contains(r.BinDirs, e.Bin):
			e.report(unmounted(r, e.Bin, Failure, symptom))
		default:
			e.report(Finding{Failure, symptom, fmt.Sprintf("%s looks for plugins in %v, not in %s", r, r.BinDirs, e.Bin), e.installFor(r), nil})
		}
	}
}

func (e *exam) checkConfigurationSeenBy(r inventory.Runtime) {
	switch {
	case e.Ours == nil || r.Sees(filepath.Join(r.ConfDir, filepath.Base(e.Ours.Path)), e.Ours.Path):
	case filepath.Clean(r.ConfDir) == e.Conf:
		e.report(unmounted(r, e.Conf, Failure, uninitialized))
	default:
		e.report(Finding{Failure, uninitialized, fmt.Sprintf("%s reads configurations from %s, not from %s", r, r.ConfDir, e.Conf), e.installFor(r), nil})
	}
}

func (e *exam) checkStateSeenBy(r inventory.Runtime) {
	if e.Settings.Marker() != nil && !r.Sees(settings.Path, settings.Path) {
		e.report(unmounted(r, filepath.Dir(settings.Path), Failure, "this node's settings, "+settings.Path+", are missing"))
	}
	// Before the first pod there is no directory, but its parent shows where it will be.
	dir := e.Network.DataDir
	if dir != "" && !r.Sees(dir, dir) && !r.Sees(filepath.Dir(dir), filepath.Dir(dir)) {
		f := unmounted(r, dir, Warning, "weave status counts no addresses, and leases are lost when "+r.Name+" restarts")
		if e.Settings.Cluster {
			f.Severity, f.Symptom = Failure, "this node holds no grant to it in "+dir
		}
		e.report(f)
	}
}
