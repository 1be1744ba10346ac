// Package admission is what the plugin and the agent agree on about new pods under NetworkPolicy, which pass nothing until they
// are admitted: whether the agent is there to do that, and how ADD does it in the agent's place.
package admission

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/node/settings"
)

// Path exists while the node has policy tables. A running agent holds a lock on it, and sets its time each second.
// It has no content, so a full disk does not affect it: its size is 1 while the agent is behind the API, and otherwise 0.
const Path = settings.DefaultDataDir + "/admitting-v1"

// Grace is how long the agent may be away, or behind, before ADD stops counting on it. A restart takes less.
const Grace = 5 * time.Second

// A State says who admits a new pod.
type State int

// The states.
const (
	Unneeded State = iota // the cluster has no policy
	Present
	Behind // the agent runs, but does not learn of new Pods
	Away
)

// Look returns the state, and how long ago the agent last showed itself. Without policy it takes one system call.
func Look() (State, time.Duration) {
	fd, err := unix.Open(Path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return Unneeded, 0
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.Fstat(fd, &stat) != nil || unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) != nil {
		return Unneeded, 0
	}
	silence := time.Since(time.Unix(stat.Mtim.Unix())).Abs()
	return judge(lock.Type != unix.F_UNLCK, stat.Size > 0, silence), silence
}

func judge(running, behind bool, silence time.Duration) State {
	switch {
	case !running || silence > Grace:
		return Away
	case behind:
		return Behind
	}
	return Present
}

// A Heartbeat is the agent's end of the file. It is not safe for concurrent use.
type Heartbeat struct {
	file     *os.File
	stopped  bool
	lapsedAt time.Time
}

// Lapsed reports whether the agent has lately hung for so long that ADD may have edited the tables in its place.
func (h *Heartbeat) Lapsed() bool {
	const lately = time.Minute // the agent may take that long to notice an edit
	h.noteLapse()
	return time.Since(h.lapsedAt) < lately
}

func (h *Heartbeat) noteLapse() {
	if state, _ := Look(); state == Away && h.file != nil {
		h.lapsedAt = time.Now()
	}
}

// Beat says that the agent is admitting pods.
func (h *Heartbeat) Beat(behind bool) error {
	h.stopped = false
	h.noteLapse()
	err := h.hold()
	if err == nil {
		var size int64
		if behind {
			size = 1
		}
		err = errors.Join(os.Truncate(Path, size), unix.Utimes(Path, nil))
	}
	if err != nil {
		return fmt.Errorf("tell the plugin that the agent is admitting pods: %w", err)
	}
	return nil
}

// hold opens the file again if something has deleted it. A file open for writing would keep /run from being made read-only.
func (h *Heartbeat) hold() (err error) {
	var stat unix.Stat_t
	if h.file != nil && unix.Fstat(int(h.file.Fd()), &stat) == nil && stat.Nlink > 0 {
		return nil
	}
	h.release()
	if h.file, err = os.OpenFile(Path, os.O_RDONLY|os.O_CREATE, 0o600); err == nil {
		err = unix.FcntlFlock(h.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK})
	}
	if err != nil {
		h.release()
	}
	return err
}

func (h *Heartbeat) release() {
	if h.file != nil {
		_ = h.file.Close() // nothing was written
		h.file = nil
	}
}

// Stop says that pods need no admission. If it fails, ADD finds that out from the kernel.
func (h *Heartbeat) Stop() {
	if !h.stopped {
		err := os.Remove(Path)
		h.stopped = err == nil || errors.Is(err, fs.ErrNotExist)
		h.release()
	}
}
