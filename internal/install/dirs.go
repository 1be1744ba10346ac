package install

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/inventory"
)

// knownDirs is what a node shows of the directories that a command should use.
type knownDirs struct {
	last        cniconf.Dirs // of the last install
	usedDefault bool         // some install wrote to the default plugin directory
	// The directories of the first runtime, if we can write to them, and of the defaults likewise.
	runtimeBins []string
	runtimeConf string
	defaults    cniconf.Dirs
}

func readKnownDirs(runtimes []inventory.Runtime) (k knownDirs) {
	if hostexec.Dir() != "" {
		return k // in the agent's container the volumes are at the default paths
	}
	r, _ := loadReceipt(receiptPath) // Install reports the error
	k.last, k.usedDefault = r.lastDirs(), slices.Contains(r.binDirs(), cniconf.DefaultBinDir)
	k.defaults = cniconf.Dirs{Bin: ifWritable(cniconf.DefaultBinDir), Conf: ifWritable(cniconf.DefaultConfDir)}
	if len(runtimes) == 0 || runtimes[0].ConfigErr != nil {
		return k
	}
	for _, dir := range runtimes[0].BinDirs {
		if dir := ourPathFor(runtimes[0], dir, k.last.Bin); dir != "" {
			k.runtimeBins = append(k.runtimeBins, dir)
		}
	}
	k.runtimeConf = ourPathFor(runtimes[0], runtimes[0].ConfDir, k.last.Conf)
	return k
}

// ourPathFor returns the path by which we can write to a runtime's directory, or "". A runtime in a container has paths of its own.
func ourPathFor(r inventory.Runtime, dir, lastUsed string) string {
	if r.Sees(dir, lastUsed) {
		return lastUsed
	}
	if parent := nearestExisting(dir); !filepath.IsAbs(dir) || !r.Sees(parent, parent) {
		return ""
	}
	if _, err := r.Stat(dir); err == nil && !r.Sees(dir, dir) {
		return ""
	}
	return ifWritable(filepath.Clean(dir))
}

// nearestExisting returns dir, or the closest directory above it that exists.
func nearestExisting(dir string) string {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return nearestExisting(filepath.Dir(dir))
	}
	return dir
}

func ifWritable(dir string) string {
	if unix.Access(nearestExisting(dir), unix.W_OK) != nil {
		return ""
	}
	return dir
}

// runtimeDirs picks among the runtime's plugin directories the one that we used last, else the default, else its first.
func (k knownDirs) runtimeDirs() cniconf.Dirs {
	candidates := slices.Concat([]string{k.last.Bin, cniconf.DefaultBinDir}, k.runtimeBins)
	candidates = slices.DeleteFunc(candidates, func(dir string) bool { return !slices.Contains(k.runtimeBins, dir) })
	return cniconf.Dirs{Bin: cmp.Or(candidates...), Conf: k.runtimeConf}
}

// firstOf takes each directory from the first choice that names it, or else the default.
func firstOf(choices ...cniconf.Dirs) (dirs cniconf.Dirs) {
	for _, choice := range append(choices, cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: cniconf.DefaultConfDir}) {
		dirs = cniconf.Dirs{Bin: cmp.Or(dirs.Bin, choice.Bin), Conf: cmp.Or(dirs.Conf, choice.Conf)}
	}
	return dirs
}

// FindDirs completes the directories that flags gave: from the last install, else from the running runtime.
func FindDirs(given cniconf.Dirs, runtimes []inventory.Runtime) cniconf.Dirs {
	k := readKnownDirs(runtimes)
	return firstOf(given, k.last, k.runtimeDirs())
}

// ChooseDirs is FindDirs for an install, where the running runtime comes first. It returns the two fields of [Options].
func ChooseDirs(given cniconf.Dirs, runtimes []inventory.Runtime) (dirs, also cniconf.Dirs) {
	return readKnownDirs(runtimes).choose(given)
}

func (k knownDirs) choose(given cniconf.Dirs) (dirs, also cniconf.Dirs) {
	// ctr, nerdctl and Podman have no daemon to ask, and look in the defaults. So fill those too, unless the operator chose others.
	if given == (cniconf.Dirs{}) && (k.last.Bin == "" || k.usedDefault) {
		also.Bin = k.defaults.Bin
		if k.last.Conf == "" || k.last.Conf == cniconf.DefaultConfDir {
			also.Conf = k.defaults.Conf
		}
	}
	return firstOf(given, k.runtimeDirs(), k.last), also
}

// distinct returns the directories that are named, each once.
func distinct(dirs ...string) (unique []string) {
	for _, dir := range dirs {
		if dir != "" && !slices.Contains(unique, dir) {
			unique = append(unique, dir)
		}
	}
	return unique
}

// inEach returns a step that runs the steps with *current, which is the job's Bin or Conf, set to each of the directories.
func inEach(current *string, dirs []string, steps ...func() error) func() error {
	return func() error {
		defer func(before string) { *current = before }(*current)
		for _, dir := range dirs {
			*current = dir
			for _, step := range steps {
				if err := step(); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func sameFile(a, b string) bool {
	infoA, _ := os.Stat(a)
	infoB, _ := os.Stat(b)
	return os.SameFile(infoA, infoB)
}
