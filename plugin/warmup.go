package plugin

import (
	"encoding/json"
	"runtime"
)

// warmUp does what Go does once in a process, on first use. ADD runs it on a second processor, while it waits for the kernel
// to create the veth. That saves 2 to 3% of its time, and nothing depends on it.
func warmUp() {
	runtime.LockOSThread() // the first call starts a thread, and entering the pod's namespace would be the first
	runtime.UnlockOSThread()
	_, _ = json.Marshal(resultJSON{}) // builds the result's encoder
}
