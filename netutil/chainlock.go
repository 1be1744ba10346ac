package netutil

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lockTiers   = 3
	lockTimeout = 2 * time.Second
)

// lockFirewall serialises firewall repairs, because check-then-insert races. It returns
// early, without the lock, once done reports that another caller did the work.
//
// The lock is an abstract socket: it belongs to the network namespace, like the
// rules, needs no disk, and is released when its holder dies. If the holder is frozen,
// waiters time out and compete for the next of lockTiers locks. After the last they proceed unlocked.
func lockFirewall(done func() bool) (unlock func()) {
	fd, err := unixSocket()
	if err != nil {
		return func() {}
	}
	unlock = func() { _ = unix.Close(fd) }
	for tier := range lockTiers {
		name := &unix.SockaddrUnix{Name: "@weave-cni/firewall/" + strconv.Itoa(tier)}
		for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); {
			if err := unix.Bind(fd, name); !errors.Is(err, unix.EADDRINUSE) {
				_ = unix.Listen(fd, unix.SOMAXCONN) // if this fails, waiters poll
				return unlock
			}
			awaitUnlock(name, deadline)
			if done() {
				return unlock
			}
		}
	}
	return unlock
}

// awaitUnlock sleeps until the holder closes its socket, so that waiters take no CPU from the holder.
func awaitUnlock(name *unix.SockaddrUnix, deadline time.Time) {
	fd, err := unixSocket()
	if err == nil {
		defer unix.Close(fd)
		err = unix.Connect(fd, name)
	}
	if err != nil {
		time.Sleep(10 * time.Millisecond)
		return
	}
	// Whatever ends the wait, the caller tries again.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, max(1, int(time.Until(deadline).Milliseconds())))
}

func unixSocket() (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
}
