//go:build e2e

// Package cluster measures the agent: throughput, memory, and the time that a change takes.
package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent") }
