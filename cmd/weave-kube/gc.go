package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// limitMemory keeps a large heap close to what is live: every node pays for the agent's memory, and its CPU is mostly idle.
// Unlike a low GOGC, a limit also makes the runtime hand free pages back at once. It is set again after each collection.
func limitMemory() {
	const spare = 26 << 20 // for the runtime's own needs, and garbage
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(int64(live[0].Value.Uint64())*9/8 + spare)
	runtime.AddCleanup(new(*byte), func(struct{}) { limitMemory() }, struct{}{})
}
