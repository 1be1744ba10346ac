package harness

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// mountNodeFiles leaves the thread's new mount namespace nothing of the host's to write, but for Scratch
// and the sysctls of its own network namespace.
func (n *Node) mountNodeFiles() {
	n.Must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	n.Must(unix.Mount("sysfs", "/sys", "sysfs", 0, ""))
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq"} {
		if err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); !errors.Is(err, unix.ENOENT) {
			n.Must(err)
		}
	}
	mounts, err := os.ReadFile("/proc/thread-self/mounts")
	n.Must(err)
	// The writable mounts come after the list was read, and before their sources turn read-only.
	for _, dir := range []string{Scratch, "/proc/sys/net"} {
		n.Must(unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(string(mounts)) {
		if path := unescape(strings.Split(line, " ")[1]); path != "/proc" && !strings.HasPrefix(path, "/sys/") {
			n.Must(makeReadOnly(path))
		}
	}
	for _, dir := range []string{"/run", "/var/lib", "/dev/shm"} {
		n.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
}

// makeReadOnly changes one mount in this namespace alone. mount_setattr could do a whole tree, but needs Linux 5.12.
func makeReadOnly(path string) error {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	if err == nil {
		// A user namespace may not drop these flags.
		kept := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		err = unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
	}
	// These mean that the path no longer leads to the mount, or that we may not follow it. Then neither can a test.
	for _, unreachable := range []error{unix.ENOENT, unix.EINVAL, unix.EACCES, unix.ELOOP, unix.ENOTCONN, unix.ESTALE} {
		if errors.Is(err, unreachable) {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("make %s read-only: %w", path, err)
	}
	return nil
}
