package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	BinDirs []string `json:"binDirs"` // paths in the runtime's own mount namespace
	ConfDir string   `json:"confDir"`
	// BadConfig is a file of the runtime's that does not parse, and ConfigErr the reason. The directories may then be wrong.
	BadConfig string `json:"-"`
	ConfigErr error  `json:"-"`

	args []string
}

func (r Runtime) String() string { return fmt.Sprintf("%s (pid %d)", r.Name, r.PID) }

func (r Runtime) proc(name string) string {
	return fmt.Sprintf("%s/proc/%d/%s", hostexec.Dir(), r.PID, name)
}

// findProcesses lists the processes with any of the names in one network namespace. Those in others belong to other nodes.
func findProcesses(namespace uint64, names ...string) (found []Runtime) {
	entries, _ := os.ReadDir(hostexec.Dir() + "/proc") // node.Open has already failed if /proc is missing
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		r := Runtime{PID: pid}
		r.Name = strings.TrimSpace(r.procFields("comm")[0])
		var stat unix.Stat_t
		if slices.Contains(names, r.Name) && unix.Stat(r.proc("ns/net"), &stat) == nil && stat.Ino == namespace {
			found = append(found, r)
		}
	}
	return found
}

// IsRunning reports whether a process of that name is in the network namespace.
func IsRunning(name string, namespace uint64) bool { return len(findProcesses(namespace, name)) > 0 }

// FindRuntimes lists the runtimes in one network namespace.
func FindRuntimes(namespace uint64) []Runtime {
	runtimes := []Runtime{}
	for _, r := range findProcesses(namespace, "containerd", "crio", "kubelet") {
		r.BinDirs, r.ConfDir, r.args = []string{cniconf.DefaultBinDir}, cniconf.DefaultConfDir, r.procFields("cmdline")
		usesCNI := r.readConfig(r.proc("root"))
		if usesCNI {
			runtimes = append(runtimes, r)
		}
	}
	if !slices.ContainsFunc(runtimes, func(r Runtime) bool { return r.Name != "kubelet" }) {
		return runtimes
	}
	// Since Kubernetes 1.24 the kubelet leaves CNI to the runtime.
	return slices.DeleteFunc(runtimes, func(r Runtime) bool {
		return r.Name == "kubelet" && !slices.Contains(r.flag("--network-plugin"), "cni")
	})
}

// procFields reads one of the process's files in /proc, and splits it at each NUL.
func (r Runtime) procFields(name string) []string {
	data, _ := os.ReadFile(r.proc(name)) // the process may have exited
	return strings.Split(string(data), "\x00")
}

func (r Runtime) getenv(key string) string {
	for _, variable := range r.procFields("environ") {
		if value, ok := strings.CutPrefix(variable, key+"="); ok {
			return value
		}
	}
	return ""
}

// Stat is like [os.Stat] in the runtime's own view of the file system.
func (r Runtime) Stat(path string) (fs.FileInfo, error) {
	root, err := os.Open(r.proc("root"))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// An absolute link must be followed from the runtime's root, not ours.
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

// Sees reports whether two paths, one in the runtime's mount namespace and one in ours, are the same file.
func (r Runtime) Sees(theirs, ours string) bool {
	a, theirErr := r.Stat(theirs)
	b, ourErr := os.Stat(ours)
	return theirErr == nil && ourErr == nil && os.SameFile(a, b)
}

// Cached returns the attachments that the CNI library has cached: on the host, and in each runtime that has its own mounts.
func (inv *Inventory) Cached() []cniconf.Cached {
	onHost := hostexec.Dir() + cniconf.CacheDir
	all := cniconf.LoadCache(onHost)
	for _, r := range inv.Runtimes {
		if !r.Sees(cniconf.CacheDir, onHost) {
			all = append(all, cniconf.LoadCache(r.proc("root")+cniconf.CacheDir)...)
		}
	}
	return all
}
