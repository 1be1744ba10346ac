package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// memoryLimit leaves room for garbage above all that a collection cannot free. With less, the runtime would collect without end.
func memoryLimit(live, fragmented, besidesHeap uint64) uint64 {
	const garbage = 16 << 20
	return live + max(live/8, fragmented) + besidesHeap + garbage
}

// limitMemory keeps a large heap close to what is live: every node pays for the agent's memory, and its CPU is mostly idle.
// Unlike a low GOGC, a limit also makes the runtime hand free pages back at once. It is set again after each collection.
func limitMemory() {
	const classes = "/memory/classes/"
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: classes + "heap/unused:bytes"}, {Name: classes + "total:bytes"},
		{Name: classes + "heap/objects:bytes"}, {Name: classes + "heap/free:bytes"}, {Name: classes + "heap/released:bytes"},
	}
	metrics.Read(samples)
	bytes := func(i int) uint64 { return samples[i].Value.Uint64() }
	live, fragmented, total, objects, free, released := bytes(0), bytes(1), bytes(2), bytes(3), bytes(4), bytes(5)
	besidesHeap := total - objects - fragmented - free - released // such as the stacks of wireguard-go's goroutines
	debug.SetMemoryLimit(int64(memoryLimit(live, fragmented, besidesHeap)))
	runtime.AddCleanup(new(*byte), func(struct{}) { limitMemory() }, struct{}{})
}
