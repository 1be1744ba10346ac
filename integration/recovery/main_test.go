// Package recovery tests the plugins after lost state, a full disk, a reboot, and callers that are killed or frozen.
package recovery

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
