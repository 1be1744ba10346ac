//go:build e2e

// Package policy tests NetworkPolicy, with real agents and a real API server on bare nodes.
package policy

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent") }
