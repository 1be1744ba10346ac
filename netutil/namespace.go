// Package netutil is a thin layer over the kernel's links, addresses, routes and
// iptables. It makes no decisions, and sends as few netlink requests as it can.
package netutil

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	netns "github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

var errNotNamespace = errors.New("not a network namespace")

// A Namespace is a network namespace with one netlink socket into it.
// It is not safe for concurrent use.
type Namespace struct {
	handle netns.NetNS
	id     uint64
	home   *Namespace // the caller's own namespace, or nil if this is it
	socket *socket
}

// Current returns the namespace that the caller runs in.
func Current() (*Namespace, error) {
	path := "/proc/thread-self/ns/net"
	if unix.Gettid() == unix.Getpid() {
		path = "/proc/self/ns/net" // the same namespace, with fewer /proc entries for the kernel to create and flush
	}
	ns, err := openNamespace(path, nil)
	if err != nil {
		return nil, fmt.Errorf("open this process's network namespace (is /proc mounted?): %w", err)
	}
	return ns, nil
}

// Open returns the namespace at path. The receiver must be the caller's own namespace, and stay open while the result is in use.
func (ns *Namespace) Open(path string) (*Namespace, error) { return openNamespace(path, ns) }

func openNamespace(path string, home *Namespace) (*Namespace, error) {
	var stat unix.Stat_t
	handle, err := netns.GetNS(path)
	if _, ok := errors.AsType[netns.NSPathNotNSErr](err); ok {
		return nil, errNotNamespace
	} else if err != nil {
		errno := unix.Stat(path, &stat) // callers test the errno, which GetNS does not always wrap
		return nil, cmp.Or(errno, err)
	}
	// GetNS accepts a namespace of any type, and any file in /proc.
	fd := int(handle.Fd())
	if kind, _ := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); kind != unix.CLONE_NEWNET || unix.Fstat(fd, &stat) != nil {
		return nil, errors.Join(errNotNamespace, handle.Close())
	}
	return &Namespace{handle: handle, id: stat.Ino, home: home}, nil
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
	if ns.home == nil {
		return f()
	}
	// The library's Do starts a goroutine and reopens the caller's namespace twice, which slows ADD measurably.
	runtime.LockOSThread()
	if err := ns.handle.Set(); err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("enter the network namespace (this needs root): %w", err)
	}
	err := f()
	if err := ns.home.handle.Set(); err != nil {
		// Carrying on would apply the host's changes to the container.
		panic(fmt.Errorf("return from the network namespace: %w", err))
	}
	runtime.UnlockOSThread()
	return err
}
