//go:build e2e

// Package cluster tests blocks and tunnels, with real agents and a real API server on bare nodes.
package cluster

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent", "released-agent") }
