package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
)

// A Runtime is a running program that calls CNI plugins.
type Runtime struct {
	Name    string   `json:"name"`
	PID     int      `json:"pid"`
	BinDirs []string `json:"binDirs"` // as it sees them
	ConfDir string   `json:"confDir"`

	args []string
}

func (r Runtime) String() string { return fmt.Sprintf("%s (pid %d)", r.Name, r.PID) }

func (r Runtime) proc(name string) string {
	return fmt.Sprintf("%s/proc/%d/%s", hostexec.Dir(), r.PID, name)
}

// findRuntimes skips those of other network namespaces, which are other nodes.
func findRuntimes(namespace uint64) []Runtime {
	runtimes := []Runtime{}
	entries, _ := os.ReadDir(hostexec.Dir() + "/proc") // without it we could not have got this far
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		r := Runtime{PID: pid, BinDirs: []string{cniconf.DefaultBinDir}, ConfDir: cniconf.DefaultConfDir}
		r.Name = strings.TrimSpace(r.strings("comm")[0])
		var stat unix.Stat_t
		if !slices.Contains([]string{"containerd", "crio", "kubelet"}, r.Name) || unix.Stat(r.proc("ns/net"), &stat) != nil || stat.Ino != namespace {
			continue
		}
		if r.args = r.strings("cmdline"); r.configure() {
			runtimes = append(runtimes, r)
		}
	}
	if slices.ContainsFunc(runtimes, func(r Runtime) bool { return r.Name != "kubelet" }) {
		// Since Kubernetes 1.24 the kubelet leaves CNI to the runtime.
		runtimes = slices.DeleteFunc(runtimes, func(r Runtime) bool {
			return r.Name == "kubelet" && !slices.Contains(r.flag("--network-plugin"), "cni")
		})
	}
	return runtimes
}

func (r Runtime) strings(name string) []string {
	data, _ := os.ReadFile(r.proc(name)) // it may have exited
	return strings.Split(string(data), "\x00")
}

func (r Runtime) getenv(key string) string {
	for _, variable := range r.strings("environ") {
		if value, ok := strings.CutPrefix(variable, key+"="); ok {
			return value
		}
	}
	return ""
}

// flag returns the values that the command line gives to any of the names.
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

func (r *Runtime) setDirs(bin, conf []string) {
	if len(bin) > 0 {
		r.BinDirs = bin
	}
	r.ConfDir = last(conf, r.ConfDir)
}

func last(values []string, otherwise string) string {
	if len(values) == 0 {
		return otherwise
	}
	return values[len(values)-1]
}

// configure reads the runtime's directories, and reports whether it uses CNI at all.
func (r *Runtime) configure() bool {
	switch r.Name {
	case "containerd":
		main := last(r.flag("--config", "-c"), "/etc/containerd/config.toml")
		files := []string{main}
		for _, pattern := range r.readTOML(main)["imports"] {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(main), pattern)
			}
			files = append(files, r.glob(pattern)...)
		}
		for _, file := range files {
			keys := r.readTOML(file)
			if slices.ContainsFunc(keys["disabled_plugins"], func(name string) bool { return name == "cri" || strings.HasSuffix(name, ".v1.cri") }) {
				return false // Docker's
			}
			r.setDirs(append(keys["cni.bin_dir"], keys["cni.bin_dirs"]...), keys["cni.conf_dir"])
		}
	case "crio":
		dropIns := r.glob(filepath.Join(last(r.flag("--config-dir", "-d"), "/etc/crio/crio.conf.d"), "*"))
		for _, file := range append([]string{last(r.flag("--config", "-c"), "/etc/crio/crio.conf")}, dropIns...) {
			keys := r.readTOML(file)
			r.setDirs(keys["network.plugin_dirs"], keys["network.network_dir"])
		}
	}
	r.setDirs(r.flag("--cni-bin-dir", "--cni-plugin-dir"), r.flag("--cni-conf-dir", "--cni-config-dir"))
	return true
}

func (r Runtime) glob(pattern string) []string {
	paths, _ := filepath.Glob(r.proc("root") + pattern)
	for i, path := range paths {
		paths[i] = strings.TrimPrefix(path, r.proc("root"))
	}
	return paths
}

func (r Runtime) readTOML(path string) map[string][]string {
	data, _ := os.ReadFile(r.proc("root") + path) // without the file it runs on its defaults
	return stringsInTOML(string(data))
}

// Stat is like [os.Stat] in the runtime's own view of the file system.
func (r Runtime) Stat(path string) (fs.FileInfo, error) {
	root, err := os.Open(r.proc("root"))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// An absolute link must be followed from its root, not ours.
	fd, err := unix.Openat2(int(root.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EAGAIN) {
		return os.Stat(r.proc("root") + path)
	} else if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	return file.Stat()
}

// Sees reports whether the runtime's path theirs is the same file as our path ours.
func (r Runtime) Sees(theirs, ours string) bool {
	a, theirErr := r.Stat(theirs)
	b, ourErr := os.Stat(ours)
	return theirErr == nil && ourErr == nil && os.SameFile(a, b)
}
