// Package install puts the plugin on a node, and takes it off again. Every step
// is atomic and can be repeated, so Install and Uninstall are safe to kill, and to run while pods start.
package install

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/node/settings"
	"weave-cni/internal/safefile"
	"weave-cni/internal/usertext"
	"weave-cni/internal/version"
	"weave-cni/ipam"
	"weave-cni/plugin"
)

const (
	binaryPrefix = "weave-plugin-"
	// removalDelay delays the removal of an old binary, for an exec that has just resolved a symlink to it.
	removalDelay = 200 * time.Millisecond
)

// Options says where and how to install.
type Options struct {
	cniconf.Dirs
	Range       string // in the form of IPALLOC_RANGE; if empty, the node keeps the one it has
	PluginsOnly bool   // leave the configuration as it is
	Exclusive   bool   // disable other networks' configurations by renaming them

	// Set only by the agent:
	Cluster *settings.Settings // replaces the node's settings
	Program string             // the binary to install, instead of the running one
}

// An Outcome is what was done, and what the operator should know. It is filled in on failure too.
type Outcome struct {
	Changes  []string `json:"changes"`
	Warnings []string `json:"warnings"`
}

// A job is one run of Install or Uninstall.
type job struct {
	Options
	Outcome
	settings       settings.Settings
	brokenSettings bool
}

func newJob(o Options) *job {
	return &job{Options: o, Outcome: Outcome{Changes: []string{}, Warnings: []string{}}}
}

func (j *job) record(change string) { j.Changes = append(j.Changes, change) }

func (j *job) warn(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}

func (j *job) run(steps ...func() error) (Outcome, error) {
	// Wait for other installers. The plugin never takes this lock, and Uninstall needs none if the directory is gone.
	if bin, err := os.Open(j.Bin); err == nil {
		defer bin.Close()
		if err := unix.Flock(int(bin.Fd()), unix.LOCK_EX); err != nil {
			return j.Outcome, fmt.Errorf("lock %s: %w", j.Bin, err)
		}
	} else if !errors.Is(err, os.ErrNotExist) {
		return j.Outcome, err
	}
	for _, dir := range []string{j.Bin, j.Conf, filepath.Dir(settings.Path)} {
		_ = os.Remove(filepath.Join(dir, draftName)) // left by a killed installer; if this fails, so does the next write
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return j.Outcome, err
		}
	}
	return j.Outcome, nil
}

// Install installs the running program. It writes the configuration after the plugins
// and the settings, since a runtime starts pods as soon as it sees one.
func Install(o Options) (Outcome, error) {
	j := newJob(o)
	if hostexec.Dir() != "" && o.Dirs != (cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: cniconf.DefaultConfDir}) {
		return j.Outcome, errors.New("in the agent's container, --bin-dir and --conf-dir cannot name the host's directories; " +
			"change the hostPath of the volumes cni-bin and cni-conf")
	}
	if err := j.planSettings(); err != nil {
		return j.Outcome, err
	}
	if err := j.makeDirs(); err != nil {
		return j.Outcome, err
	}
	if j.PluginsOnly && j.Cluster != nil {
		return j.run(j.recordDirs, j.writeSettings, j.writeBinary, j.writeCompanions, j.removeOldBinaries)
	} else if j.PluginsOnly {
		return j.run(j.writeBinary, j.writeCompanions, j.removeOldBinaries)
	}
	return j.run(j.recordDirs, j.writeSettings, j.writeBinary, j.writeCompanions, j.writeConflist, j.handleOtherNetworks,
		j.removeOldBinaries)
}

// planSettings works out the node settings to write.
func (j *job) planSettings() (err error) {
	// Fail on lost or broken settings unless a range is given: falling back to the default would change the node's range.
	j.settings, err = settings.LoadBeside(j.Bin, true)
	if (j.Range == "" && j.Cluster == nil) || errors.Is(err, settings.ErrNewer) {
		return err
	}
	if _, unsafe := errors.AsType[*safefile.NotPrivateError](err); unsafe {
		return err
	}
	if j.Cluster != nil {
		j.settings = *j.Cluster
		return nil
	}
	if _, lost := settings.LoadBeside(j.Bin, false); lost != nil && !exists(settings.Path) {
		return fmt.Errorf("this is a cluster's node, and %s is missing; restore it, or remove %s to make this a standalone host",
			settings.Path, filepath.Join(j.Bin, settings.MarkerName))
	}
	j.brokenSettings = err != nil && exists(settings.Path)
	pools, err := ipam.ParsePools(j.Range)
	if err != nil {
		return fmt.Errorf("--range or IPALLOC_RANGE: %w", err)
	}
	asked := usertext.Join(pools, ",")
	sorted := func(ranges string) []string { return slices.Sorted(strings.SplitSeq(ranges, ",")) }
	if !j.settings.Cluster {
		j.settings.Range = asked
	} else if !slices.Equal(sorted(asked), sorted(j.settings.Range)) {
		return fmt.Errorf("this is a cluster's node, whose range is %s; only IPALLOC_RANGE in the DaemonSet changes that", j.settings.Range)
	}
	return nil
}

func (j *job) makeDirs() error {
	if err := makeWritable(j.Bin, 0o755, "name the runtime's plugin directory with --bin-dir"); err != nil {
		return err
	}
	if err := makeWritable(j.Conf, 0o755, "name the runtime's configuration directory with --conf-dir"); err != nil {
		return err
	}
	return makeWritable(filepath.Dir(settings.Path), 0o700, "the node's settings are kept there")
}

func (j *job) writeSettings() error {
	if j.brokenSettings {
		if err := j.backUp(settings.Path); err != nil {
			return err
		}
	}
	j.settings.Range = cmp.Or(j.settings.Range, settings.DefaultRange)
	if err := j.writeFile(settings.Path, j.settings.Encode(), 0o600); err != nil {
		return err
	}
	marker := filepath.Join(j.Bin, settings.MarkerName)
	if j.settings.Marker() == nil {
		return j.remove(marker)
	}
	return j.writeFile(marker, j.settings.Marker(), 0o644)
}

// InstalledVersion returns the version of the plugin in a directory, or "" if Install did not put one there.
func InstalledVersion(binDir string) string {
	target, _ := os.Readlink(filepath.Join(binDir, plugin.NetName))
	if installed, ok := strings.CutPrefix(target, binaryPrefix); ok {
		return installed
	}
	return ""
}

func binaryName() string { return binaryPrefix + strings.ReplaceAll(version.Version, "/", "-") }

func (j *job) writeBinary() error {
	self, err := os.ReadFile(cmp.Or(j.Program, "/proc/self/exe"))
	if err != nil {
		return fmt.Errorf("read the program to install: %w", err)
	}
	if err := j.writeFile(filepath.Join(j.Bin, binaryName()), self, 0o755); err != nil {
		return err
	}
	return errors.Join(j.symlink(plugin.IPAMName, binaryName()), j.symlink(plugin.NetName, binaryName()))
}

func (j *job) binaries(except string) []string {
	return matching(j.Bin, func(name string) bool { return strings.HasPrefix(name, binaryPrefix) && name != except })
}

func (j *job) removeOldBinaries() error {
	old := j.binaries(binaryName())
	if len(old) > 0 {
		time.Sleep(removalDelay)
	}
	return j.remove(old...)
}
