// Package install tests the operator's tool: install, uninstall, and the commands that show a node.
package install

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
