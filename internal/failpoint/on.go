//go:build failpoints

package failpoint

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Hook runs at every step. A test in the same process may replace it.
var Hook = fromEnvironment()

// Step marks the moment just before an access to state that other processes share.
func Step(name string) { Hook(name) }

// fromEnvironment obeys WEAVE_FAILPOINT=ACTION:STEP. ACTION is "kill" or
// "freeze"; STEP is a step's name, or its ordinal in this process from 1.
func fromEnvironment() func(string) {
	action, target, _ := strings.Cut(os.Getenv("WEAVE_FAILPOINT"), ":")
	signal, armed := map[string]unix.Signal{"kill": unix.SIGKILL, "freeze": unix.SIGSTOP}[action]
	var passed []string
	return func(name string) {
		if !armed {
			return
		}
		if target != name && target != strconv.Itoa(len(passed)+1) {
			passed = append(passed, name)
			return
		}
		armed = false
		fmt.Fprintf(os.Stderr, "failpoint: %s at %s after %v\n", action, name, passed)
		// Signal this thread, not the process, so that the signal arrives before the step runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := unix.Tgkill(os.Getpid(), unix.Gettid(), signal); err != nil {
			panic(err)
		}
	}
}
