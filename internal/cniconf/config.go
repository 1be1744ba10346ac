// Package cniconf reads a directory of CNI configurations, and runs plugins, the way a runtime does.
package cniconf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"weave-cni/internal/safefile"
	"weave-cni/internal/usertext"
)

// The directories that runtimes use by default.
const (
	DefaultBinDir  = "/opt/cni/bin"
	DefaultConfDir = "/etc/cni/net.d"
)

// The plugins for host ports. Ours runs the reference one.
const (
	WeavePortmap = "weave-portmap"
	Portmap      = "portmap"
)

const maxFileSize = 2 << 20

// Dirs is where a node keeps its plugins and their configurations.
type Dirs struct{ Bin, Conf string }

// A Config is one file in the directory.
type Config struct {
	Path string
	Data []byte
	Err  error // why a runtime would reject it; if set, the fields below may be empty

	Name        string
	CNIVersion  string
	CNIVersions []string
	Top         Object   // the top-level object
	Plugins     []Object // in a .conf or .json file, Top is the only plugin
}

// An Object is a JSON object, with its keys as they were written.
type Object map[string]json.RawMessage

// Text returns a key's value, or "" if the value is not a string.
func (o Object) Text(key string) (text string) {
	_ = json.Unmarshal(o[key], &text)
	return text
}

// Object returns a key's value, or nil if the value is not an object.
func (o Object) Object(key string) (object Object) {
	_ = json.Unmarshal(o[key], &object)
	return object
}

// Load returns the configurations in dir, in the order in which a runtime tries them.
func Load(dir string) ([]Config, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the configuration directory (--conf-dir): %w", err)
	}
	var configs []Config
	for _, entry := range entries {
		if entry.IsDir() || !slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			continue
		}
		c := Config{Path: filepath.Join(dir, entry.Name())}
		c.Data, c.Err = safefile.Read(c.Path, maxFileSize)
		if c.Err == nil {
			c.Err = c.parse()
		}
		configs = append(configs, c)
	}
	return configs, nil
}

// ErrByteOrderMark is the [Config.Err] of a file that starts with one.
var ErrByteOrderMark = errors.New("it starts with a UTF-8 byte-order mark, which runtimes reject")

func (c *Config) parse() error {
	switch {
	case len(bytes.TrimSpace(c.Data)) == 0:
		return errors.New("it is empty")
	case bytes.HasPrefix(c.Data, []byte("\ufeff")):
		return ErrByteOrderMark
	case !json.Valid(c.Data):
		return usertext.LocateJSONError(c.Data)
	case json.Unmarshal(c.Data, &c.Top) != nil:
		return errors.New("it must be an object, in { }")
	}
	// Runtimes treat these keys as case-sensitive, so look each one up: decoding into a struct would ignore case.
	for _, key := range []struct {
		name, kind string
		into       any
	}{
		{"name", "a string", &c.Name}, {"cniVersion", "a string", &c.CNIVersion},
		{"cniVersions", "a list of strings", &c.CNIVersions}, {"plugins", "a list of objects", &c.Plugins},
	} {
		if raw, ok := c.Top[key.name]; ok && json.Unmarshal(raw, key.into) != nil {
			return fmt.Errorf("%s %.40s must be %s", key.name, raw, key.kind)
		}
	}
	return c.checkShape()
}

func (c *Config) checkShape() error {
	isList := filepath.Ext(c.Path) == ".conflist"
	switch {
	case !isList && len(c.Plugins) > 0 && c.Top.Text("type") == "":
		return errors.New(`it has "plugins", so its name must end in .conflist`)
	case !isList:
		c.Plugins = []Object{c.Top}
	case len(c.Plugins) == 0:
		return errors.New(`it lists no "plugins"`)
	}
	if c.Name == "" {
		return errors.New(`it has no "name"`)
	}
	if i := slices.Index(c.Types(), ""); i >= 0 {
		return fmt.Errorf(`plugin %d has no "type"`, i+1)
	}
	return nil
}

// Types names the plugins of the chain.
func (c Config) Types() (types []string) {
	for _, p := range c.Plugins {
		types = append(types, p.Text("type"))
	}
	return types
}

// IsMultus reports whether this is Multus, which is meant to sort first and passes pods on to the next configuration.
func (c Config) IsMultus() bool {
	return slices.Contains(c.Types(), "multus") || slices.Contains(c.Types(), "multus-shim")
}

// Programs names the plugins of the chain, and those that they run.
func (c Config) Programs() []string {
	programs := c.Types()
	if slices.Contains(programs, WeavePortmap) && !slices.Contains(programs, Portmap) {
		programs = append(programs, Portmap)
	}
	for _, p := range c.Plugins {
		if name := p.Object("ipam").Text("type"); name != "" && !slices.Contains(programs, name) {
			programs = append(programs, name)
		}
	}
	return programs
}

// Request returns what a runtime sends to one plugin of the chain.
func (c Config) Request(plugin Object, prevResult []byte) []byte {
	request := map[string]any{}
	for key, value := range plugin {
		request[key] = value
	}
	request["name"], request["cniVersion"] = c.Name, c.CNIVersion
	if json.Valid(prevResult) {
		request["prevResult"] = json.RawMessage(prevResult)
	}
	data, _ := json.Marshal(request) // every part is valid JSON
	return data
}

// FirstWith returns the first valid configuration that uses plugin, and the request that a runtime would send the plugin.
// If there is none, it returns nil and a request that selects the defaults.
func FirstWith(configs []Config, plugin string) (*Config, []byte) {
	for i, c := range configs {
		if at := slices.Index(c.Types(), plugin); at >= 0 && c.Err == nil {
			return &configs[i], c.Request(c.Plugins[at], nil)
		}
	}
	return nil, []byte(`{"cniVersion": "1.0.0", "name": "weave"}`)
}
