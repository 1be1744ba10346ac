//go:build e2e

// Package upgrade holds the agent to the last release: side by side with it, and through a rolling update.
package upgrade

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "agent", "released-agent") }
