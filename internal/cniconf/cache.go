package cniconf

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"

	"weave-cni/internal/safefile"
)

// CacheDir is where the CNI library keeps a file for each attachment, from its ADD until its DEL.
const CacheDir = "/var/lib/cni/results"

// A Cached attachment holds what a runtime sent with its ADD, and the result.
type Cached struct {
	Path           string `json:"-"`
	NetworkName    string
	ContainerID    string
	IfName         string
	NetNS          string
	Config         []byte // the whole list
	CNIArgs        [][2]string
	CapabilityArgs Object
	Result         json.RawMessage
}

// LoadCache returns the attachments in dir. It skips a file that it cannot read, such as one that is being written.
func LoadCache(dir string) (all []Cached) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		c := Cached{Path: filepath.Join(dir, entry.Name())}
		if data, err := safefile.Read(c.Path, 2*maxFileSize); err == nil && json.Unmarshal(data, &c) == nil {
			all = append(all, c)
		}
	}
	return all
}

// Pod returns the namespace/name and the UID of the attachment's Pod, which are empty outside Kubernetes.
func (c Cached) Pod() (name, uid string) {
	args := map[string]string{}
	for _, pair := range c.CNIArgs {
		args[pair[0]] = pair[1]
	}
	if args["K8S_POD_NAMESPACE"] == "" || args["K8S_POD_NAME"] == "" {
		return "", ""
	}
	return args["K8S_POD_NAMESPACE"] + "/" + args["K8S_POD_NAME"], args["K8S_POD_UID"]
}

// Plugin returns the first plugin of a type that the ADD called, or nil.
func (c Cached) Plugin(name string) Object {
	config := Config{Path: c.Path + ".conflist", Data: c.Config}
	_ = config.parse() // one that does not parse has no plugins
	for _, p := range config.Plugins {
		if p.Text("type") == name {
			return p
		}
	}
	return nil
}

// Request returns what the runtime sent to one of the plugins, with the final result as the previous one.
func (c Cached) Request(plugin Object) []byte {
	var result Object
	_ = json.Unmarshal(c.Result, &result) // the plugin reports a result that it cannot use
	arguments := Object{}
	for capability, enabled := range plugin.Object("capabilities") {
		if value, given := c.CapabilityArgs[capability]; given && string(enabled) == "true" {
			arguments[capability] = value
		}
	}
	plugin = maps.Clone(plugin)
	plugin["runtimeConfig"], _ = json.Marshal(arguments) // every part is valid JSON
	// The runtime may have picked any of cniVersions, and the result says which.
	return Config{Name: c.NetworkName, CNIVersion: result.Text("cniVersion")}.Request(plugin, c.Result)
}
