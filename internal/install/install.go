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
	Also        cniconf.Dirs // directories that get the same files; either may be empty
	Range       string       // in the form of IPALLOC_RANGE; if empty, the node keeps the one it has
	PluginsOnly bool         // leave the configuration as it is
	Exclusive   bool         // disable other networks' configurations by renaming them

	// Set only by the agent:
	Cluster *settings.Settings // replaces the node's settings
	Renew   bool               // replace the conflist that Weave Net wrote, unless it has been edited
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
	bins, confs    []string // all the directories to work in; the steps take one at a time, as Bin and Conf
	created        []string // the plugin directories, and those above them, that this job made
	settings       settings.Settings
	brokenSettings bool
}

func newJob(o Options) *job {
	return &job{
		Options: o, Outcome: Outcome{Changes: []string{}, Warnings: []string{}},
		bins: distinct(o.Also.Bin, o.Bin), confs: distinct(o.Also.Conf, o.Conf),
	}
}

func (j *job) record(change string) { j.Changes = append(j.Changes, change) }

func (j *job) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(j.Warnings, warning) {
		j.Warnings = append(j.Warnings, warning)
	}
}

func (j *job) run(steps ...func() error) (Outcome, error) {
	// Wait for other installers. The plugin never takes these locks, and Uninstall needs none if a directory is gone.
	var locked []string
	for _, dir := range slices.Sorted(slices.Values(j.bins)) {
		if !exists(dir) || slices.ContainsFunc(locked, func(other string) bool { return sameFile(dir, other) }) {
			continue
		}
		bin, err := os.Open(dir)
		if err == nil {
			defer bin.Close()
			err = unix.Flock(int(bin.Fd()), unix.LOCK_EX)
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return j.Outcome, fmt.Errorf("lock %s: %w", dir, err)
		}
		locked = append(locked, dir)
	}
	for _, dir := range slices.Concat(j.bins, j.confs, []string{filepath.Dir(settings.Path)}) {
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
	j.addEarlierBins()
	if err := j.makeDirs(); err != nil {
		return j.Outcome, err
	}
	steps := []func() error{j.recordDirs}
	if !j.PluginsOnly || j.Cluster != nil {
		steps = append(steps, j.writeSettings, j.inEachBin(j.writeMarker))
	}
	steps = append(steps, j.inEachBin(j.writeBinary, j.linkWeavePortmap, j.writeCompanions))
	if !j.PluginsOnly {
		steps = append(steps, j.inEachConf(j.writeConflist, j.handleOtherNetworks))
	}
	return j.run(append(steps, j.inEachBin(j.removeOldBinaries))...)
}

func (j *job) inEachBin(steps ...func() error) func() error { return inEach(&j.Bin, j.bins, steps...) }
func (j *job) inEachConf(steps ...func() error) func() error {
	return inEach(&j.Conf, j.confs, steps...)
}

// addEarlierBins adds the directories in which an earlier install's plugin still is, since some runtime may be calling it.
func (j *job) addEarlierBins() {
	if j.Cluster != nil || hostexec.Dir() != "" {
		return // the agent's container has only its volumes
	}
	r, _ := loadReceipt(receiptPath) // recordDirs reports the error
	earlier := slices.DeleteFunc(r.binDirs(), func(dir string) bool { return InstalledVersion(dir) == "" || ifWritable(dir) == "" })
	j.bins = distinct(append(earlier, j.bins...)...)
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
	for _, bin := range j.bins {
		for dir := bin; !exists(dir); dir = filepath.Dir(dir) {
			j.created = append(j.created, dir)
		}
		if err := makeWritable(bin, 0o755, "name the runtime's plugin directory with --bin-dir"); err != nil {
			return err
		}
	}
	for _, conf := range j.confs {
		if err := makeWritable(conf, 0o755, "name the runtime's configuration directory with --conf-dir"); err != nil {
			return err
		}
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
	return j.writeFile(settings.Path, j.settings.Encode(), 0o600)
}

func (j *job) writeMarker() error {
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

func binaryName() string { return binaryPrefix + strings.ReplaceAll(version.String(), "/", "-") }

func (j *job) writeBinary() error {
	self, err := openSummed(cmp.Or(j.Program, "/proc/self/exe"))
	if err != nil {
		return fmt.Errorf("read the program to install: %w", err)
	}
	defer self.Close()
	if err := j.copyProgram(filepath.Join(j.Bin, binaryName()), self); err != nil {
		return err
	}
	return errors.Join(j.symlink(plugin.IPAMName, binaryName()), j.symlink(plugin.NetName, binaryName()))
}

// linkWeavePortmap makes a hard link. After a downgrade a symlink would dangle, while the conflist still names it.
func (j *job) linkWeavePortmap() error {
	binary, path := filepath.Join(j.Bin, binaryName()), filepath.Join(j.Bin, cniconf.WeavePortmap)
	if sameFile(binary, path) {
		return nil
	}
	return j.replace(path, "linked "+path+" to "+binaryName(), func(draft string) error { return os.Link(binary, draft) })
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
