// Package netutil is a thin layer over the kernel's links, addresses, routes and
// iptables. It decides nothing, and spends one request where one will do.
package netutil

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"weave-cni/internal/rawfile"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Namespace is a network namespace with one netlink socket into it.
// It is not safe for concurrent use.
type Namespace struct {
	handle netns.NsHandle
	id     uint64
	home   *Namespace // nil if this is the caller's own
	socket *socket
}

// Current returns the namespace that the caller runs in.
func Current() (*Namespace, error) {
	path := "/proc/thread-self/ns/net"
	if unix.Gettid() == unix.Getpid() {
		path = "/proc/self/ns/net" // the same, with fewer entries for the kernel to make and flush
	}
	ns, err := openNamespace(path, nil)
	if err != nil {
		return nil, fmt.Errorf("open this process's network namespace (is /proc mounted?): %w", err)
	}
	return ns, nil
}

// Open returns the namespace at path. The receiver must be the caller's own, and outlive it.
func (ns *Namespace) Open(path string) (*Namespace, error) { return openNamespace(path, ns) }

func openNamespace(path string, home *Namespace) (*Namespace, error) {
	// A stale path may name anything, even a FIFO.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	ns := &Namespace{handle: netns.NsHandle(fd), home: home}
	var stat unix.Stat_t
	if kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		ns.Close()
		return nil, errors.New("not a network namespace")
	} else if err := unix.Fstat(fd, &stat); err != nil {
		ns.Close()
		return nil, err
	}
	ns.id = stat.Ino
	return ns, nil
}

// ID tells the namespace from all others that exist at the same time.
func (ns *Namespace) ID() uint64 { return ns.id }

// Close releases the namespace and its socket.
func (ns *Namespace) Close() {
	if ns.socket != nil {
		ns.socket.close()
	}
	_ = ns.handle.Close() // it was only read
}

// Do runs f inside the namespace. Goroutines that f starts are outside it.
func (ns *Namespace) Do(f func() error) error {
	if ns.home == nil {
		return f()
	}
	runtime.LockOSThread()
	if err := netns.Set(ns.handle); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter the network namespace (this needs root): %w", err)
	}
	err := f()
	if err := netns.Set(ns.home.handle); err != nil {
		// Carrying on would apply the host's changes to the container.
		panic(fmt.Errorf("return from the network namespace: %w", err))
	}
	runtime.UnlockOSThread()
	return err
}

// Sysctl reads a setting below /proc/sys/net, such as "ipv4/ip_forward".
func (ns *Namespace) Sysctl(key string) (value string, err error) {
	err = ns.Do(func() error {
		data, err := rawfile.Read("/proc/sys/net/"+key, 256)
		value = strings.TrimSpace(string(data))
		return err
	})
	return value, err
}

// SetSysctl writes a setting below /proc/sys/net.
func (ns *Namespace) SetSysctl(key, value string) error {
	return ns.Do(func() error { return rawfile.Write("/proc/sys/net/"+key, value) })
}
