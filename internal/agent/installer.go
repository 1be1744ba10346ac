package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
	"weave-cni/plugin"
)

// installInterval is how often the files are looked at.
const installInterval = 3 * time.Second

var dirs = cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: cniconf.DefaultConfDir}

// An installer keeps the plugin's files in place.
type installer struct {
	config.Config
	host       *node.Node
	prepared   bool
	checked    time.Time
	installed  string // the fingerprint after the last install
	network    plugin.Network
	lastWarned []string
}

// prepare puts all but the configuration in place, once. From then on the plugin gives out only what is granted.
func (i *installer) prepare() error {
	if i.prepared {
		return nil
	}
	if err := errors.Join(i.run(true), i.loadBridgeFilter()); err != nil {
		return err
	}
	if err := migrate.RemoveWeaveNet(i.host); err != nil {
		return err
	}
	i.prepared = true
	return nil
}

// loadBridgeFilter is needed because the kernel loads this module for nobody.
func (i *installer) loadBridgeFilter() error {
	const key = "bridge/bridge-nf-call-iptables"
	if _, err := i.host.Sysctl(key); err == nil {
		return nil
	}
	if output, err := exec.Command("modprobe", "br_netfilter").CombinedOutput(); err != nil {
		return fmt.Errorf("load the kernel module br_netfilter, which Services and NetworkPolicy need: %w: %.200s", err, output)
	}
	return nil
}

// configure makes the node Ready. Later it installs again whenever one of the files has changed.
func (i *installer) configure() error {
	if time.Since(i.checked) < installInterval {
		return nil
	}
	if fingerprint() != i.installed {
		if err := i.run(false); err != nil {
			return err
		}
		i.installed = fingerprint()
	}
	i.checked = time.Now()
	return nil
}

func (i *installer) run(pluginsOnly bool) error {
	outcome, err := install.Install(install.Options{
		Dirs: dirs, PluginsOnly: pluginsOnly, Program: install.Shipped("weave"),
		Cluster: &settings.Settings{Cluster: true, Range: i.RangeText(), IPTables: i.IPTables, NoHairpin: !i.Hairpin},
	})
	for _, change := range outcome.Changes {
		slog.Info(change)
	}
	for _, warning := range outcome.Warnings {
		if !slices.Contains(i.lastWarned, warning) {
			slog.Warn(warning)
		}
	}
	i.lastWarned = outcome.Warnings
	if err != nil {
		return fmt.Errorf("install the plugin (its directories are the DaemonSet's volumes): %w", err)
	}
	return i.readNetwork()
}

// fingerprint changes with any file that an install writes.
func fingerprint() (text string) {
	paths := []string{settings.Path, filepath.Join(dirs.Conf, install.ConflistName)}
	for _, name := range []string{plugin.NetName, plugin.IPAMName, install.Loopback, install.Portmap, settings.MarkerName} {
		paths = append(paths, filepath.Join(dirs.Bin, name))
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			text += fmt.Sprintln(path, info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	return text
}

// readNetwork follows a configuration that has been edited, so that we keep the same rules in place as ADD does.
func (i *installer) readNetwork() error {
	configs, err := cniconf.Load(dirs.Conf)
	if err != nil {
		return err
	}
	_, request := cniconf.FirstWith(configs, plugin.NetName)
	// What is wrong with it is for ADD and the doctor to say.
	if network, err := plugin.Describe(request, dirs.Bin, func(string) string { return "" }); err == nil {
		i.network = network
	} else {
		i.network = plugin.Network{Name: "weave", IPMasq: true}
	}
	return nil
}

func (i *installer) segment() node.Segment {
	return node.Segment{Network: i.network.Name, Bridge: node.ClusterBridge, IsGateway: true, Masquerade: i.network.IPMasq, BackEnd: i.IPTables}
}
