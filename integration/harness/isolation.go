package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
)

// hostCgroupNamespace is the first cgroup namespace, whose number is a constant in the kernel.
const hostCgroupNamespace = "cgroup:[4026531835]"

// surroundings is what a process can see of the namespaces that it is in.
type surroundings struct {
	pidInProc       string // its number in the PID namespace that /proc shows
	addresses       []net.Addr
	mountinfo       string
	cgroupNamespace string
}

// checkIsolation fails unless this process is in new namespaces, as scripts/isolate starts it.
func checkIsolation() error {
	pid, pidErr := os.Readlink("/proc/self")
	addresses, addressErr := net.InterfaceAddrs()
	mountinfo, mountErr := os.ReadFile("/proc/self/mountinfo")
	cgroupNamespace, cgroupErr := os.Readlink("/proc/self/ns/cgroup")
	if err := errors.Join(pidErr, addressErr, mountErr, cgroupErr); err != nil {
		return fmt.Errorf("check that the tests are isolated: %w", err)
	}
	if leak := (surroundings{pid, addresses, string(mountinfo), cgroupNamespace}).leak(); leak != "" {
		return fmt.Errorf("WEAVE_ISOLATED is set, but %s; unset it, and the tests isolate themselves", leak)
	}
	return nil
}

// leak names a way in which the process could reach the host, or returns "".
func (s surroundings) leak() string {
	switch {
	case s.pidInProc != "1":
		return "the tests are not process 1 of a PID namespace with its own /proc"
	case len(s.addresses) > 0:
		return fmt.Sprint("the network namespace is in use: it has ", s.addresses[0])
	case strings.Contains(s.mountinfo, " shared:"):
		return "mounts would propagate to another mount namespace"
	case s.cgroupNamespace == hostCgroupNamespace:
		return "the cgroup namespace is the host's"
	}
	return ""
}

// MountCgroups gives the node the cgroups that scripts/isolate made for this run, and will remove.
func (n *Node) MountCgroups() {
	n.T.Helper()
	n.Sh("mount -t cgroup2 cgroup2 /sys/fs/cgroup")
	n.Must(checkBelowCgroupRoot("/sys/fs/cgroup"))
}

// checkBelowCgroupRoot goes by cgroup.type, which every cgroup but the host's root has.
func checkBelowCgroupRoot(dir string) error {
	if _, err := os.Stat(dir + "/cgroup.type"); err != nil {
		return fmt.Errorf("%s is the host's root cgroup, which no test may change: %w", dir, err)
	}
	return nil
}
