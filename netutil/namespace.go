// Package netutil is a thin layer over the kernel's links, addresses, routes and
// iptables. It makes no decisions, and sends as few netlink requests as it can.
package netutil

import (
	"errors"
	"fmt"
	"strings"

	netns "github.com/containernetworking/plugins/pkg/ns"
	"github.com/containernetworking/plugins/pkg/utils/sysctl"
	"golang.org/x/sys/unix"
)

var errNotNamespace = errors.New("not a network namespace")

// A Namespace is a network namespace with one netlink socket into it.
// It is not safe for concurrent use.
type Namespace struct {
	handle  netns.NetNS
	id      uint64
	current bool // the caller runs in this namespace, so Do need not enter it
	socket  *socket
}

// Current returns the namespace that the caller runs in.
func Current() (*Namespace, error) {
	path := "/proc/thread-self/ns/net"
	if unix.Gettid() == unix.Getpid() {
		path = "/proc/self/ns/net" // the same namespace, with fewer /proc entries for the kernel to create and flush
	}
	ns, err := openNamespace(path)
	if err != nil {
		return nil, fmt.Errorf("open this process's network namespace (is /proc mounted?): %w", err)
	}
	ns.current = true
	return ns, nil
}

// Open returns the namespace at path.
func (ns *Namespace) Open(path string) (*Namespace, error) { return openNamespace(path) }

func openNamespace(path string) (*Namespace, error) {
	// Stat comes first because callers test the errno, which GetNS does not wrap.
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	handle, err := netns.GetNS(path)
	if _, ok := errors.AsType[netns.NSPathNotNSErr](err); ok {
		return nil, errNotNamespace
	} else if err != nil {
		return nil, err
	}
	// GetNS accepts a namespace of any type, and any file in /proc.
	fd := int(handle.Fd())
	if kind, _ := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); kind != unix.CLONE_NEWNET || unix.Fstat(fd, &stat) != nil {
		return nil, errors.Join(errNotNamespace, handle.Close())
	}
	return &Namespace{handle: handle, id: stat.Ino}, nil
}

// ID is the namespace's inode number, which is unique among the namespaces that exist at one time.
func (ns *Namespace) ID() uint64 { return ns.id }

// Close releases the namespace and its socket.
func (ns *Namespace) Close() {
	if ns.socket != nil {
		ns.socket.close()
	}
	_ = ns.handle.Close() // nothing was written
}

// Do runs f inside the namespace. Goroutines that f starts are outside it.
func (ns *Namespace) Do(f func() error) error {
	if ns.current {
		return f()
	}
	return ns.handle.Do(func(netns.NetNS) error { return f() })
}

// Sysctl reads a setting below /proc/sys/net, such as "ipv4/ip_forward".
func (ns *Namespace) Sysctl(key string) (string, error) { return ns.sysctl(key) }

// SetSysctl writes a setting below /proc/sys/net.
func (ns *Namespace) SetSysctl(key, value string) error {
	_, err := ns.sysctl(key, value)
	return err
}

func (ns *Namespace) sysctl(key string, newValue ...string) (value string, err error) {
	err = ns.Do(func() error {
		// With a slash as the first separator, the library leaves alone the dot in a link name such as eth0.100.
		value, err = sysctl.Sysctl("net/"+key, newValue...)
		return err
	})
	return strings.TrimSpace(value), err
}
