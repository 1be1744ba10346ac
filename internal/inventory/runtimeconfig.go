package inventory

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A runtimeConfig is what we need from one of containerd's or CRI-O's TOML files.
type runtimeConfig struct {
	Imports         []string
	DisabledPlugins []string `toml:"disabled_plugins"`
	// The plugin that has the cni table is named differently in each version of containerd's format.
	Plugins map[string]struct {
		CNI struct {
			BinDir  string   `toml:"bin_dir"`
			BinDirs []string `toml:"bin_dirs"`
			ConfDir string   `toml:"conf_dir"`
		}
	}
	CRIO struct {
		Network struct {
			PluginDirs []string `toml:"plugin_dirs"`
			NetworkDir string   `toml:"network_dir"`
		}
	}
}

// readConfig sets the runtime's directories from its flags and its files under root, and reports whether it uses CNI at all.
func (r *Runtime) readConfig(root string) (usesCNI bool) {
	switch r.Name {
	case "containerd":
		main := r.lastFlag("/etc/containerd/config.toml", "--config", "-c")
		configs := []runtimeConfig{r.readTOML(root, main)}
		for _, pattern := range configs[0].Imports {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(main), pattern)
			}
			configs = append(configs, r.readMatching(root, pattern)...)
		}
		for _, config := range configs {
			if slices.ContainsFunc(config.DisabledPlugins, isCRIPlugin) {
				return false // this is Docker's containerd
			}
			for _, name := range slices.Sorted(maps.Keys(config.Plugins)) {
				cni := config.Plugins[name].CNI
				r.setDirs(append([]string{cni.BinDir}, cni.BinDirs...), cni.ConfDir)
			}
		}
	case "crio":
		main := r.readTOML(root, r.lastFlag("/etc/crio/crio.conf", "--config", "-c"))
		dropIns := r.readMatching(root, filepath.Join(r.lastFlag("/etc/crio/crio.conf.d", "--config-dir", "-d"), "*"))
		for _, config := range append([]runtimeConfig{main}, dropIns...) {
			r.setDirs(config.CRIO.Network.PluginDirs, config.CRIO.Network.NetworkDir)
		}
	}
	r.setDirs(r.flag("--cni-bin-dir", "--cni-plugin-dir"), r.lastFlag("", "--cni-conf-dir", "--cni-config-dir"))
	return true
}

func isCRIPlugin(name string) bool { return name == "cri" || strings.HasSuffix(name, ".v1.cri") }

// setDirs overrides the directories. An empty name leaves the earlier value.
func (r *Runtime) setDirs(binDirs []string, confDir string) {
	binDirs = slices.DeleteFunc(binDirs, func(dir string) bool { return dir == "" })
	if len(binDirs) > 0 {
		r.BinDirs = binDirs
	}
	r.ConfDir = cmp.Or(confDir, r.ConfDir)
}

func (r *Runtime) readMatching(root, pattern string) (configs []runtimeConfig) {
	paths, _ := filepath.Glob(root + pattern) // a malformed pattern matches nothing
	for _, path := range paths {
		configs = append(configs, r.readTOML(root, strings.TrimPrefix(path, root)))
	}
	return configs
}

// readTOML sets ConfigErr if the file does not parse.
func (r *Runtime) readTOML(root, path string) (config runtimeConfig) {
	data, _ := os.ReadFile(root + path) // without the file the runtime uses its defaults
	// The runtimes' own parsers allow a byte-order mark.
	err := toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &config)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := syntax.Position()
		err = fmt.Errorf("line %d, column %d: %w", line, column, err)
	}
	if err != nil {
		r.BadConfig, r.ConfigErr = path, err
	}
	return config
}

// flag returns the values that the runtime's command line gives to any of the names.
func (r Runtime) flag(names ...string) (values []string) {
	for i, arg := range r.args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(r.args) {
			value = r.args[i+1]
		}
		if slices.Contains(names, name) && value != "" {
			values = append(values, strings.Split(value, ",")...)
		}
	}
	return values
}

// lastFlag returns the last value that the command line gives to any of the names, or else fallback.
func (r Runtime) lastFlag(fallback string, names ...string) string {
	values := append([]string{fallback}, r.flag(names...)...)
	return values[len(values)-1]
}
