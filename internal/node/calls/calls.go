// Package calls counts the plugin's calls for the agent's metrics. Callers add to words of one mapped file, so none takes a lock.
// Only the agent creates the file: without it, counting costs one system call.
package calls

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"weave-cni/internal/node/settings"
	"weave-cni/internal/safefile"
)

// Path holds [Counts], in the machine's byte order. The version is in its name, so that plugins of two releases can run at once.
const Path = settings.DefaultDataDir + "/calls-v1"

// A Result is how a call ended.
type Result int

// The results.
const (
	OK       Result = iota
	TryAgain        // the CNI error 11, as when no address is free
	Failed
)

// The indexes of [Counts], in the words of the metric's labels, and the upper bounds of a [Histogram]'s buckets.
var (
	Commands = [...]string{"ADD", "DEL"}
	Results  = [...]string{OK: "ok", TryAgain: "try_again", Failed: "error"}
	Bounds   = [...]time.Duration{
		2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
		100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
	}
)

// A Histogram has the calls by the time that they took. Its last bucket has no bound.
type Histogram struct {
	Buckets     [len(Bounds) + 1]uint64
	Nanoseconds uint64
}

// Count returns the number of calls.
func (h Histogram) Count() (count uint64) {
	for _, calls := range h.Buckets {
		count += calls
	}
	return count
}

// Counts are all calls since the file was created, by command and result.
type Counts [len(Commands)][len(Results)]Histogram

const size = int(unsafe.Sizeof(Counts{}))

// Record counts a call, if it can. It leaves the file mapped, since the process is about to exit.
func Record(path, command string, result Result, took time.Duration) {
	row := slices.Index(Commands[:], command)
	if row < 0 {
		return
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // a file that has been cut short must not fail the call
	h := &(*Counts)(unsafe.Pointer(&memory[0]))[row][result]
	bucket, _ := slices.BinarySearch(Bounds[:], took)
	atomic.AddUint64(&h.Buckets[bucket], 1)
	atomic.AddUint64(&h.Nanoseconds, uint64(took))
}

// Read returns nil if the file is missing or damaged.
func Read(path string) *Counts {
	data, err := safefile.Read(path, int64(size)+1)
	if err != nil || len(data) != size {
		return nil
	}
	counts := &Counts{}
	copy(unsafe.Slice((*byte)(unsafe.Pointer(counts)), size), data)
	return counts
}

// Create starts the counts at zero. It writes every byte, so that no caller needs disk space.
func Create(path string) error {
	if err := os.WriteFile(path, bytes.Repeat([]byte{0}, size), 0o600); err != nil {
		return fmt.Errorf("create the file in which the plugin counts its calls: %w", err)
	}
	return nil
}
