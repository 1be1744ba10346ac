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
	lockPoll     = 4 * time.Millisecond
)

// lockFirewall makes repairs take turns, because check-then-insert races. It
// returns early, without the lock, once done reports that another did the work.
//
// The lock is an abstract socket: it belongs to the network namespace, like the
// rules, needs no disk, and dies with its holder. Those who tire of a frozen
// holder queue at the next tier, and after the last they go ahead anyway.
func lockFirewall(done func() bool) (unlock func()) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	unlock = func() { _ = unix.Close(fd) }
	for tier := range lockTiers {
		name := &unix.SockaddrUnix{Name: "@weave-cni/firewall/" + strconv.Itoa(tier)}
		for deadline := time.Now().Add(lockPatience); time.Now().Before(deadline); time.Sleep(lockPoll) {
			if err := unix.Bind(fd, name); !errors.Is(err, unix.EADDRINUSE) || done() {
				return unlock
			}
		}
	}
	return unlock
}
