//go:build (arm && !arm.7) || mips || mipsle

package ipam

// Here Go makes 64-bit atomics from a lock inside the process, which other processes would not see.
var _ int = "this CPU has no 64-bit compare-and-swap; on 32-bit ARM, build with GOARM=7"
