package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcPercent lets the heap gather 12 MiB of garbage, but at least a sixth of its size and at most half:
// every node pays for the agent's memory, and its CPU is mostly idle.
func gcPercent(liveBytes uint64) int {
	const garbage = 12 << 20
	return int(min(50, max(16, 100*garbage/max(1, liveBytes))))
}

// tuneGC sets that now, and again after each collection.
func tuneGC() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { tuneGC() }, struct{}{})
}
