package netutil

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lockTiers    = 3
	lockPatience = 2 * time.Second
)

// lockFirewall makes repairs take turns, because check-then-insert races. It
// returns early, without the lock, once done reports that another did the work.
//
// The lock is an abstract socket: it belongs to the network namespace, like the
// rules, needs no disk, and dies with its holder. Those who tire of a frozen
// holder queue at the next tier, and after the last they go ahead anyway.
func lockFirewall(done func() bool) (unlock func()) {
	fd, err := unixSocket()
	if err != nil {
		return func() {}
	}
	unlock = func() { _ = unix.Close(fd) }
	for tier := range lockTiers {
		name := &unix.SockaddrUnix{Name: "@weave-cni/firewall/" + strconv.Itoa(tier)}
		for deadline := time.Now().Add(lockPatience); time.Now().Before(deadline); {
			if err := unix.Bind(fd, name); !errors.Is(err, unix.EADDRINUSE) {
				_ = unix.Listen(fd, unix.SOMAXCONN) // without it, waiters poll
				return unlock
			}
			if awaitUnlock(name, deadline); done() {
				return unlock
			}
		}
	}
	return unlock
}

// awaitUnlock sleeps until the holder hangs up, so that a crowd of waiters takes no CPU from it.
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
	// Whatever ends the wait, the caller looks again.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, max(1, int(time.Until(deadline).Milliseconds())))
}

func unixSocket() (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
}
