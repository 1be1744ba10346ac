package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/usertext"
)

func (e *exam) checkRuntimes() (string, error) {
	if len(e.Runtimes) == 0 {
		return "no containerd, CRI-O or kubelet is running", nil
	}
	for _, r := range e.Runtimes {
		switch {
		case r.ConfigErr != nil:
			cause := fmt.Sprintf("%s of %s does not parse: %v", r.BadConfig, r, r.ConfigErr)
			e.warn("the runtime's CNI directories are unknown, and it may fail to restart", cause, edit(r.BadConfig))
		case e.volumesDifferFrom(r):
			e.reportVolumes(r)
		default:
			e.checkPluginsSeenBy(r)
			e.checkConfigurationSeenBy(r)
		}
		e.checkStateSeenBy(r)
	}
	return usertext.Join(e.Runtimes, " "), nil
}

// reportUnmounted reports a directory that a containerised runtime lacks.
func (e *exam) reportUnmounted(r inventory.Runtime, dir, severity, symptom string) {
	cause := fmt.Sprintf("%s has a mount namespace of its own, which lacks our %s", r, dir)
	e.report(Finding{severity, symptom, cause, fmt.Sprintf("start %s's container again with -v %s:%[2]s", r.Name, quote(dir)), nil})
}

func (e *exam) installCommandFor(r inventory.Runtime) string {
	return commandLine(e.program, "install", cniconf.Dirs{Bin: r.BinDirs[0], Conf: r.ConfDir}, e.implied)
}

// volumesDifferFrom reports whether we run in the agent's container, and its volumes are not the directories that the runtime reads.
func (e *exam) volumesDifferFrom(r inventory.Runtime) bool {
	isAnyOf := func(ours string, theirs ...string) bool {
		return slices.ContainsFunc(theirs, func(dir string) bool {
			onHost, _ := os.Stat(hostexec.Dir() + dir)
			volume, _ := os.Stat(ours)
			// Accept the host's directory too: then the volume is right, and another check reports the runtime's missing mount.
			return r.Sees(dir, ours) || os.SameFile(onHost, volume)
		})
	}
	return hostexec.Dir() != "" && (!isAnyOf(e.Bin, r.BinDirs...) || !isAnyOf(e.Conf, r.ConfDir))
}

func (e *exam) reportVolumes(r inventory.Runtime) {
	const volumes = `[{"name":"cni-bin","hostPath":{"path":%q}},{"name":"cni-conf","hostPath":{"path":%q}}]`
	patch := fmt.Sprintf(`{"spec":{"template":{"spec":{"volumes":`+volumes+`}}}}`, r.BinDirs[0], r.ConfDir)
	cause := fmt.Sprintf("%s reads %s and %s, which are not the DaemonSet's volumes cni-bin and cni-conf", r, r.BinDirs[0], r.ConfDir)
	e.fail(uninitialized, cause, "kubectl patch -n kube-system daemonset weave-net -p "+quote(patch))
}

func (e *exam) checkPluginsSeenBy(r inventory.Runtime) {
	for _, name := range e.requiredPlugins() {
		// A runtime runs the first file of that name in its directories.
		err := cniconf.ErrMissing
		for _, dir := range r.BinDirs {
			if errors.Is(err, cniconf.ErrMissing) {
				err = cniconf.RunnableFile(r.Stat(filepath.Join(dir, name)))
			}
		}
		switch symptom := notInPath(name, r.BinDirs...); {
		case err == nil || cniconf.Runnable(filepath.Join(e.Bin, name)) != nil: // checkPlugins reports a plugin that we cannot run either
		case slices.ContainsFunc(r.BinDirs, func(dir string) bool { return r.Sees(dir, e.Bin) }):
			const cause = "%s %v in the mount namespace of %s: a symlink points out of the directory, or another file hides it"
			e.fail(symptom, fmt.Sprintf(cause, name, err, r), e.command("install"))
		case slices.Contains(r.BinDirs, e.Bin):
			e.reportUnmounted(r, e.Bin, Failure, symptom)
		default:
			e.fail(symptom, fmt.Sprintf("%s looks for plugins in %v, not in %s", r, r.BinDirs, e.Bin), e.installCommandFor(r))
		}
	}
}

func (e *exam) checkConfigurationSeenBy(r inventory.Runtime) {
	switch {
	case e.Ours == nil || r.Sees(filepath.Join(r.ConfDir, filepath.Base(e.Ours.Path)), e.Ours.Path):
	case filepath.Clean(r.ConfDir) == e.Conf:
		e.reportUnmounted(r, e.Conf, Failure, uninitialized)
	default:
		e.fail(uninitialized, fmt.Sprintf("%s reads configurations from %s, not from %s", r, r.ConfDir, e.Conf), e.installCommandFor(r))
	}
}

func (e *exam) checkStateSeenBy(r inventory.Runtime) {
	if e.Settings.Marker() != nil && !r.Sees(settings.Path, settings.Path) {
		e.reportUnmounted(r, filepath.Dir(settings.Path), Failure, "this node's settings, "+settings.Path+", are missing")
	}
	// The data directory does not exist before the first pod, so accept a shared parent too.
	switch dir := e.Network.DataDir; {
	case dir == "" || r.Sees(dir, dir) || r.Sees(filepath.Dir(dir), filepath.Dir(dir)):
	case e.Settings.Cluster:
		e.reportUnmounted(r, dir, Failure, "this node holds no grant to it in "+dir)
	default:
		e.reportUnmounted(r, dir, Warning, "weave status counts no addresses, and leases are lost when "+r.Name+" restarts")
	}
}
