// Package recovery tests the plugins after lost state, a full disk, a reboot, and pods that go with no DEL.
package recovery

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
