//go:build e2e

// Package scale measures one real agent and its kernel in a cluster of up to 5,000 Nodes and 150,000 Pods, which a fake API server holds.
// It needs 2 GiB of memory. WEAVE_BENCH_PROGRAMS names a directory with another build to measure.
package scale

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent") }
