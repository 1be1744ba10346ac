package netutil

import (
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// Sysctl reads a setting below /proc/sys/net, such as "ipv4/ip_forward".
func (ns *Namespace) Sysctl(key string) (value string, err error) {
	err = ns.withSysctl(key, "read", unix.O_RDONLY, func(fd int) error {
		var buffer [4096]byte // the kernel gives a setting in one read
		size, err := unix.Read(fd, buffer[:])
		value = strings.TrimSpace(string(buffer[:max(size, 0)]))
		return err
	})
	return value, err
}

// SetSysctl writes a setting below /proc/sys/net.
func (ns *Namespace) SetSysctl(key, value string) error {
	return ns.withSysctl(key, "write", unix.O_WRONLY, func(fd int) error {
		_, err := unix.Write(fd, []byte(value))
		return err
	})
}

// withSysctl avoids package os, which adds each file to the poller and removes it again.
func (ns *Namespace) withSysctl(key, operation string, access int, use func(fd int) error) error {
	path := "/proc/sys/net/" + key
	return ns.Do(func() error {
		fd, err := unix.Open(path, access|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: path, Err: err}
		}
		defer unix.Close(fd)
		if err := use(fd); err != nil {
			return &fs.PathError{Op: operation, Path: path, Err: err}
		}
		return nil
	})
}
