package installer

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/internal/node/settings"
	"weave-cni/plugin"
)

// checkInterval is how often the files are checked for changes.
const checkInterval = 3 * reconcile.Tick

var dirs = cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: cniconf.DefaultConfDir}

// runInstall does what weave install does, and logs the changes. It logs a warning only if that is not in logged.
func runInstall(c config.Config, pluginsOnly bool, logged []string) (warnings []string, err error) {
	outcome, err := install.Install(install.Options{
		Dirs: dirs, PluginsOnly: pluginsOnly, Program: install.Shipped("weave"),
		Cluster: &settings.Settings{
			Cluster: true, Range: c.RangeText(), IPTables: c.IPTables, NoHairpin: !c.Hairpin, FixedAddresses: len(c.FixedRanges) > 0,
		},
		Renew: c.MoveFrom != "" || len(c.FixedRanges) > 0,
	})
	for _, change := range outcome.Changes {
		slog.Info(change)
	}
	for _, warning := range outcome.Warnings {
		if !slices.Contains(logged, warning) {
			slog.Warn(warning)
		}
	}
	if err != nil {
		err = fmt.Errorf("install the plugin (its directories are the DaemonSet's volumes): %w", err)
	}
	return outcome.Warnings, err
}

// IsInstalled reports whether some release of our plugin is in place, and gives out only granted addresses of the ranges.
func IsInstalled(c config.Config) bool {
	stored, _ := settings.Load(settings.Path) // broken settings are not a cluster's
	return stored.Cluster && stored.Range == c.RangeText() && install.InstalledVersion(dirs.Bin) != "" &&
		cniconf.Runnable(filepath.Join(dirs.Bin, plugin.NetName)) == nil
}

// ActiveConfig returns the configuration with which pods are attached, or nil.
func ActiveConfig() *cniconf.Config {
	configs, _ := cniconf.Load(dirs.Conf) // the plugin controller reports the error
	ours, _ := cniconf.FirstWith(configs, plugin.NetName)
	return ours
}

// Programs names the plugins that an install puts in place.
func Programs() []string {
	return []string{plugin.NetName, plugin.IPAMName, cniconf.WeavePortmap, install.Loopback, install.Portmap}
}

// fingerprint returns text that changes whenever one of the installed files changes, or any configuration.
func fingerprint() (text string) {
	paths, _ := filepath.Glob(filepath.Join(dirs.Conf, "*")) // the pattern is well formed
	paths = append(paths, settings.Path)
	for _, name := range append(Programs(), settings.MarkerName) {
		paths = append(paths, filepath.Join(dirs.Bin, name))
	}
	for _, path := range paths {
		text += path
		if info, err := os.Stat(path); err == nil {
			text += fmt.Sprintln(info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	return text
}
